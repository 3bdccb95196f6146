import pytest

import gemmtune
from gemmtune.dispatch import api

torch = pytest.importorskip("torch")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def verdict(monkeypatch):
    """Fixes the outcome of every contest: `verdict(True)` has our kernels win. Both sides still run."""
    from gemmtune.torch import contest

    hold = contest._is_faster

    def fix(ours_wins):
        monkeypatch.setattr(contest, "_verdicts", {})
        monkeypatch.setattr(contest, "_is_faster", lambda *sides: (hold(*sides), ours_wins)[1])
        gemmtune.reload()

    monkeypatch.setattr(contest, "_MAX_ROUNDS", 1)
    yield fix
    gemmtune.reload()


@pytest.fixture
def launched():
    """The problems that our own kernels make, and not torch's."""
    from gemmtune.dispatch import watching

    problems = []
    watched = watching.watched

    def counted(launch, problem, device):
        return lambda *arguments: (problems.append(problem), launch(*arguments))[1]

    watching.watched = counted
    api.watch(lambda problem, seconds: None)
    yield problems
    watching.watched = watched
    api.watch(None)
