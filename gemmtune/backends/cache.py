"""Compiled binaries on disk, named by a hash of all that went into them."""

import hashlib
import os
from collections.abc import Callable
from pathlib import Path

from gemmtune import settings
from gemmtune.errors import warn_once

_CHECKSUM_BYTES = 32


def path_for(*inputs: str) -> Path:
    return settings.cache_folder() / f"{hashlib.sha256(chr(0).join(inputs).encode()).hexdigest()[:40]}.bin"


def cached(path: Path, compile_binary: Callable[[], bytes]) -> bytes:
    """The binary at `path`, compiled and stored if it is not there whole."""
    try:
        stored = path.read_bytes()
        binary = stored[_CHECKSUM_BYTES:]
        if stored[:_CHECKSUM_BYTES] == _checksum(path, binary):
            return binary
        warn_once("cache", f"{path} is damaged, so its kernel is compiled again")
    except OSError:
        pass  # a miss; if the folder is at fault, storing says so
    binary = compile_binary()
    try:
        _publish(path, _checksum(path, binary) + binary)
    except OSError as error:
        warn_once("cache", f"kernels cannot be kept in {path.parent} ({error.strerror}); set GEMMTUNE_CACHE")
    return binary


def _checksum(path: Path, binary: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + binary).digest()


def _publish(path: Path, content: bytes) -> None:
    """Renames a finished file into place, so that no reader sees half of one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(f".{os.urandom(6).hex()}.tmp")
    try:
        draft.write_bytes(content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
