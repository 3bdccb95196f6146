"""Connects to a Ray cluster, or starts one that reaches nothing beyond this machine."""

import contextlib
import logging
import os
import socket
from collections.abc import Iterator
from unittest import mock
from urllib.parse import urlsplit

import ray

from gemmtune.errors import GemmtuneError

CONNECT_LIMIT_SECONDS = 10.0

_QUIET = {"log_to_driver": False, "logging_level": logging.ERROR}

#: Only trials pass through Ray's object store, which would otherwise reserve a third of the memory.
_OBJECT_STORE_BYTES = 128 * 2**20

#: With Ray's switch for clusters off, it listens on loopback, and finds its address without a route lookup
#: towards a public name server.
LOOPBACK_ONLY = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}


@contextlib.contextmanager
def connected(address: str) -> Iterator[None]:
    """A program that is already connected to Ray keeps its connection."""
    if ray.is_initialized():
        yield
        return
    try:
        place = urlsplit(address if "://" in address else f"//{address}")
        if place.port:  # Ray itself would go on knocking at a mistyped address for minutes
            socket.create_connection((place.hostname, place.port), CONNECT_LIMIT_SECONDS).close()
        ray.init(address, **_QUIET)
    except (OSError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
        raise GemmtuneError(f"cannot connect to Ray at {address}: {error}") from None
    try:
        yield
    finally:
        ray.shutdown()


@contextlib.contextmanager
def private(cores: int) -> Iterator[str]:
    """Starts Ray on this machine, and gives its address."""
    if ray.is_initialized():
        raise GemmtuneError('this program is already connected to Ray, so pass its address and not "local"')
    with (
        mock.patch.dict(os.environ, LOOPBACK_ONLY),
        mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),  # read when Ray was imported
        # Even with the dashboard and usage statistics off, Ray starts a server that asks cloud metadata
        # addresses where it is running. No option stops that, and nothing here needs the server.
        mock.patch("ray._private.node.Node.start_api_server"),
    ):
        try:
            context = ray.init(
                "local",
                num_cpus=cores,
                resources={"TPU": 0},  # or it would look for any, and ask a metadata address about them
                object_store_memory=_OBJECT_STORE_BYTES,
                include_dashboard=False,
                **_QUIET,
            )
            yield context.address_info["gcs_address"]
        finally:
            ray.shutdown()
