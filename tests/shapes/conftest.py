import pytest

from gemmtune.shapes import read_shapes


@pytest.fixture
def read(tmp_path, monkeypatch):
    """Reads text or bytes as the file shapes.csv."""
    monkeypatch.chdir(tmp_path)

    def read(content):
        (tmp_path / "shapes.csv").write_bytes(content.encode() if isinstance(content, str) else content)
        return read_shapes("shapes.csv")

    return read
