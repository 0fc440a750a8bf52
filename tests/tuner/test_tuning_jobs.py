import sqlite3
import subprocess
import sys
from contextlib import closing

import numpy as np
import onnx
import pytest
from onnx_models import assert_same, fixed, floats, node_model, parse, reference
from tuning_rigs import (
    TARGET,
    CrowdedKernels,
    CrowdedModel,
    EveryChallengerWins,
    FirstChallengerWins,
    Hazards,
    Stopwatch,
    WinnersCrashInPlace,
    WinnersLoseInPlace,
    WrongAlgorithms,
    feeds_of,
    two_products,
)

import tilewright
from tilewright.base.errors import InputError
from tilewright.compiler.frontend.load import load
from tilewright.compiler.model import CompiledModel
from tilewright.records.lookup import advisor
from tilewright.tuner import job
from tilewright.tuner.events import PhaseStarted, TrialFinished
from tilewright.tuner.measure import worker_pool
from tilewright.tuner.plan import workload
from tilewright.tuner.report import Interrupted
from tilewright.tuner.search import trials


@pytest.fixture
def db(tmp_path):
    return tmp_path / "tuning.db"


@pytest.fixture(autouse=True)
def haste(monkeypatch):
    """A busy machine must not pass for a hang, and a long budget need not buy long contests."""
    monkeypatch.setattr(worker_pool, "HANG_SECONDS", 600)
    monkeypatch.setattr(workload, "MOST_CONTEST_SHARE", 1e-4)
    monkeypatch.setattr(worker_pool, "MOST_WORKERS", 1)


@pytest.fixture
def rigged(monkeypatch):
    monkeypatch.setattr(job, "KernelBench", EveryChallengerWins)
    monkeypatch.setattr(job, "ModelBench", Stopwatch)
    monkeypatch.setattr(trials, "BATCH", 2)


def tune(db, model=None, **options):
    """The count of trials ends these jobs, long before the budget."""
    options = {"budget": 600, "trials": 6, "shapes": {"x": (24, 48)}, "threads": 1, "early_stop": False} | options
    return job.tune(model or two_products(), db=db, target=TARGET, **options)


def test_throughput_is_timed_beside_other_callers(db, monkeypatch):
    def tune_for_throughput(**options):
        return tilewright.tune(two_products(), db=db, shapes={"x": (24, 48)}, objective="throughput", **options)

    monkeypatch.setattr(job, "KernelBench", CrowdedKernels)
    monkeypatch.setattr(job, "ModelBench", CrowdedModel)
    report = tune_for_throughput(trials=4, budget=600)
    assert (report.threads, report.trials, report.failures, report.results[0].confirmed) == (1, 4, 0, True)
    with pytest.raises(tilewright.TilewrightError, match="one thread"):
        tune_for_throughput(threads=2)


def query(db, statement):
    with closing(sqlite3.connect(db)) as connection:
        return connection.execute(statement).fetchall()


def compiled_from(db, model=None, threads=1, **options):
    loaded = load(model or two_products())
    advice = advisor(loaded, db=db, target=TARGET, threads=threads)
    return CompiledModel(loaded, target=TARGET, threads=threads, advisor=advice, **options)


def picks(compiled, rows):
    """Also checks the model's output."""
    feeds = feeds_of(rows)
    assert_same(list(compiled.run(feeds).values()), reference(two_products(), feeds), atol=1e-4)
    [region] = compiled.variant_for(feeds).regions
    return list(region.executable.picks.values())


def schedules(result):
    return {kernel.schedule for kernel in result.kernels}


def test_a_job_logs_every_trial(db, monkeypatch):
    monkeypatch.setattr(worker_pool, "MOST_WORKERS", 2)
    events = []
    first = tune(db, trials=20, threads=2, progress=events.append)
    [result] = first.results
    assert (first.trials, first.failures, first.notes, result.confirmed) == (20, 0, (), True)
    assert (result.after <= result.before, first.stopped) == (True, "trials")
    assert [e.phase for e in events if isinstance(e, PhaseStarted)] == ["profiling", "searching", "confirming"]
    assert [e.number for e in events if isinstance(e, TrialFinished)] == list(range(1, 21))
    assert {str(pick.schedule) for pick in picks(compiled_from(db, threads=2), 24)} == schedules(result)
    assert query(db, "SELECT count(*), count(DISTINCT kernel_id || schedule) FROM trials") == [(20, 20)]
    assert query(db, "SELECT status FROM jobs") == [("finished",)]
    assert query(db, "SELECT DISTINCT loops != '' FROM records") == [(1,)]


def test_schedules_tuned_at_one_size_serve_with_and_without_shapes(db, rigged):
    [result] = tune(db, trials=8).results
    assert result.verdict == "2.00x faster (95% interval 2.000x to 2.000x)"
    assert {kernel.outcome for kernel in result.kernels} == {"tuned"}
    free = compiled_from(db)
    for found in (picks(compiled_from(db, shapes={"x": (24, 48)}), 24), picks(free, 31), picks(free, 24)):
        assert {(str(pick.schedule), pick.status) for pick in found} == {(text, "tuned") for text in schedules(result)}
    assert query(db, "SELECT verdict FROM records") == [("confirmed",)] * 2


@pytest.mark.slow
def test_a_run_takes_the_schedules_tuned_nearest_to_its_size(db, rigged):
    small, large = tune(db, shapes={"x": ([4, 100], 48)}, trials=12).results
    assert schedules(small) != schedules(large)
    free = compiled_from(db)
    for rows, result in [(7, small), (60, large), (4, small), (100, large)]:
        assert {str(pick.schedule) for pick in picks(free, rows)} == schedules(result)
    assert len(free.variants) == 2
    assert {str(pick.schedule) for pick in picks(compiled_from(db, shapes={"x": (100, 48)}), 100)} == schedules(large)


@pytest.mark.parametrize("bench", [WinnersLoseInPlace, pytest.param(WinnersCrashInPlace, marks=pytest.mark.slow)])
def test_winners_that_lose_in_the_model_are_not_used(db, rigged, monkeypatch, bench):
    monkeypatch.setattr(job, "ModelBench", bench)
    [result] = tune(db).results
    assert (result.verdict, {kernel.outcome for kernel in result.kernels}) == ("no gain", {"no gain in the model"})
    untuned = CompiledModel(load(two_products()), target=TARGET, threads=1, shapes={"x": (24, 48)})
    tuned = compiled_from(db, shapes={"x": (24, 48)})
    assert [pick.schedule for pick in picks(tuned, 24)] == [pick.schedule for pick in picks(untuned, 24)]
    assert query(db, "SELECT DISTINCT verdict FROM records") == [("rejected",)]


def convolution():
    graph = "net (float[1, 32, 12, 12] x) => (float[1, 32, 12, 12] y) { y = Conv<pads = [1, 1, 1, 1]>(x, w) }"
    return parse(graph, w=floats(32, 32, 3, 3) / 16), {"x": floats(1, 32, 12, 12)}


def test_an_algorithm_that_changes_the_outputs_is_never_planned(db, rigged, monkeypatch):
    monkeypatch.setattr(job, "ModelBench", WrongAlgorithms)
    report = tune(db, convolution()[0], shapes={}, trials=0)
    assert (report.results[0].choices, report.results[0].confirmed) == ({}, True)
    assert "outputs change" in report.notes[0]


def test_the_faster_algorithm_is_planned(db, rigged):
    model, feeds = convolution()
    [result] = tune(db, model, shapes={}, trials=1).results
    compiled = compiled_from(db, model)
    [(site, offer)] = compiled.variants[0].offered.items()
    assert compiled.variants[0].advice.choices == result.choices
    assert result.choices[site] != offer.default
    assert "replaced" in {kernel.outcome for kernel in result.kernels}
    assert_same(list(compiled.run(feeds).values()), reference(model, feeds), atol=1e-3)


def test_the_job_outlasts_candidates_that_crash_hang_raise_or_exhaust_memory(db, monkeypatch, tmp_path):
    monkeypatch.setenv("HAZARDS", str(tmp_path / "count"))
    monkeypatch.setattr(job, "KernelBench", Hazards)

    def lose_patience(event):
        if isinstance(event, TrialFinished):
            monkeypatch.setattr(worker_pool, "HANG_LAUNCHES", 0)
            monkeypatch.setattr(worker_pool, "HANG_SECONDS", 1 if event.status == "crashed" else 600)

    model, _ = node_model("MatMul", floats(24, 48), fixed(floats(48, 64)))
    report = tune(db, model, shapes={}, trials=7, progress=lose_patience)
    assert (report.trials, report.failures, report.results[0].confirmed) == (7, 5, True)
    failures = query(db, "SELECT status, seconds FROM trials WHERE status != 'ok' ORDER BY id")
    assert failures == [(status, None) for status in ("crashed", "timeout", "error", "memory", "memory")]
    assert query(db, "SELECT DISTINCT status FROM records JOIN trials ON trials.id = trial_id") == [("ok",)]


def test_ctrl_c_keeps_every_trial_and_the_next_job_starts_from_the_best(db, rigged):
    def press(event):
        if isinstance(event, TrialFinished) and event.number == 5:
            raise KeyboardInterrupt

    with pytest.raises(Interrupted) as caught:
        tune(db, progress=press)
    [partial] = caught.value.report.results
    assert (caught.value.report.interrupted, partial.confirmed) == (True, False)
    assert query(db, "SELECT (SELECT count(*) FROM trials), status FROM jobs") == [(5, "interrupted")]
    [result] = tune(db, trials=0).results
    assert (schedules(result), result.confirmed) == (schedules(partial), True)
    assert result.speedup > 1


KILLED = """
import os, sys, tilewright
def die(event):
    if getattr(event, "number", 0) == 3:
        os.kill(os.getpid(), 9)
tilewright.tune(sys.argv[1], db=sys.argv[2], budget=600, shapes={"x": (24, 48)}, threads=1, progress=die)
"""


def test_after_a_kill_the_next_job_repeats_no_trial(db, tmp_path):
    onnx.save(two_products(), tmp_path / "net.onnx")
    (tmp_path / "unguarded.py").write_text(KILLED)
    assert subprocess.run([sys.executable, tmp_path / "unguarded.py", tmp_path / "net.onnx", db]).returncode == -9
    [result] = tune(db, trials=3).results
    assert (result.confirmed, sum(kernel.trials for kernel in result.kernels)) == (True, 6)
    assert query(db, "SELECT count(*), count(DISTINCT kernel_id || schedule) FROM trials") == [(6, 6)]


@pytest.mark.slow
def test_a_settled_kernel_is_confirmed_in_another_model_and_tried_again_only_by_force(db, rigged, monkeypatch):
    monkeypatch.setattr(job, "KernelBench", FirstChallengerWins)
    once = parse("net (float[24, 24] x) => (float[24, 40] y) { y = MatMul(x, u) }", u=floats(24, 40))
    graph = "net (float[24, 24] x, float[24, 24] z) => (float[24, 40] y, float[24, 40] w)"
    twice = parse(graph + "{ y = MatMul(x, u)  w = MatMul(z, v) }", u=floats(24, 40), v=floats(24, 40) / 2)
    first, second = (tune(db, model, shapes={}, trials=None, early_stop=True) for model in (once, twice))
    assert (first.stopped, first.trials > 2, "stopped early" in first.ending) == ("settled", True, True)
    assert (second.stopped, second.trials, second.results[0].is_gain) == ("settled", 0, True)
    assert schedules(second.results[0]) == schedules(first.results[0])
    assert tune(db, twice, shapes={}, trials=2, early_stop=True, force=True).trials == 2


def test_a_budget_that_is_spent_ends_the_job_with_a_note(db):
    report = tune(db, budget=1, started=-1e9)
    assert (report.trials, report.results) == (0, ())
    assert "budget ran out" in report.notes[0]


def test_made_up_indices_are_valid_and_sizes_may_depend_on_data(db):
    graph = """net (int64[n] ids) => (float[m] y) {
        rows = Gather(table, ids)  keep = Greater(rows, zero)  flat = Reshape(keep, all)
        values = Compress(rows, flat)  y = Exp(values) }"""
    model = parse(graph, table=floats(1, 64), zero=np.float32(0), all=np.array([-1]))
    report = tune(db, model, shapes={"ids": (9,)})
    assert (report.failures, report.notes, report.results[0].confirmed) == (0, (), True)


def test_bad_input_leaves_no_log(db):
    with pytest.raises(InputError, match="free dimension 'rows', and tuning needs a size"):
        tune(db, shapes={})
    assert not db.exists()
