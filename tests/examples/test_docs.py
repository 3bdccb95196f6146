"""Runs each page's `python` blocks in order, as one program. One fenced as `python no-run` is only parsed."""

import ast
import re
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"^( *)```python( no-run)?\n(.*?)^\1```", re.MULTILINE | re.DOTALL)
PAGES = [x for x in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if BLOCK.search(x.read_text())]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_code_blocks(page, tmp_path, db):
    blocks = [(textwrap.dedent(code), not no_run) for _, no_run, code in BLOCK.findall(page.read_text())]
    for code, _ in blocks:
        ast.parse(code, page.name)
    shutil.copytree(ROOT / "configs", tmp_path / "configs")
    (tmp_path / "page.py").write_text("\n".join(code for code, runs in blocks if runs))
    done = subprocess.run(
        [sys.executable, "page.py"], cwd=tmp_path, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stderr
