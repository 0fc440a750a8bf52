import math

import numpy as np
import pytest
from onnx_models import fixed, floats, node_model
from tuning_rigs import kernels_of

from tilewright.compiler.target import Target
from tilewright.db.rows import Trial
from tilewright.tuner.budget import Budget, expected_saving
from tilewright.tuner.cost_model import CostModel
from tilewright.tuner.search import Search
from tilewright.tuner.task import Task

# Nothing is run here, so the searches are the same on every host.
TARGET = Target("x86_64", frozenset({"avx512f", "avx2", "fma"}), "intel", 32 * 1024, 1024 * 1024)


def product(rows):
    [kernel] = kernels_of(*node_model("MatMul", floats(rows, 256), fixed(floats(256, 192))))
    return Task(kernel, TARGET, 1)


def made_up_time(task, candidate):
    """Over the default's. This machine follows the estimate, but for prefetching, where it has its own liking."""

    def liking(schedule):
        return 0.7 if schedule.stages[0].prefetch == 32 else 1

    usual = task.settings(task.default.point)
    point = task.moved(candidate.point, {knob: v for knob, v in usual.items() if knob.startswith("prefetch")})
    return (
        math.exp(task.candidate(point, task.schedule(point)).prior)
        * liking(candidate.schedule)
        / liking(task.default.schedule)
    )


def explore(task, tasks, model, count):
    search, picked = Search(task, model, seed=0), []
    for _ in range(count):
        model.learn(tasks)
        found = search.pick(tasks) if task.is_started else (task.default, 1)
        if found is None:
            break
        time = made_up_time(task, found[0])
        task.note(found[0], Trial(found[0].schedule.to_json(), "ok", time, time), is_best=time < task.relative)
        picked.append(found[0])
    return picked


@pytest.fixture(scope="module")
def explored():
    task, model = product(64), CostModel(seed=0)
    return task, model, explore(task, [task], model, 40)


def test_the_search_finds_what_the_estimate_misses_and_repeats_nothing(explored):
    task, _, picked = explored
    assert len({candidate.schedule for candidate in picked}) == 40
    assert task.relative < 0.8


def test_what_is_learnt_on_one_kernel_carries_to_another(explored):
    task, model, _ = explored
    other = product(80)
    point = other.moved(other.default.point, {"prefetch0": "32"})
    liked, default = model.predict([other.candidate(point, other.schedule(point)), other.default])
    assert liked < default
    explore(other, [task, other], model, 2)
    assert other.relative < 0.85


def test_a_small_space_runs_out():
    task = Task(kernels_of(*node_model("Relu", floats(3)))[0], TARGET, 1)
    picked = explore(task, [task], CostModel(seed=0), 500)
    points = np.ndindex(*map(len, task.space.knobs.values()))
    assert {candidate.schedule for candidate in picked} == set(map(task.schedule, points))


def test_trials_go_where_the_time_is():
    tasks = [product(64), product(64), product(64)]
    for task, share in zip(tasks, (0.8, 0.15, 0.05), strict=True):
        task.share = share
    for number in range(300):
        task = max(tasks, key=expected_saving)
        task.note(task.default, Trial(str(number), "ok", 1, 1), is_best=False)
    large, medium, small = (len(task.tried) for task in tasks)
    assert large > 3 * medium > 6 * small > 0


@pytest.mark.parametrize("seconds", [0.1, 5, 120, 3600])
@pytest.mark.parametrize("reserve", [0.5, 4, 100])
def test_the_search_leaves_time_to_confirm(monkeypatch, seconds, reserve):
    monkeypatch.setattr(Budget, "elapsed", 2.0)
    assert Budget(seconds, 0).search_end(reserve) + reserve < seconds + max(0.1 * seconds, 5)
