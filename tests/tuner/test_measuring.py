import itertools
import random

import numpy as np
import pytest
from onnx_models import fixed, floats, integers, node_model
from tuning_rigs import TARGET, feeds_of, kernels_of, two_products

from tilewright.compiler.runtime.kernel import CompiledKernel
from tilewright.compiler.runtime.memory import address_of
from tilewright.tuner import operands
from tilewright.tuner.kernel_bench import ColdWeights, KernelBench
from tilewright.tuner.race import race, ratio
from tilewright.tuner.task import Task
from tilewright.tuner.worker import WorkerError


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
