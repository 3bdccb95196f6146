from typing import NamedTuple

import pytest

from gemmtune.cli import main


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def run(capsys, db, tmp_path, monkeypatch):
    """Runs a command in this process, in an empty folder and with a database of its own."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        status = 0
        try:
            main(list(map(str, arguments)))
        except SystemExit as stop:
            status = stop.code
        return Outcome(status, *capsys.readouterr())

    return run
