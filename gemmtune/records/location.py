"""Where a database is, how to connect to it, whether it is ours, and what its failures mean.

This is the drivers' level, below SQLAlchemy, so that dispatch can share it.
"""

import contextlib
import os
import re
import sqlite3
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar, Literal

from gemmtune import settings
from gemmtune.errors import GemmtuneError
from gemmtune.records.codec import MalformedRecord

#: The Alembic revisions, oldest first. The last is the format that this version reads and writes.
FORMATS = ("0001",)

Database = str | os.PathLike[str] | None  # a file's path or a URL; None for `settings.database()`

#: A "peek" changes nothing. A "read" also undoes a killed writer's half-made commit, if it may.
Access = Literal["peek", "read", "write"]

_MARK = "gemmtune"  # the table that every format has


class MissingDatabase(GemmtuneError):
    """There is no file at the path."""


def locate(database: Database = None) -> "Location":
    text = os.fspath(database or settings.database())
    url = re.fullmatch(r"\s*(\w{2,})(?:\+\w+)?:(/.*)", text, re.DOTALL)
    if url is None:
        if re.search(r"password=|://|//[^/]*:[^/]*@", text):  # a mistyped URL must not name a file
            raise GemmtuneError("a database is a file's path, or a URL that begins postgresql://")
        return SqliteFile(text)
    scheme, rest = url[1].lower(), url[2]
    if scheme in ("postgresql", "postgres") and rest.startswith("//"):
        return PostgresServer(f"postgresql:{rest.strip()}")
    if scheme == "sqlite" and rest.startswith("///"):
        return SqliteFile(rest.removeprefix("///"))
    raise GemmtuneError(f"this {scheme} URL names no database; give a file's path or postgresql://HOST/NAME")


class Location(ABC):
    """A database. As text it is safe to print, since it shows no password."""

    dialect: ClassVar[str]  # SQLAlchemy's name for the driver
    placeholder: ClassVar[str]
    take_turn: ClassVar[str]  # the statement that waits until a transaction is the only writer
    _LIST_TABLES: ClassVar[str]
    _driver_errors: tuple[type[Exception], ...]

    @abstractmethod
    def connect(self, access: Access, wait_seconds: float) -> Any:
        """A driver's connection that waits so long for a lock. Only "write" creates a file."""

    @abstractmethod
    def _cause(self, error: Any, access: Access) -> str:
        """What a driver's error means to the user."""

    @contextlib.contextmanager
    def explaining(self, access: Access) -> Iterator[None]:
        """Turns a failure of the database into one clear `GemmtuneError`."""
        try:
            yield
        except MalformedRecord as error:
            raise GemmtuneError(f"the database {self} is damaged: {error}") from None
        except Exception as error:
            original = getattr(error, "orig", error)  # SQLAlchemy wraps the driver's
            if not isinstance(original, self._driver_errors):
                raise
            raise GemmtuneError(f"the database {self} {self._cause(original, access)}") from None

    def stored_format(self, connection: Any) -> str | None:
        """One of `FORMATS`, or None if the database is empty. Anything else is refused."""
        tables = self._tables(connection)
        if not tables:
            return None
        if _MARK not in tables:
            raise self._foreign()
        stored = connection.execute("SELECT version_num, release FROM alembic_version, gemmtune").fetchone()
        if stored is None:
            raise MalformedRecord("it does not say what format it has")
        if stored[0] not in FORMATS:
            raise GemmtuneError(
                f"the database {self} is from a newer gemmtune: release {stored[1]!a} wrote format "
                f"{stored[0]!a}, and this one knows formats up to {FORMATS[-1]!a}. Upgrade gemmtune."
            )
        return stored[0]

    def _tables(self, connection: Any) -> set[str]:
        return {name for (name,) in connection.execute(self._LIST_TABLES)}

    def _foreign(self) -> GemmtuneError:
        return GemmtuneError(
            f"the database {self} is another program's, not gemmtune's; it was left as it is"
        )


class SqliteFile(Location):
    """It keeps SQLite's rollback journal. A write-ahead log would not work on a read-only or network disk."""

    dialect = "sqlite"
    placeholder = "?"
    take_turn = "BEGIN IMMEDIATE"
    _LIST_TABLES = "SELECT name FROM sqlite_master"
    _driver_errors = (sqlite3.Error, OSError, UnicodeDecodeError)
    _PAGE_BYTES = 512  # the smallest
    _NOT_A_DATABASE = "is not a database file; it was left as it is"

    def __init__(self, path: str) -> None:
        self.path = Path(os.path.expanduser(path)).absolute()

    def __str__(self) -> str:
        return str(self.path)

    def connect(self, access: Access, wait_seconds: float) -> sqlite3.Connection:
        if self.path.exists():
            self._look_before_opening()
        elif access == "write":
            self.path.parent.mkdir(parents=True, exist_ok=True)
        else:
            raise MissingDatabase(f"the database {self} does not exist")
        connection = self._open(
            {"peek": "mode=ro", "read": "mode=rw", "write": "mode=rwc"}[access], wait_seconds
        )
        try:
            connection.execute("PRAGMA foreign_keys = ON" if access == "write" else "PRAGMA query_only = ON")
            if access == "peek":  # one pass gains nothing from touching fresh memory
                connection.execute("PRAGMA cache_size = 32")
        except sqlite3.Error:
            connection.close()
            raise
        return connection

    def _open(self, options: str, wait_seconds: float) -> sqlite3.Connection:
        uri = f"{self.path.as_uri()}?{options}"
        return sqlite3.connect(
            uri, timeout=wait_seconds, isolation_level=None, check_same_thread=False, uri=True
        )

    def _look_before_opening(self) -> None:
        """Merely opening another program's file can replay its journal, or put a log beside it."""
        # SQLite takes a file of one byte for an empty one, and would write over it.
        if not self.path.is_file() or 0 < self.path.stat().st_size < self._PAGE_BYTES:
            raise GemmtuneError(f"the database {self} {self._NOT_A_DATABASE}")
        try:
            with contextlib.closing(self._open("immutable=1", 0)) as connection:
                tables = self._tables(connection)
        except sqlite3.Error:
            return  # Without a lock, a commit in progress looks like damage. The real connection will tell.
        if _MARK not in tables and (tables or os.path.exists(f"{self.path}-wal")):
            raise self._foreign()

    def _cause(self, error: Exception, access: Access) -> str:
        code = getattr(error, "sqlite_errorname", "")
        if code == "SQLITE_NOTADB":
            return self._NOT_A_DATABASE
        if code.startswith("SQLITE_BUSY"):
            return "is locked by another process"
        if code == "SQLITE_READONLY_ROLLBACK":
            return (
                "was being written when its writer was killed. Nothing is lost: `gemmtune best`, "
                "run by a user who may write to it, puts it right"
            )
        if code in ("SQLITE_FULL", "SQLITE_IOERR_WRITE"):
            return f"cannot be written: the disk is full or failing ({error}). What was committed is safe"
        if isinstance(error, OSError) or code.startswith(
            ("SQLITE_READONLY", "SQLITE_CANTOPEN", "SQLITE_IOERR")
        ):
            return f"cannot be {'written' if access == 'write' else 'read'}: {error}"
        return f"is damaged: {str(error)[:200]!a}"


class PostgresServer(Location):
    dialect = "postgresql+psycopg"
    placeholder = "%s"
    take_turn = f"SELECT pg_advisory_xact_lock({int.from_bytes(b'gemmtune')})"
    _LIST_TABLES = "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()"

    def __init__(self, url: str) -> None:
        try:
            import psycopg
        except ImportError:
            raise GemmtuneError("PostgreSQL needs psycopg: pip install 'gemmtune[postgres]'") from None
        self._driver_errors = (psycopg.Error, UnicodeError)
        # libpq's complaints quote the URL, and a password with a bare @ or / spills into the parts after it.
        try:
            self._options: dict[str, Any] = psycopg.conninfo.conninfo_to_dict(url)
        except self._driver_errors:
            self._options = {"port": "unreadable"}
        user, password, host, port, name = self._parts("user", "password", "host", "port", "dbname")
        if "@" in host + name or "password=" in user + password + host + name or port.strip("0123456789,"):
            raise GemmtuneError(
                "the PostgreSQL URL is malformed. Write postgresql://USER:PASSWORD@HOST:PORT/NAME, "
                "and percent-encode any @ / ? & or % in the password"
            )

    def __str__(self) -> str:
        user, host, port, name = self._parts("user", "host", "port", "dbname")
        return f"postgresql://{user and user + '@'}{host}{port and ':' + port}/{name}"

    def _parts(self, *names: str) -> list[str]:
        return [self._options.get(name, "") for name in names]

    def connect(self, access: Access, wait_seconds: float) -> Any:
        import psycopg

        options = {
            "connect_timeout": min(max(int(wait_seconds), 2), 10),
            **self._options,
        }  # libpq's least is 2
        connection = psycopg.connect(**options)
        wait_ms = int(wait_seconds * 1000)
        connection.execute(f"SET lock_timeout = {wait_ms}")
        if access == "write":  # a machine that vanishes in its turn must not hold up the others
            connection.execute(f"SET idle_in_transaction_session_timeout = {wait_ms // 2}")
        connection.commit()
        connection.isolation_level = psycopg.IsolationLevel.READ_COMMITTED  # see what the last writer left
        connection.read_only = access != "write"
        return connection

    def _cause(self, error: Exception, access: Access) -> str:
        if getattr(error, "sqlstate", None) == "55P03":  # lock_not_available
            return "is locked by another process"
        reason = str(error).partition("\n")[0]
        return f"cannot be {'written' if access == 'write' else 'read'}: {reason}"
