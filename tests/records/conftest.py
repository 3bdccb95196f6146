import contextlib
import itertools
import os
import shutil
import sqlite3
import subprocess
import tempfile
from pathlib import Path
from urllib.parse import quote

import pytest

from gemmtune.errors import forget_warnings
from tests.records import samples

PASSWORD = "s3cret"


@pytest.fixture(autouse=True)
def fresh_warnings():
    forget_warnings()


@pytest.fixture(scope="session")
def postgres():
    """Makes an empty database and gives its URL. The server listens only on a socket in its own folder."""
    psycopg = pytest.importorskip("psycopg")
    debian = os.pathsep.join(map(str, Path("/usr/lib/postgresql").glob("*/bin")))
    initdb = shutil.which("initdb", path=debian) or shutil.which("initdb")
    if not initdb:
        pytest.skip("PostgreSQL's server is not installed")
    user = "postgres" if os.geteuid() == 0 else None  # the server refuses to run as root
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)
        Path(folder, "password").write_text(PASSWORD)

        def run(program, *arguments):
            command = [Path(initdb).with_name(program), "-D", "data", *arguments]
            subprocess.run(command, user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL)

        run(
            "initdb",
            "--no-sync",
            "--no-locale",
            "-E",
            "UTF8",
            "-U",
            "tuner",
            "-A",
            "password",
            "--pwfile=password",
        )
        run("pg_ctl", "start", "-l", "log", "-o", f"-F -k {folder} -p 5432 -c listen_addresses=")
        server = f"postgresql://tuner:{PASSWORD}@{quote(folder, safe='')}:5432"
        names = (f"records{number}" for number in itertools.count())

        def create():
            with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
                connection.execute(f"CREATE DATABASE {(name := next(names))}")
            return f"{server}/{name}"

        try:
            yield create
        finally:
            run("pg_ctl", "stop", "-m", "immediate")


@pytest.fixture(params=["sqlite", "postgresql"])
def database(request, db):
    """A database of each kind, with nothing in it."""
    return str(db) if request.param == "sqlite" else request.getfixturevalue("postgres")()


@pytest.fixture(scope="session")
def sample_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("sample") / "records.db"
    samples.fill(path)
    return path


@pytest.fixture
def filled(db, sample_file):
    """The test's own file, which holds the samples."""
    return shutil.copy(sample_file, db)


def connect(database):
    """The driver's own connection, as another program would open it."""
    if str(database).startswith("postgresql:"):
        import psycopg

        return psycopg.connect(database, autocommit=True)
    return contextlib.closing(sqlite3.connect(database, isolation_level=None))


def execute(database, statement, *parameters):
    with connect(database) as connection:
        connection.execute(statement, parameters)
