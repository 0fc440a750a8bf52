"""How a job hands out its time, on a clock that only the models' turns advance."""

from pathlib import Path
from types import SimpleNamespace

import pytest

from tilewright import api
from tilewright.base.errors import ModelError
from tilewright.base.options import SearchOptions
from tilewright.batch import run
from tilewright.batch.job import BatchJob, Item
from tilewright.tuner.events import PhaseStarted
from tilewright.tuner.report import Interrupted, ModelResult, Report

PREPARING = 2
FOREVER = 1e9


@pytest.fixture
def job(monkeypatch):
    """Each model is given as its weight, and the seconds of search that settle it, or else what its turn raises."""
    clock, turns = SimpleNamespace(now=0.0), []
    monkeypatch.setattr(run, "time", SimpleNamespace(monotonic=lambda: clock.now))

    def load(item):
        if item.path.name == "missing":
            raise ModelError("no such file")
        return SimpleNamespace(shapes={}, inputs={}, samples=None, target=None)

    monkeypatch.setattr(Item, "load", load)

    def job(seconds, **models):
        needs = {name: need for name, (_, need) in models.items()}

        def tune(path, *, budget, progress, **_):
            turns.append((path.name, budget))
            need, searched, results = needs[path.name], 0, ()
            if isinstance(need, BaseException):
                raise need
            clock.now += min(PREPARING, budget)
            if budget > PREPARING:
                progress(PhaseStarted(PREPARING, "searching", ""))
                searched, results = min(need, budget - PREPARING), (ModelResult({}, 2, 1, True, {}, ()),)
            clock.now, needs[path.name] = clock.now + searched, need - searched
            return report(results, int(searched), "budget" if needs[path.name] else "settled")

        monkeypatch.setattr(api, "tune", tune)
        items = tuple(Item(name, Path(name), {}, None, 1, None, "f32", weight) for name, (weight, _) in models.items())
        outcome = run.run_job(BatchJob(items, seconds, None, SearchOptions(None, 0, "model", True)), lambda _: None)
        assert outcome.elapsed <= seconds
        return turns, [each.status for each in outcome.outcomes], outcome

    return job


def report(results, trials, stopped):
    counts = {"trials": trials, "failures": 0, "interrupted": stopped == "interrupted"}
    return Report("model", "avx2", 1, "log", 1, 1, **counts, results=results, notes=(), stopped=stopped)


def test_time_goes_by_weight(job):
    turns, statuses, _ = job(100, a=(3, FOREVER), b=(1, FOREVER))
    assert (turns, statuses) == ([("a", 75), ("b", 25)], ["tuned", "tuned"])


def test_time_left_over_goes_onward_and_back_to_those_with_gain_left(job):
    turns, statuses, outcome = job(120, a=(1, FOREVER), b=(1, 8), c=(1, 18))
    assert turns == [("a", 40), ("b", 40), ("c", 70), ("a", 50)]
    assert statuses == ["tuned", "settled", "settled"]
    assert outcome.as_dict()["models"][0]["trials"] == 38 + 48


def test_a_job_ends_when_all_is_settled(job):
    turns, _, outcome = job(1000, a=(1, 0), b=(1, 0))
    assert (len(turns), outcome.elapsed, outcome.failed) == (2, 2 * PREPARING, [])


def test_scraps_of_time_are_not_spread_over_turns_too_short_to_search(job):
    turns, _, _ = job(90, a=(1, FOREVER), b=(1, FOREVER), c=(1, 18))
    assert turns[3:] == [("b", 10)]


def test_broken_models_leave_their_time_to_the_others(job):
    turns, statuses, outcome = job(100, a=(1, FOREVER), missing=(9, 0), b=(1, RuntimeError("bug")))
    assert (turns, statuses) == ([("a", 50), ("b", 50), ("a", 50)], ["tuned", "failed", "failed"])
    assert outcome.failed == ["missing", "b"]


def test_a_model_that_got_no_plan_counts_as_failed(job):
    _, statuses, outcome = job(10, a=(1, FOREVER), b=(9, FOREVER))
    assert (statuses, outcome.failed) == (["out of time", "tuned"], ["a"])


def test_ctrl_c_ends_the_whole_job_with_a_report(job):
    _, statuses, outcome = job(90, a=(1, 5), b=(1, Interrupted(report((), 3, "interrupted"))), c=(1, 5))
    assert (statuses, outcome.interrupted) == (["settled", "interrupted", "not started"], True)
    assert [each.trials for each in outcome.outcomes] == [5, 3, 0]


def test_a_forced_job_reopens_a_kernel_once_for_each_setting(monkeypatch):
    monkeypatch.setattr(
        Item, "load", lambda item: SimpleNamespace(shapes={}, inputs={}, samples=None, target=item.target)
    )
    had = []

    def tune(path, *, _forgotten, **_):
        had.append(_forgotten.setdefault("shared kernel", len(had)))
        return report((ModelResult({}, 2, 1, True, {}, ()),), 1, "settled")

    monkeypatch.setattr(api, "tune", tune)
    settings = [(1, "avx2"), (2, "avx2"), (1, "sse"), (1, "avx2")]
    items = tuple(Item("a", Path("a"), {}, None, *setting, "f32", 1) for setting in settings)
    run.run_job(BatchJob(items, 60, None, SearchOptions(None, 0, "model", True, force=True)), lambda _: None)
    assert had == [0, 1, 2, 0]
