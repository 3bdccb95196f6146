import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def kernel_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GEMMTUNE_CACHE", str(tmp_path_factory.mktemp("kernels")))
        patch.setenv("XDG_DATA_HOME", str(tmp_path_factory.mktemp("data")))
        patch.delenv("GEMMTUNE_DB", raising=False)
        yield


@pytest.fixture
def db(tmp_path, monkeypatch):
    """The path of a database of this test's own, which does not exist yet."""
    path = tmp_path / "records.db"
    monkeypatch.setenv("GEMMTUNE_DB", str(path))
    return path


def pytest_addoption(parser):
    parser.addoption("--only-gpu-may-skip", action="store_true", help="fail any other test that skips")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--only-gpu-may-skip") and not item.get_closest_marker("gpu"):
        report.outcome, report.longrepr = "failed", f"only GPU tests may skip here: {report.longrepr}"
    return report
