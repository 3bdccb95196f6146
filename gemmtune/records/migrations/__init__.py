"""Alembic's revisions, and the one function that applies them."""

import threading
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from alembic import command
from alembic.config import Config
from sqlalchemy import Connection

from gemmtune.records import schema

_ALEMBIC = threading.Lock()  # it keeps the running migration in module globals


def upgrade(connection: Connection) -> None:
    """Brings an empty or older database to today's format, within the caller's transaction."""
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    with _ALEMBIC:
        command.upgrade(config, "head")
    connection.execute(schema.mark.delete())
    connection.execute(schema.mark.insert().values(release=_release()))


def _release() -> str:
    try:
        return version("gemmtune")
    except PackageNotFoundError:  # a checkout that was never installed
        return "unknown"
