"""Attention in an unchanged Hugging Face model: capture, tune, run.

pip install transformers
python examples/attention.py [--model NAME_OR_FOLDER] [--dtype bfloat16]
"""

import argparse
import contextlib
import statistics
import tempfile
import time
from pathlib import Path

import torch
from transformers import AutoModel

import gemmtune

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--model", default="distilbert/distilbert-base-uncased")
parser.add_argument("--dtype", default="float32", choices=["float32", "bfloat16"])
parser.add_argument("--batch", type=int, default=8)
parser.add_argument("--tokens", type=int, default=128)
parser.add_argument("--seconds", type=float, default=5, help="of tuning, for each shape")
options = parser.parse_args()

# Fused attention, the default, makes no batched product that could be captured.
model = AutoModel.from_pretrained(options.model, attn_implementation="eager", dtype=options.dtype).eval()
tokens = torch.randint(model.config.vocab_size, (options.batch, options.tokens))


@torch.inference_mode()
def forward() -> torch.Tensor:
    return model(tokens).last_hidden_state


expected = forward()

with tempfile.TemporaryDirectory() as folder:
    shapes = Path(folder, "shapes.csv")
    with gemmtune.capture(shapes):
        forward()
    gemmtune.tune(shapes, seconds=options.seconds)

with gemmtune.torch.accelerate():
    difference = (forward() - expected).abs().max()

# Turn about, since a machine's speed drifts.
blocks = {"before": contextlib.nullcontext, "after": gemmtune.torch.accelerate}
seconds = {name: [] for name in blocks}
for _ in range(9):
    for name, block in blocks.items():
        with block():
            start = time.perf_counter()
            forward()
            seconds[name].append(time.perf_counter() - start)

for name, samples in seconds.items():
    print(f"{name}: {1e3 * statistics.median(samples):.2f} ms a forward pass")
print(f"largest difference: {difference:.1e}")
