"""Programs under PyTorch, with gemmtune and without, timed in turns.

    python benchmarks/pytorch.py [bert] [decode] [chain] [fused] [warm]

Each section captures its shapes and tunes them into a temporary database. Times are medians.
"""

import argparse
import contextlib
import os
import statistics
import tempfile
import time
import timeit
from collections.abc import Callable
from pathlib import Path
from unittest import mock

import torch

import gemmtune
from gemmtune.dispatch.numpy import adapter as numpy_arrays
from gemmtune.torch import accelerate

Timer = Callable[[], float]  # gives seconds


def in_turns(timers: dict[str, Timer], rounds: int) -> dict[str, float]:
    samples: dict[str, list[float]] = {name: [] for name in timers}
    for turn in range(rounds + 1):
        for name in timers if turn % 2 else reversed(timers):
            samples[name].append(timers[name]())
    return {name: statistics.median(seconds[1:]) for name, seconds in samples.items()}  # the first warms up


def timer(run: Callable[[], object], calls: int = 1, block: Callable = contextlib.nullcontext) -> Timer:
    def seconds() -> float:
        with block():
            return timeit.timeit(run, number=calls) / calls

    return seconds


def capture_and_tune(run: Callable[[], object], seconds: float) -> None:
    run()
    with tempfile.TemporaryDirectory() as folder:
        with gemmtune.capture(shapes := Path(folder, "shapes.csv")):
            run()
        gemmtune.tune(shapes, seconds=seconds)


def report(what: str, ours: float, theirs: float, target: str = "", peer: str = "torch") -> None:
    ratio = f"{ours / theirs:.2f}x the time, {theirs / ours:.2f}x the speed"
    aim = f" (target: {target})" * bool(target)
    print(f"{what:42}{1e6 * ours:11,.2f} us, {peer} {1e6 * theirs:,.2f} us: {ratio}{aim}", flush=True)


def bert(options: argparse.Namespace) -> None:
    for dtype, share in ((torch.float32, 0.8), (torch.bfloat16, 0.6)):
        bert_in(dtype, share, options)


def bert_in(dtype: torch.dtype, share: float, options: argparse.Namespace) -> None:
    from transformers import AutoModel

    eager, fused = (
        AutoModel.from_pretrained(options.model, attn_implementation=name, dtype=dtype).eval()
        for name in ("eager", "sdpa")
    )
    tokens = torch.randint(eager.config.vocab_size, (8, 128))
    capture_and_tune(lambda: eager(tokens), options.seconds)
    in_products: dict[str, list[float]] = {"torch": [], "ours": []}
    matmul = torch.matmul

    def clocked(name: str) -> None:
        """A forward pass, in which the model's calls to `torch.matmul` are timed where they stand."""

        def timed_matmul(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
            start = time.perf_counter()
            result = matmul(a, b)
            in_products[name][-1] += time.perf_counter() - start
            return result

        in_products[name].append(0)
        with mock.patch.object(torch, "matmul", timed_matmul):
            eager(tokens)

    timers = {
        "torch": timer(lambda: clocked("torch")),
        "ours": timer(lambda: clocked("ours"), block=accelerate),
        "fused": timer(lambda: fused(tokens)),
    }
    whole = in_turns(timers, options.rounds)
    ours, theirs = (statistics.median(in_products[name][1:]) for name in ("ours", "torch"))
    name = f"DistilBERT {str(dtype).removeprefix('torch.')}"
    report(f"{name}, batched products", ours, theirs, f"{share}x the time")
    report(f"{name}, forward pass", whole["ours"], whole["torch"], "no slower")
    report(f"{name}, forward pass", whole["ours"], whole["fused"], peer="fused attention")
    expected = eager(tokens).last_hidden_state
    with accelerate():
        ours_off = (eager(tokens).last_hidden_state - expected).abs().max()
    fused_off = (fused(tokens).last_hidden_state - expected).abs().max()
    print(f"{name}, largest difference from eager: {ours_off:.1e}; fused attention's is {fused_off:.1e}")


def decode(options: argparse.Namespace) -> None:
    from transformers import AutoModelForCausalLM, LlamaConfig

    sizes = {"hidden_size": 256, "intermediate_size": 688, "num_hidden_layers": 4, "vocab_size": 4096}
    config = LlamaConfig(num_attention_heads=8, num_key_value_heads=2, **sizes)
    model = AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()
    prompt, steps = torch.randint(config.vocab_size, (1, 96)), 32

    def generate(block: Callable = contextlib.nullcontext, lengths_are_new: bool = False) -> float:
        cache = model(prompt).past_key_values
        if lengths_are_new:
            numpy_arrays.routes.clear()
        return timer(lambda: model(prompt[:, :1], cache=cache), steps, block)()

    capture_and_tune(generate, options.seconds / 3)
    first = in_turns({"torch": generate, "ours": lambda: generate(accelerate, True)}, 3 * options.rounds)
    again = in_turns({"torch": generate, "ours": lambda: generate(accelerate)}, 3 * options.rounds)
    report("Llama, one token, at a new length", first["ours"], first["torch"], "no slower")
    report("Llama, one token, at a length seen before", again["ours"], again["torch"], "no slower")


def chain(options: argparse.Namespace) -> None:
    joints = [torch.randn(16_384, 4, 4) for _ in range(8)]

    def pose() -> torch.Tensor:
        transform = joints[0]
        for joint in joints[1:]:
            transform = transform @ joint
        return transform

    capture_and_tune(pose, options.seconds)
    seconds = in_turns({"torch": timer(pose, 5), "ours": timer(pose, 5, accelerate)}, 3 * options.rounds)
    report("Eight 4x4 transforms, 16,384 bodies", seconds["ours"], seconds["torch"], "5x the speed")


def fused(options: argparse.Namespace) -> None:
    a, b, bias = (torch.randn(shape).bfloat16() for shape in ((12, 128, 64), (12, 64, 128), (128,)))
    runs = {
        "fused": lambda: gemmtune.matmul(a, b, bias=bias, activation="relu"),
        "plain": lambda: gemmtune.matmul(a, b),
        "torch": lambda: torch.bmm(a, b).add_(bias).relu_(),
    }
    capture_and_tune(lambda: (runs["fused"](), runs["plain"]()), options.seconds)
    seconds = in_turns({name: timer(run, 30) for name, run in runs.items()}, 5 * options.rounds)
    what = "12x128x128x64 bfloat16, bias and ReLU"
    report(what, seconds["fused"], seconds["plain"], "1.1x the time", peer="plain")
    report(what, seconds["fused"], seconds["torch"], "1.5x the speed")


def warm(options: argparse.Namespace) -> None:
    a, b = torch.randn(2, 4, 4, 4)
    matmul, bmm, plan = gemmtune.matmul, torch.bmm, gemmtune.plan(a, b)
    runs = {"matmul": lambda: matmul(a, b), "plan": lambda: plan(a, b), "torch": lambda: bmm(a, b)}
    seconds = in_turns({name: timer(run, 2000) for name, run in runs.items()}, 5 * options.rounds)
    report("Warm matmul, (4, 4, 4)", seconds["matmul"], seconds["torch"], "no slower", peer="torch.bmm")
    report("Warm plan, (4, 4, 4)", seconds["plan"], seconds["torch"], peer="torch.bmm")


def main() -> None:
    sections = {section.__name__: section for section in (bert, decode, chain, fused, warm)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"any of {', '.join(sections)}")
    parser.add_argument("--seconds", type=float, default=6, help="of tuning, for each shape")
    parser.add_argument("--rounds", type=int, default=11)
    parser.add_argument("--model", default="distilbert/distilbert-base-uncased")
    options = parser.parse_args()
    if unknown := set(options.sections) - set(sections):
        parser.error(f"there is no section {min(unknown)!r}")
    print(f"torch {torch.__version__}, {torch.get_num_threads()} threads")
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        os.environ["GEMMTUNE_DB"] = str(Path(folder, "records.db"))
        for name in options.sections or sections:
            torch.manual_seed(0)
            sections[name](options)


if __name__ == "__main__":
    main()
