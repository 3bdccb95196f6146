"""Where records and compiled kernels live."""

import os
from pathlib import Path

import platformdirs


def default_database() -> Path:
    return platformdirs.user_data_path("gemmtune", appauthor=False) / "records.db"


def database() -> str:
    """A file's path or a URL."""
    return os.environ.get("GEMMTUNE_DB") or str(default_database())


def cache_folder() -> Path:
    chosen = os.environ.get("GEMMTUNE_CACHE")
    return Path(chosen).expanduser() if chosen else platformdirs.user_cache_path("gemmtune", appauthor=False)
