"""The search on a made-up machine. Nothing is run here, so every host sees the same searches."""

import dataclasses
import math

import numpy as np
import pytest
from onnx_models import fixed, floats, node_model

from tilewright.compiler.build.executable import distinct_kernels
from tilewright.compiler.frontend.load import load
from tilewright.compiler.model import CompiledModel
from tilewright.compiler.runtime.host import resolve_target
from tilewright.compiler.schedule.validation import validate
from tilewright.compiler.target import INSTRUCTION_SETS, Target
from tilewright.tuner.budget import Budget
from tilewright.tuner.search.cost_model import CostModel
from tilewright.tuner.search.search import Search
from tilewright.tuner.search.task import Task
from tilewright.tuner.search.task_scheduler import TaskScheduler

AVX512 = Target("x86_64", INSTRUCTION_SETS["avx512"].required, "intel", 32 << 10, 1 << 20)
NEON = Target("aarch64", INSTRUCTION_SETS["neon"].required, "arm", 64 << 10, 1 << 20)
STRATEGIES = ("model", "optuna", "random")


def task_of(*node, target=AVX512, threads=1, share=1.0, seconds=1e-3):
    model, feeds = node_model(*node)
    [sample] = CompiledModel(load(model), target=resolve_target(), threads=1, inputs=feeds, lazy=True).sketch(feeds)
    [kernel] = distinct_kernels(sample.region.program)
    task = Task(kernel, target, threads)
    task.share, task.seconds = share, seconds
    return task


def product(rows=64, **options):
    return task_of("MatMul", floats(rows, 256), fixed(floats(256, 192)), **options)


def flat(task, candidate):
    """A machine on which the default is best."""
    return math.exp(abs(candidate.prior))


def quirky(task, candidate):
    """One that also loves what the default never does: prefetching far ahead."""
    return flat(task, candidate) ** 0.2 * (0.7 if candidate.schedule.stages[0].prefetch == 32 else 1)


def explore(search, machine, most):
    """The trials, as the log would have them, with their tasks."""
    done = []
    while len(done) < most and (batch := search.next_batch(min(4, most - len(done)))):
        for candidate in batch.candidates:
            trial = dataclasses.replace(batch.task.trial(candidate), relative=machine(batch.task, candidate))
            batch.task.note(candidate, trial, is_best=trial.relative < batch.task.relative or not batch.task.tried)
            done.append((batch.task, trial))
    return done


def schedules(done):
    return [trial.schedule for _, trial in done]


def resumed(task, done):
    again = Task(task.kernel, task.target, task.threads)
    again.share, again.seconds = task.share, task.seconds
    again.resume([trial for owner, trial in done if owner is task], task.best.schedule.to_json())
    return again


@pytest.fixture(scope="module")
def explored():
    task = product()
    assert task.default.schedule.stages[0].prefetch != 32
    return task, explore(Search([task], early_stop=False), quirky, 60)


def test_the_search_finds_what_the_prior_cannot_know_and_repeats_nothing(explored):
    task, done = explored
    assert schedules(done)[0] == task.default.schedule.to_json()
    assert len(set(schedules(done))) == 60
    assert task.relative < 0.75


def test_the_cost_model_learns_from_other_kernels_in_the_log():
    earlier, other = product(), product(80)
    explore(Search([earlier], "random", early_stop=False), quirky, 120)
    point = other.moved(other.default.point, {"prefetch0": "32"})
    pair = [other.candidate(point, other.schedule(point)), other.default]
    damaged = [("not base64!", 1.0), ("AAAA", 1.0), ("é", 1.0), (earlier.training_samples[0][0], 0.0)]
    cold, taught = CostModel(0), CostModel(0, [*damaged, *earlier.training_samples])
    taught.learn([])
    assert np.diff(taught.predict(pair)) > np.diff(cold.predict(pair)) + 0.1


@pytest.mark.parametrize("setting", [{"rows": 80}, {"target": NEON}, {"threads": 4}])
def test_a_relatives_winner_is_in_the_first_batch(explored, setting):
    other = product(**setting)
    unrelated = task_of("Relu", floats(64)).default.schedule.to_json()
    other.inherit(["{damaged", unrelated, explored[0].best.schedule.to_json()])
    explore(Search([other]), quirky, 2)
    validate(other.kernel, other.best.schedule, other.target)
    assert other.best.schedule.stages[0].prefetch == 32
    assert bool(other.best.schedule.parallel) == (other.threads > 1)


def test_refitting_a_kernels_own_schedule_keeps_its_register_tile(explored):
    task, _ = explored
    for candidate, _ in task.timed[:20]:
        assert task.refit(candidate.schedule).schedule.stages == candidate.schedule.stages


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_the_seed_decides_the_search(strategy):
    first, again, other = (explore(Search([product()], strategy, seed), flat, 10) for seed in (1, 1, 2))
    assert schedules(first) == schedules(again) != schedules(other)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_small_space_runs_out(strategy):
    task = task_of("Relu", floats(3))
    search = Search([task], strategy, early_stop=False)
    done = explore(search, flat, 500)
    assert sorted(schedules(done)) == sorted({task.schedule(point).to_json() for point in np.ndindex(*task.sizes)})
    assert "no schedule was left" in search.ending


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_failures_do_not_stop_a_strategy(strategy):
    task = product()
    search = Search([task], strategy)
    explore(search, flat, 1)
    for _ in range(4):
        for candidate in search.next_batch().candidates:
            task.note(candidate, dataclasses.replace(task.trial(candidate), status="crashed"), is_best=False)
    assert (len(task.tried), task.best.schedule) == (17, task.default.schedule)


def test_trials_go_where_the_time_is():
    tasks = [product(rows, share=share) for rows, share in ((64, 0.85), (65, 0.1), (66, 0.05))]
    explore(Search(tasks, "random"), flat, 48)
    large, medium, small = (len(task.tried) for task in tasks)
    assert large > medium >= small > 0


def test_a_kernel_at_the_machines_limit_promises_less():
    fast, slow = product(seconds=4e-5, share=0.5), product(seconds=4e-4, share=0.5)
    scheduler = TaskScheduler([fast, slow])
    assert scheduler.saving(slow) > 3 * scheduler.saving(fast)


def test_the_search_stops_early_and_the_log_alone_keeps_it_stopped():
    tasks = [product(rows, share=share) for rows, share in ((64, 0.9), (32, 0.1))]
    search = Search(tasks, "random")
    done = explore(search, quirky, 1000)
    assert 20 < len(done) < 200 and search.settled == tasks and "above noise" in search.ending
    assert Search([resumed(task, done) for task in tasks]).next_batch() is None
    for options in ({"force": True}, {"early_stop": False}):
        more = explore(Search([resumed(task, done) for task in tasks], **options), quirky, 8)
        assert len(more) == 8 and not set(schedules(more)) & set(schedules(done))


def test_searches_that_share_what_they_forget_force_a_kernel_once():
    task, forgotten = product(), {}
    done = explore(Search([task], "random"), flat, 1000)
    again = resumed(task, done)
    more = explore(Search([again], "random", force=True, forgotten=forgotten), flat, 1000)
    last = resumed(task, [(task, trial) for _, trial in done + more])
    assert more and Search([last], "random", force=True, forgotten=forgotten).next_batch() is None


def test_a_job_that_was_cut_short_goes_on():
    task = product()
    done = explore(Search([task]), quirky, 4)
    done.append((task, dataclasses.replace(task.trial(task.untried((0,) * len(task.sizes))), relative=-1.0)))  # Damage.
    again = resumed(task, done)
    more = explore(Search([again]), quirky, 8)
    assert 0 < again.relative <= task.relative
    assert len(more) == 8 and not set(schedules(more)) & set(schedules(done))


@pytest.mark.parametrize("seconds", [0.1, 5, 120, 3600])
@pytest.mark.parametrize("reserve", [0.5, 4, 100])
def test_the_search_leaves_time_to_confirm(monkeypatch, seconds, reserve):
    monkeypatch.setattr(Budget, "elapsed", 2.0)
    assert Budget(seconds, 0).search_end(reserve) + reserve < seconds + max(0.1 * seconds, 5)


@pytest.mark.parametrize(("machine", "widens"), [(flat, False), (quirky, True)])
def test_more_register_tiles_are_drawn_once_a_trial_refutes_the_estimate(machine, widens):
    tasks = [product(), product(rows=200)]
    promising = tasks[1].sizes[0]
    done = explore(Search(tasks, "random", early_stop=False), machine, 120)
    assert any(candidate.point[0] >= promising for candidate, _ in tasks[1].timed) == widens
    assert len(done) == 120
