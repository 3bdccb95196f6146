import re
import subprocess
import sys
from pathlib import Path

import pytest

import gemmtune

EXAMPLES = Path(__file__).parents[2] / "examples"


def check(example, *arguments, tolerance):
    command = [sys.executable, EXAMPLES / example, "--seconds", "0.1", *arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    figures = {name: float(value) for name, value in re.findall(r"^(.+): (\S+)", done.stdout, re.MULTILINE)}
    assert figures["before"] > 0
    assert figures["after"] > 0
    assert figures["largest difference"] < tolerance


def test_kalman(db):
    check("kalman.py", "--filters", "200", tolerance=1e-12)
    assert len(gemmtune.best(dtype="float64")) >= 6


def test_attention(db, tmp_path):
    transformers = pytest.importorskip("transformers")
    config = transformers.DistilBertConfig(vocab_size=100, dim=32, hidden_dim=64, n_heads=2, n_layers=2)
    transformers.DistilBertModel(config).save_pretrained(tmp_path / "model")
    check("attention.py", "--model", tmp_path / "model", "--batch", "2", "--tokens", "24", tolerance=1e-4)
    assert {(row["m"], row["n"], row["k"]) for row in gemmtune.best()} == {(24, 24, 16), (24, 16, 24)}
