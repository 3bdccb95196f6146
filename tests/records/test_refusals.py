"""What is not a database of ours, or not one that this version can use."""

import shutil
import sys
import traceback

import pytest

from gemmtune.errors import GemmtuneError
from gemmtune.records import queries
from gemmtune.records.location import locate
from gemmtune.records.merge import merge
from gemmtune.records.store import Store
from gemmtune.records.winners import read_winners
from tests.records.conftest import PASSWORD, connect, execute


@pytest.fixture
def refusals(sample_file, tmp_path):
    """Checks that each way in refuses a database and changes no file; gives all that could be printed."""

    def files():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    def check(database, reason):
        before, printed = files(), ""
        for use in (
            Store,
            lambda db: queries.best(db=db),
            lambda db: read_winners(db, "cpu", "float32"),
            lambda db: merge(db, tmp_path / "other"),
            lambda db: merge(sample_file, db),
        ):
            with pytest.raises(GemmtuneError, match=reason) as caught:
                use(database)
            printed += "".join(traceback.format_exception(caught.value.with_traceback(None)))
        assert files() == before
        return printed

    return check


@pytest.mark.parametrize("content", [b"\n", b"m,n,k\n1,2,3\n", b"m,n,k\n" * 1000, bytes(8192)], ids=len)
def test_a_file_that_is_no_database(db, refusals, content):
    db.write_bytes(content)
    assert str(db) in refusals(db, "is not a database")


def test_a_folder(tmp_path, refusals):
    refusals(tmp_path, "is not a database")


def test_a_file_cut_short(filled, refusals):
    filled.write_bytes(filled.read_bytes()[:10_000])
    refusals(filled, "is damaged")


@pytest.mark.parametrize("table", ["trials", "alembic_version"])
def test_another_programs_database(database, refusals, table):
    execute(database, f"CREATE TABLE {table} (version_num TEXT)")
    refusals(database, "another program's")


@pytest.mark.parametrize("left_by_a_crash", [False, True])
def test_another_programs_write_ahead_log(tmp_path, refusals, left_by_a_crash):
    with connect(tmp_path / "closed") as connection:
        connection.executescript("PRAGMA journal_mode = WAL; CREATE TABLE notes (text)")
        for suffix in ("", "-wal"):
            shutil.copy(tmp_path / f"closed{suffix}", tmp_path / f"crashed{suffix}")
    refusals(tmp_path / ("crashed" if left_by_a_crash else "closed"), "another program's")


def test_a_newer_database(database, refusals):
    Store(database).close()
    execute(database, "UPDATE alembic_version SET version_num = '9999'")
    execute(database, "UPDATE gemmtune SET release = '7.0'")
    assert str(locate(database)) in refusals(database, "newer gemmtune: release '7.0' wrote format '9999'")


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://me:XYZ@{nowhere}/records",
        "postgres://me:XYZ%40XYZ@{nowhere}/records",
        "postgresql+psycopg://me:XYZ@{nowhere}/records",
        " POSTGRESQL://me:XYZ@{nowhere}/records\n",
        "postgresql://{nowhere}/records?password=XYZ",
        "postgresql://{nowhere}/records?sslpassword=XYZ&%70assword=XYZ@XYZ",
    ],
)
def test_an_absent_server_is_named_without_its_password(tmp_path, refusals, url):
    pytest.importorskip("psycopg")
    printed = refusals(url.format(nowhere=str(tmp_path).replace("/", "%2F")), "/records cannot be")
    assert "XYZ" not in printed


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://me:XYZ@XYZ@host/records",
        "postgresql://me:XYZ/XYZ@host/records",
        "postgresql://me:123/XYZ@host/records",
        "postgresql://me:XYZ%XYZ@host/records",
        "postgresql://me:XYZ/records",
        "postgresql://me:XYZ@[::1/records",
        "postgresql://host?password=XYZ@XYZ",
        "postgresql://host/records&password=XYZ",
        "postgresql://host/records?password=XYZ&XYZ=XYZ",
        "postgresql:/me:XYZ@host/records",
        "postgresql//me:XYZ@host/records",
        "mysql://me:XYZ@host/records",
        "host=host password=XYZ",
    ],
)
def test_a_malformed_url_is_not_echoed(url):
    with pytest.raises(GemmtuneError) as caught:
        locate(url)
    assert "XYZ" not in "".join(traceback.format_exception(caught.value.with_traceback(None)))


def test_a_servers_refusals_show_no_password(postgres, refusals):
    url = postgres()
    assert "XYZ" not in refusals(url.replace(PASSWORD, "XYZ"), "password authentication failed")
    assert PASSWORD not in refusals(url + "typo", "does not exist")


def test_a_missing_driver_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(GemmtuneError, match=r"gemmtune\[postgres\]"):
        locate("postgresql://host/records")
