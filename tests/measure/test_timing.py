import random

import pytest

from gemmtune.backends import cpu
from gemmtune.measure import memory, timing
from gemmtune.measure.samples import sample_problems
from gemmtune.measure.stands import Stand
from gemmtune.problem import ANY, Problem, Span


class Machine:
    """A clock whose pace is a function of the time."""

    def __init__(self, pace):
        self.pace, self.elapsed = pace, 0.0

    def now(self):
        return self.elapsed


class Kernel:
    def __init__(self, machine, seconds):
        self.machine, self.seconds, self.turns = machine, seconds, 0
        self.latest_seconds = self.best_seconds = seconds

    def turn(self):
        self.turns += 1
        self.latest_seconds = self.seconds * self.machine.pace(self.machine.elapsed)
        self.machine.elapsed += max(self.latest_seconds, 0.0006)
        return self.latest_seconds


def test_the_ratio_to_the_rival_holds_on_a_machine_that_has_slowed():
    machine = Machine(lambda _: 1.5)
    measured = timing.time_beside(Kernel(machine, 21e-6), Kernel(machine, 20e-6), 1.0, machine.now)
    assert measured.ratio == pytest.approx(1.05)


@pytest.mark.parametrize("disturbed_turn", range(6))
def test_one_disturbed_turn_changes_nothing(disturbed_turn):
    machine = Machine(lambda at: 5 if round(at / 0.0006) == disturbed_turn else 1)
    measured = timing.time_beside(Kernel(machine, 21e-6), Kernel(machine, 20e-6), 1.0, machine.now)
    assert measured.ratio == pytest.approx(1.05)


def test_a_race_ranks_close_kernels_through_drift_and_noise():
    rng = random.Random(0)
    machine = Machine(lambda at: (1.5 - 4 * at) * rng.uniform(1, 1.03) * (3 if rng.random() < 0.05 else 1))
    kernels = [Kernel(machine, seconds) for seconds in (104e-6, 300e-6, 100e-6, 102e-6)]
    times = timing.standings(timing.race(kernels, 0.1, 3, machine.now))
    assert [seconds / times[2] for seconds in times] == pytest.approx([1.04, 3, 1, 1.02], rel=0.015)
    assert kernels[1].turns == timing.RACE_HEAT_ROUNDS
    assert machine.elapsed <= 0.101


def test_a_ring_uses_no_operand_again_until_it_has_been_through_them_all():
    problem = Problem(batch=2, m=16, n=16, k=16)
    stand = Stand(cpu, problem, ring_bytes=100 * problem.nbytes)
    seen = []
    while len(seen) < 80:
        stand.time(lambda a, b, out, *_: seen.append((a.ctypes.data, b.ctypes.data, out.ctypes.data)), 1e-3)
    assert len({address for call in seen[:80] for address in call}) == 3 * 80
    assert (
        memory.ring_bytes(cpu.probe(), "warm")
        == 0
        < cpu.probe().l2_bytes
        < memory.ring_bytes(cpu.probe(), "cold")
    )


def test_samples_hold_both_ends_and_ragged_sizes():
    sizes = [sample.k for sample in sample_problems(Problem(m=1, n=64, k=Span(16, 4096)))]
    assert sizes == [16, 257, 2057, 4096]
    assert sample_problems(Problem(m=2, n=3, k=4)) == [Problem(m=2, n=3, k=4)]


def test_an_open_batch_is_sampled_modestly_and_apart_from_other_spans():
    samples = sample_problems(Problem(batch=ANY, m=Span(1, 512), n=512, k=512))
    assert not any(sample.has_spans for sample in samples)
    assert {(1, 1), (8, 512)} < {(sample.batch, sample.m) for sample in samples}
    assert any(sample.batch == 8 and sample.m < 512 for sample in samples)


@pytest.mark.parametrize(
    "files",
    [
        {
            "proc/self/cgroup": "0::/job/step",
            "sys/fs/cgroup/job/step/memory.max": "max",
            "sys/fs/cgroup/job/memory.max": "5000",
            "sys/fs/cgroup/job/memory.current": "3000",
            "sys/fs/cgroup/job/memory.stat": "anon 2500\ninactive_file 500",
        },
        {
            "proc/self/cgroup": "5:cpu:/elsewhere\n4:memory:/outside/the/container",
            "sys/fs/cgroup/memory/memory.limit_in_bytes": "5000",
            "sys/fs/cgroup/memory/memory.usage_in_bytes": "2500",
        },
    ],
)
def test_free_memory_is_the_least_that_any_cgroup_leaves(tmp_path, files):
    for name, text in (files | {"proc/meminfo": "MemTotal: 900 kB\nMemAvailable: 800 kB"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert memory.free_bytes(tmp_path) == 2500
    (tmp_path / "proc/self/cgroup").unlink()
    assert memory.free_bytes(tmp_path) == 800 * 1024
