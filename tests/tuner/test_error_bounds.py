"""Tuning under an error bound. The errors are real, and the stopwatch is rigged."""

import json
import sqlite3
from contextlib import closing

import numpy as np
import onnx
import pytest
from narrow_models import relative
from onnx_models import floats, parse
from tuning_rigs import EveryChallengerWins, NarrowIsFaster, NarrowIsSlower, RotationsCrash

import tilewright
from tilewright.cli.app import main
from tilewright.compiler.frontend.load import load
from tilewright.db.rows import Accuracy, Plan
from tilewright.inspect.report import page
from tilewright.records import bounds
from tilewright.tuner import job
from tilewright.tuner.events import PhaseStarted
from tilewright.tuner.plan import formats
from tilewright.tuner.plan.errors import measured_error
from tilewright.tuner.plan.knapsack import Option, fastest_within
from tilewright.tuner.report import Report
from tilewright.tuner.samples import with_samples
from tilewright.tuner.sizes import sizes_to_tune
from tilewright.tuning_log import TuningLog

BOUND = 0.05


def network(seed=0):
    graph = """net (float[n, 64] x) => (float[n, 32] y) {
        a = MatMul(x, u)  b = Relu(a)  c = MatMul(b, v)  d = Tanh(c)  y = MatMul(d, w) }"""
    return parse(graph, u=floats(64, 96, seed=seed) / 8, v=floats(96, 48) / 10, w=floats(48, 32))


def samples(count=16, seed=0):
    return [{"x": floats(40, 64, seed=100 * seed + at)} for at in range(count)]


def rig(patch, bench=NarrowIsFaster):
    patch.setattr(job, "KernelBench", EveryChallengerWins)
    patch.setattr(job, "ModelBench", bench)
    patch.setattr(formats, "_ROUNDS", formats._ROUNDS[:1])


def tune(db, model=None, **options):
    options = {"samples": samples(), "max_error": BOUND, "trials": 2, "threads": 1, "budget": 900} | options
    return tilewright.tune(model or network(), db=db, **options)


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    db = tmp_path_factory.mktemp("bounded") / "log.db"
    with pytest.MonkeyPatch.context() as patch:
        rig(patch)
        return db, tune(db)


def error_of(db, model=None, **options):
    """On samples that the job has never seen."""
    shapes = {"x": (40, 64)}
    got = tilewright.compile(model or network(), db=db, threads=1, shapes=shapes, **options)
    exact = tilewright.compile(model or network(), threads=1, shapes=shapes, records="ignore")
    return np.mean([relative(got.run(each)["y"], exact.run(each)["y"]) for each in samples(8, seed=1)])


def test_the_plan_errs_as_much_as_is_reported_and_no_more_than_the_bound(tuned):
    db, report = tuned
    [result] = report.results
    assert result.is_gain and result.shapes == {"x": (40, 64)}
    assert 1e-3 < result.error <= BOUND
    assert error_of(db, max_error=BOUND) == pytest.approx(result.error, rel=0.1)
    assert f"max_error={BOUND}" in report.circumstances.code("log.db")
    assert Report.from_dict(json.loads(json.dumps(report.as_dict()))).results[0].front == result.front


def test_each_smaller_bound_finds_its_point_of_the_front(tuned):
    db, report = tuned
    front = report.results[0].front
    assert len(front) > 1
    assert [point.speedup for point in front] == sorted((point.speedup for point in front), reverse=True)
    for point in front:
        assert error_of(db, max_error=point.max_error) == pytest.approx(point.error, rel=0.1)
    assert error_of(db, max_error=front[-1].error / 2) < 1e-6


@pytest.mark.parametrize("options", [{}, {"max_error": 0}])
def test_without_a_bound_no_lossy_plan_is_taken(tuned, options):
    assert error_of(tuned[0], **options) < 1e-6
    with pytest.raises(tilewright.TilewrightError, match="only under an error bound"):
        tilewright.compile(network(), db=tuned[0], threads=1, records="require", **options)


def test_other_weights_do_not_inherit_the_plan(tuned):
    assert error_of(tuned[0], network(seed=1), max_error=BOUND) < 1e-6
    other = tilewright.compile(network(seed=1), db=tuned[0], threads=1, shapes={"x": (40, 64)}, max_error=BOUND)
    assert "its lossy plans are for other weights" in other.explain()


def test_the_plan_follows_the_model_into_a_file_an_export_and_other_sizes(tuned, tmp_path):
    db, report = tuned
    onnx.save(network(), tmp_path / "net.onnx")
    TuningLog(db).export(tmp_path / "records.jsonl", best=True)
    error = error_of(tmp_path / "records.jsonl", tmp_path / "net.onnx", max_error=BOUND)
    assert error == pytest.approx(report.results[0].error, rel=0.1)
    x = {"x": floats(9, 64)}
    got, exact = (
        tilewright.compile(network(), db=db, threads=1, max_error=bound).run(x)["y"] for bound in (BOUND, None)
    )
    assert 1e-3 < relative(got, exact) < BOUND
    tilewright.export(network(), tmp_path / "out", db=db, threads=1, shapes={"x": (9, 64)}, max_error=BOUND)
    np.testing.assert_allclose(tilewright.load(tmp_path / "out").run(x)["y"], got, atol=0.1 * np.abs(got - exact).max())


def test_every_view_shows_the_front(tuned):
    db, report = tuned
    front = report.results[0].front
    text = tilewright.compile(network(), db=db, threads=1, shapes={"x": (40, 64)}, max_error=BOUND).explain()
    assert "The plan is lossy" in text and text.count("  int8 by ") == 3
    log = TuningLog(db)
    [tuning], [logged], html = log.tunings(), log.jobs(), page.render(log)
    assert (tuning.max_error, logged.speedup) == (front[0].max_error, pytest.approx(report.speedup))
    assert all(f"max_error={point.max_error:g}" in html for point in front)


def test_a_second_job_goes_on_with_the_formats_of_the_first(tuned, tmp_path, monkeypatch):
    rig(monkeypatch)
    with closing(sqlite3.connect(tuned[0])) as log, closing(sqlite3.connect(tmp_path / "copy.db")) as copy:
        log.backup(copy)
    events = []
    report = tune(tmp_path / "copy.db", progress=events.append)
    assert "narrowing" not in {event.phase for event in events if isinstance(event, PhaseStarted)}
    assert report.results[0].error == tuned[1].results[0].error


def test_if_nothing_is_faster_the_model_stays_in_float32(default_log, monkeypatch):
    rig(monkeypatch, NarrowIsSlower)
    report = tune(default_log)
    assert (report.results[0].error, report.results[0].front) == (None, ())
    assert any("stays in float32" in note for note in report.notes)
    assert error_of(default_log, max_error=BOUND) < 1e-6


def test_a_format_that_fails_leaves_the_others(default_log, monkeypatch):
    rounds = formats._ROUNDS[:2]
    rig(monkeypatch, RotationsCrash)
    monkeypatch.setattr(formats, "_ROUNDS", rounds)
    monkeypatch.setattr(formats, "MOST_POINTS", 1)
    report = tune(default_log)
    assert "rotated rows; int8 by range failed" in report.notes[0]
    assert report.results[0].front[0].formats == "3 int8 by range"


def test_the_users_metric_decides_at_each_size(tuned, default_log, monkeypatch):
    def percent(got, exact):
        return 100 * relative(got["y"], exact["y"])

    rig(monkeypatch)
    monkeypatch.setattr(formats, "MOST_POINTS", 1)
    bound = 90 * tuned[1].results[0].error
    for result in tune(default_log, metric=percent, max_error=bound, shapes={"x": ([40, 48], 64)}).results:
        assert bound / 3 < result.error <= bound
        assert "float32" in result.front[0].formats


def test_a_job_file_and_the_command_read_a_folder_of_samples(tmp_path, default_log, monkeypatch, capsys):
    rig(monkeypatch)
    monkeypatch.setattr(formats, "MOST_POINTS", 1)
    onnx.save(network(), tmp_path / "net.onnx")
    (tmp_path / "real inputs").mkdir()
    (tmp_path / "real inputs" / "._0.npz").write_bytes(b"what a Mac leaves")
    for at, sample in enumerate(samples()):
        np.savez(tmp_path / "real inputs" / f"{at}.npz", **sample)
    entry = '[[models]]\npath = "net.onnx"\nsamples = "real inputs"'
    (tmp_path / "job.toml").write_text(f'budget = "15m"\nthreads = 1\nmax_error = {BOUND}\n{entry}')
    flags = ["--samples", str(tmp_path / "real inputs"), "--max-error", str(BOUND), "--threads", "1"]
    for arguments in (["--config", str(tmp_path / "job.toml")], [str(tmp_path / "net.onnx"), *flags]):
        with pytest.raises(SystemExit, match="0"):
            main(["tune", *arguments, "--trials", "1"])
        assert 1e-3 < error_of(default_log, max_error=BOUND) < BOUND
    assert "2 int8 by rotated rows" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"samples": None}, "only on real inputs"),
        ({"samples": samples(7)}, "at least 8 real samples, and has 7"),
        ({"samples": samples(1) * 20}, "the other 19 repeat one"),
        ({"samples": [{"x": np.full((4, 64), at, np.float32)} for at in range(20)]}, "a single value throughout"),
        ({"samples": [*samples(), {"x": floats(4, 63)}]}, "sample 16 does not fit the model"),
        ({"samples": [floats(4, 64)] * 9}, "no dict of arrays"),
        ({"samples": samples()[0]}, "cannot be a dict"),
        ({"samples": "no such folder"}, "cannot read the samples"),
        ({"max_error": None, "metric": len}, "none is given"),
        ({"metric": "top-1"}, "must be a function"),
        ({"precision": "bf16"}, "cannot bound"),
    ],
)
def test_what_cannot_give_a_true_error_is_refused(default_log, options, message):
    with pytest.raises(tilewright.TilewrightError, match=message):
        tune(default_log, **options)
    assert not default_log.exists()


@pytest.mark.parametrize(("rows", "tuned_at"), [([30, 40, 50], [40]), ([4, 40, 40, 50, 300], [40, 4, 300])])
def test_samples_give_the_shapes_to_tune_for(rows, tuned_at):
    model = load(network())
    shapes, inputs = with_samples(model, {}, {}, [{"x": floats(count, 64)} for count in rows])
    assert sizes_to_tune(model, shapes, inputs) == [{"x": (count, 64)} for count in tuned_at]


def test_the_worst_output_counts_and_integers_by_the_share_that_differs():
    exact = [{"y": np.float32([3, 4]), "label": np.arange(4)}] * 2
    got = [{"y": np.float32([3, 4.5]), "label": np.arange(4)}, {"y": np.float32([3, 4]), "label": np.arange(4)}]
    assert measured_error(got, exact, None).mean == pytest.approx(0.05)
    got[1]["label"] = np.array([0, 1, 2, 0])
    assert measured_error(got, exact, None).mean == pytest.approx(0.125)
    got[1]["y"] = np.float32([np.nan, 4])
    assert measured_error(got, exact, None).mean == np.inf


def test_the_error_goes_where_it_saves_most():
    options = {
        "sensitive": [Option("int8", 3, 0.03**2), Option("int16", 2, 1e-8)],
        "robust": [Option("int8", 3, 0.01**2), Option("int16", 2, 1e-8)],
    }
    chosen = [{name: each.recipe for name, each in fastest_within(options, error).items()} for error in (0, 0.02, 0.04)]
    assert chosen == [{}, {"sensitive": "int16", "robust": "int8"}, {"sensitive": "int8", "robust": "int8"}]


def plan(seconds, error=None, metric="", rows=1):
    accuracy = None if error is None else Accuracy(error, "w", 1, "s", metric, True, ())
    return Plan({"x": (rows,)}, False, {}, (), (1.0,), (seconds,), accuracy)


def test_a_bound_admits_the_fastest_plan_within_it():
    exact, careful, bold, other_size = plan(0.8), plan(0.9, 0.01), plan(0.3, 0.04), plan(0.7, rows=9)
    plans = [bold, careful, exact, other_size, plan(0.1, 0.0, metric="top-1")]
    assert bounds.admitted(plans, "w", 0.05) == [bold]
    assert bounds.admitted(plans, "w", 0.02) == [exact]
    assert bounds.admitted(plans, "other", 0.05) == [exact, other_size]
    assert bounds.admitted([plan(1.1, 0.01)], "w", 0.05) == []
