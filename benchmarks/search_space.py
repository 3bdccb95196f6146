"""Times every legal config of part of a CPU template's space, into a file for `benchmarks/search.py`.

    python benchmarks/search_space.py 12x128x128x64 blocked mr nr unroll=1,4 pack_b -o blocked.csv.gz

A knob that is named takes all its choices, or the values listed. The others keep the default's values.
Each config is checked, then timed in turns with the default, so a drift in the machine's speed cancels.
"""

import argparse
import csv
import gzip
import itertools
import json
import math
import statistics
import sys
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path

from gemmtune.backends import cpu
from gemmtune.measure import timing
from gemmtune.measure.bench import Entrant
from gemmtune.measure.failures import Failure
from gemmtune.measure.rig import Rig
from gemmtune.shapes import read_shapes
from gemmtune.templates import Config, Template, Value, templates_for

MIN_ROUNDS = 5
WINNERS_RACES = 5  # for a config that beats the default: one lucky time would set every score


def spelling(value: Value) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def varied_knobs(template: Template, arguments: Sequence[str]) -> dict[str, Sequence[Value]]:
    """Reads KNOB and KNOB=VALUE,VALUE."""
    varied: dict[str, Sequence[Value]] = {}
    for argument in arguments:
        knob, _, listed = argument.partition("=")
        known = {spelling(value): value for value in template.knobs.get(knob, ())}
        if not known or (listed and not known.keys() >= set(listed.split(","))):
            raise SystemExit(f"{template.name} has no {argument}. Its knobs: {json.dumps(template.knobs)}")
        varied[knob] = [known[text] for text in listed.split(",")] if listed else template.choices()[knob]
    return varied


def legal_configs(template: Template, varied: Mapping[str, Sequence[Value]]) -> list[Config]:
    default = template.default()
    configs = ({**default, **dict(zip(varied, x, strict=True))} for x in itertools.product(*varied.values()))
    return list(filter(template.is_legal, configs))


def ratio_to(rig: Rig, anchor: Entrant, candidate: Entrant | Failure, seconds: float) -> float | None:
    """A candidate's time as a multiple of the anchor's; None if it fails."""
    if isinstance(candidate, Failure):
        return None
    try:
        rig.measure(candidate, anchor, math.inf)  # under the time limit that catches a hang
        ratios: list[float] = []
        while not ratios or (ratios[0] < 1 and len(ratios) < WINNERS_RACES):
            ours, theirs = timing.standings(rig.race([candidate, anchor], seconds, MIN_ROUNDS))
            ratios.append(ours / theirs)
    except Failure:
        return None
    return statistics.median(ratios)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("shape", help="an inline shape, or a shape list whose first row is taken")
    parser.add_argument("template")
    parser.add_argument("knobs", nargs="+", metavar="KNOB[=VALUE,...]")
    parser.add_argument("-o", "--output", type=Path, required=True, help="FILE.csv or FILE.csv.gz")
    parser.add_argument("--seconds", type=float, default=0.1, help="of timing for each config")
    options = parser.parse_args()
    problem, target = read_shapes([options.shape])[0].problem, cpu.probe()
    templates = {template.name: template for template in templates_for(problem.lowered()[0], target)}
    if not (template := templates.get(options.template)):
        raise SystemExit(f"the templates for {problem} are {', '.join(templates)}")
    varied = varied_knobs(template, options.knobs)
    configs = legal_configs(template, varied)
    print(f"{len(configs)} legal configs of {template.name} on {problem}", file=sys.stderr)

    opener = gzip.open if options.output.suffix == ".gz" else open
    with closing(Rig(target, compilers=1)) as rig, opener(options.output, "wt", newline="") as file:
        rig.start(problem)
        rig.open(problem, "warm")
        if isinstance(anchor := rig.build(template, template.default()).result().result, Failure):
            raise anchor
        anchor_us = statistics.median(rig.race([anchor], options.seconds, MIN_ROUNDS)[0]) * 1e6
        ratios: dict[str, float | None] = {anchor.digest: 1.0}  # configs that emit one kernel share its time
        writer = csv.writer(file)
        writer.writerow([*varied, "time_us"])
        for count, config in enumerate(configs, 1):
            digest, candidate = rig.build(template, config).result()
            if digest not in ratios:
                ratios[digest] = ratio_to(rig, anchor, candidate, options.seconds)
            ratio = ratios[digest]
            writer.writerow(
                [*(spelling(config[x]) for x in varied), f"{ratio * anchor_us:.5g}" if ratio else ""]
            )
            print(f"{count} of {len(configs)}", end="\r", file=sys.stderr)


if __name__ == "__main__":
    main()
