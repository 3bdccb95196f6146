import os
from pathlib import Path

import pytest

import gemmtune
from gemmtune.records import queries
from gemmtune.tuning import events

SHAPE = "2x5x7x9"


def trial_rows(**filters):
    return list(queries.trials(**filters))


def of_kind(told, kind):
    return [event for event in told if isinstance(event, kind)]


def children():
    tasks = Path(f"/proc/{os.getpid()}/task").glob("*/children")
    return {pid for task in tasks for pid in task.read_text().split()}


def interrupt_after(trials, interrupt, told=None):
    """A progress callback."""

    def tell(event):
        if told is not None:
            told.append(event)
        if isinstance(event, events.TrialEnded) and event.trials == trials:
            interrupt()

    return tell


@pytest.fixture(autouse=True)
def own_records(db, monkeypatch):
    monkeypatch.setenv("GEMMTUNE_NUM_THREADS", "1")  # one compiler, so that each run starts two processes
    before = children()
    yield
    gemmtune.reload()
    assert children() <= before
