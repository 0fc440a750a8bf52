import dataclasses
import itertools
import random
from contextlib import closing

import numpy as np
import pytest
from onnx_models import fixed, floats, integers, node_model
from tuning_rigs import TARGET, feeds_of, kernels_of, two_products

from tilewright.base.paired import interval, ratio
from tilewright.compiler.build.kernel import CompiledKernel
from tilewright.compiler.frontend.load import load
from tilewright.compiler.ir.dim import Symbol
from tilewright.compiler.ir.program import Loop
from tilewright.compiler.model import CompiledModel
from tilewright.compiler.runtime.memory import address_of
from tilewright.tuner.measure import operands
from tilewright.tuner.measure.contention import ContentionMonitor, Usage
from tilewright.tuner.measure.kernel_bench import ColdWeights, KernelBench
from tilewright.tuner.measure.model_bench import launch_counts, weights_between_uses
from tilewright.tuner.measure.race import race
from tilewright.tuner.measure.runner import Order
from tilewright.tuner.measure.worker import WorkerError
from tilewright.tuner.measure.worker_pool import WorkerPool
from tilewright.tuner.search.task import Task


def machine(seed):
    """Gives timers on a made-up machine, whose speed wanders by a third and whose samples are noisy and spiky."""
    generator, clock = random.Random(seed), itertools.count(seed)

    def timer(seconds):
        def sample():
            spike = 3 if generator.random() < 0.05 else 1
            return seconds * (1 + 0.15 * np.sin(next(clock) / 25)) * generator.uniform(1, 1.04) * spike

        return sample

    return timer


def races(seconds):
    for seed in range(200):
        timer = machine(seed)
        yield race(timer(seconds), timer(1), timer(1.2), round_seconds=1)


def test_races_find_the_faster_under_drift():
    assert not any(result.won for result in races(1.02))
    assert sum(result.won for result in races(1.0)) <= 6
    winners = [result for result in races(0.9) if result.won]
    assert len(winners) >= 190
    assert np.median([ratio(result.challenger, result.default) for result in winners]) == pytest.approx(0.75, rel=0.02)


def test_a_clear_loser_is_dropped_after_few_runs():
    assert np.median([len(result.challenger) for result in races(1.5)]) == 2


def test_luck_in_the_heats_wins_nothing():
    lucky = itertools.chain([0.1] * 7, itertools.repeat(1.0))
    result = race(lambda: next(lucky), lambda: 1.0, lambda: 1.0, round_seconds=1)
    assert (result.won, set(result.challenger)) == (False, {1.0})


@pytest.mark.parametrize("rounds", [6, 20, 101])
def test_the_interval_holds_the_true_ratio_under_skewed_noise(rounds):
    samples = np.random.default_rng(0).lognormal(0, 0.1, (400, 2, rounds))
    bounds = [interval(0.8 * ours, theirs) for ours, theirs in samples]
    assert 0.93 <= np.mean([low <= 0.8 <= high for low, high in bounds]) <= 0.99


def test_only_a_machine_that_keeps_taking_the_core_is_busy():
    alarms = []
    watch = ContentionMonitor(lambda: alarms.append(True))
    for usage in [Usage(0.01, 0), *[Usage(0.01, 0.0098)] * 200]:
        watch.add(usage)
    assert not watch.busy
    for _ in range(200):
        watch.add(Usage(0.01, 0.005))
    assert (watch.busy, alarms) == (True, [True])


def test_a_batch_keeps_its_order_and_times_equal_code_once():
    kernel = kernels_of(two_products(), feeds_of(24))[0]
    default = Task(kernel, TARGET, 1).default.schedule
    other = dataclasses.replace(default, stages=(dataclasses.replace(default.stages[0], unroll=3),))
    twin = dataclasses.replace(other, stages=(dataclasses.replace(other.stages[0], depth=48),))  # All of the axis.
    broken = dataclasses.replace(default, stages=())
    with closing(WorkerPool(KernelBench, TARGET, 1, workers=2)) as runner:
        outcomes = runner.measure(Order(kernel, default, default, (default, broken, other, twin), 1, 0), 600)
        assert [type(outcome).__name__ for outcome in outcomes] == ["RaceResult", "Failure", "RaceResult", "Duplicate"]
        assert not list(runner.measure(Order(kernel, default, default, (default,), 1, 0), 0))


def test_a_kernel_in_a_loop_runs_once_per_step_and_meets_only_the_loops_weights():
    [sample] = CompiledModel(load(two_products()), target=TARGET, threads=1, lazy=True).sketch(feeds_of(24))
    outside, inside = sorted(sample.region.program.launches, key=lambda launch: -launch.kernel.flops)
    steps = [outside, Loop(Symbol("step", 0, 0), 9, None, (inside,))]
    assert launch_counts(steps, {}) == {outside.kernel.key: 1, inside.kernel.key: 9}
    assert weights_between_uses(steps) == {outside.kernel.key: 4 * (48 * 64 + 24 * 40), inside.kernel.key: 4 * 24 * 40}


def bench_for(kernel, weight_bytes=0):
    task, bench = Task(kernel, TARGET, 1), KernelBench(TARGET, 1)
    bench.prepare(kernel, task.default.schedule, task.default.schedule, weight_bytes)
    generator = random.Random(0)
    points = [tuple(generator.randrange(len(options)) for options in task.space.knobs.values()) for _ in range(3)]
    return bench, [task.schedule(point) for point in points]


@pytest.mark.parametrize(
    "case",
    [
        node_model("MatMul", floats(19, 96), fixed(floats(96, 33))),
        node_model("MatMul", floats(19, 70, dtype=np.float16), fixed(floats(70, 33, dtype=np.float16))),
        node_model(
            "MatMulInteger", integers(0, 9, 5, 70, dtype=np.uint8), fixed(integers(0, 9, 70, 99, dtype=np.int8))
        ),
        node_model("Gather", fixed(floats(3, 40)), integers(0, 3, 17)),
        node_model("Div", integers(1, 9, 50), integers(1, 9, 50, seed=1)),
        node_model("LogSoftmax", floats(7, 50), symbolic=True),
        node_model("Pad", floats(7, 50), fixed([1, 2, 3, 4])),
        node_model("TopK", floats(4, 20), fixed([3]), outputs=2),
    ],
    ids=lambda case: case[0].graph.node[0].op_type,
)
def test_right_schedules_pass_the_check(case):
    for kernel in kernels_of(*case, static=False):
        bench, schedules = bench_for(kernel, weight_bytes=2 * TARGET.l2_bytes)
        assert all(min(bench.time(schedule).challenger) > 0 for schedule in schedules)


@pytest.mark.parametrize("fault", ["one weight is lost", "nothing is written"])
def test_a_wrong_candidate_is_caught(monkeypatch, fault):
    kernel = kernels_of(two_products(), feeds_of(24))[0]
    bench, schedules = bench_for(kernel)
    pack = CompiledKernel.pack

    def faulty(self, arrays):
        packed = [
            array.copy() if b.role == "constant" else array for array, b in zip(arrays, kernel.buffers, strict=True)
        ]
        for position, buffer in enumerate(kernel.buffers):
            if buffer.role == "constant" and fault == "one weight is lost":
                packed[position][5] = 0
            if buffer.role == "output" and fault == "nothing is written":
                packed[position] = packed[position].copy()
        return pack(self, packed)

    monkeypatch.setattr(CompiledKernel, "pack", faulty)
    with pytest.raises(WorkerError) as caught:
        bench.time(schedules[0])
    assert caught.value.status == "wrong"


def test_exact_kernels_must_agree_exactly():
    [kernel] = kernels_of(*node_model("Abs", integers(-9, 9, 1000)))
    expected = np.arange(1000)
    assert operands.agrees(kernel, expected.copy(), expected)
    assert not operands.agrees(kernel, expected + (expected == 500), expected)


def test_cold_weights_return_only_after_all_the_others():
    cold, weights = ColdWeights(1 << 20), np.zeros(1 << 14, np.float32)
    addresses = [address_of(cold.like(weights)) for _ in range(32)]
    assert addresses[:16] == addresses[16:] == [addresses[0] + n * weights.nbytes for n in range(16)]
    assert ColdWeights(0).like(weights) is weights
