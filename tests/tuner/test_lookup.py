import dataclasses
import shutil
import subprocess
import sys
from types import SimpleNamespace

import onnx
import pytest
from tuning_rigs import TARGET, feeds_of, kernels_of, two_products

from tilewright.base.errors import InputError
from tilewright.compiler.frontend.load import load
from tilewright.compiler.schedule.default import default_point, default_schedule
from tilewright.compiler.schedule.space import Space
from tilewright.db.errors import LogError
from tilewright.db.location import Location
from tilewright.db.log import open_log
from tilewright.db.rows import ModelRow, Plan, PlannedKernel, TargetRow, Trial
from tilewright.db.writer import open_job
from tilewright.records import borrowing
from tilewright.records.lookup import STALE, NotTunedError, UnreadableLogWarning, advisor
from tilewright.records.pattern import pattern_of
from tilewright.records.picking import DamagedRecordWarning
from tilewright.records.setting import setting_of
from tilewright.tuner.plan.results import kernel_row
from tilewright.tuner.search.transfer import recalled_tasks

MODEL = load(two_products())
HERE = setting_of(TARGET, 1)


def product(rows=24, static=True):
    return kernels_of(two_products(), feeds_of(rows), static)[0]


def marked(kernel, mark):
    """A legal schedule that a test can recognize."""
    return dataclasses.replace(default_schedule(kernel, TARGET, 1), grain=mark).to_json()


def write(db, kernel, record=None, planned=None, setting=HERE, relative=0.5, verdict="confirmed"):
    """A record comes from a job on another model."""
    model = ModelRow(MODEL.structure if planned else "another", "net")
    where = {"threads": setting.threads, "codegen": setting.codegen}
    with open_job(Location.of(db), model, TargetRow(setting.target, "cpu", ""), **where, budget=1, options={}) as log:
        log.add_kernels([kernel_row(kernel)])
        if record:
            log.add_trial(kernel.key, Trial(record, "ok", 1.0, relative), is_record=True)
        entries = (PlannedKernel(kernel.key, pattern_of(kernel), planned, 1, 1.0, 1.0),)
        log.add_plan(Plan({"x": (24, 48)}, False, {}, entries, (), ()), {(kernel.key, record or ""): verdict})


def pick(db, kernel, **options):
    return advisor(MODEL, db=db, target=TARGET, threads=1, **options)({}).picker([kernel])[0]


@pytest.fixture
def db(tmp_path):
    return tmp_path / "tuning.db"


def test_a_plan_comes_before_a_record_and_a_record_before_the_default(db):
    kernel = product()
    write(db, product(rows=25), record=marked(kernel, 70))
    assert (pick(db, kernel).status, pick(db, kernel).reason) == ("default", "never tuned")
    write(db, kernel, record=marked(kernel, 71))
    assert (pick(db, kernel).status, pick(db, kernel).schedule.grain) == ("tuned", 71)
    write(db, kernel, planned=marked(kernel, 72))
    assert pick(db, kernel).schedule.grain == 72
    assert pick(db, kernel, records="ignore").schedule == default_schedule(kernel, TARGET, 1)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"target": "other"}, "another CPU"),
        ({"threads": 2}, "thread count"),
        ({"codegen": 99}, "newer code generator"),
    ],
)
def test_records_of_another_setting_only_give_a_reason(db, change, reason):
    kernel = product()
    write(db, kernel, marked(kernel, 71), marked(kernel, 72), dataclasses.replace(HERE, **change))
    assert pick(db, kernel).schedule == default_schedule(kernel, TARGET, 1)
    assert reason in pick(db, kernel).reason
    with pytest.raises(NotTunedError, match=reason):
        pick(db, kernel, records="require")


@pytest.mark.parametrize(
    ("verdict", "relative", "status"),
    [
        ("confirmed", 0.97, "tuned"),
        ("unconfirmed", 0.97, "default"),
        ("unconfirmed", 0.5, "tuned"),
        ("rejected", 0.5, "default"),
    ],
)
def test_a_winner_serves_only_if_it_is_confirmed_or_far_ahead(db, verdict, relative, status):
    write(db, product(), record=marked(product(), 71), verdict=verdict, relative=relative)
    assert pick(db, product()).status == status


@pytest.mark.parametrize("place", ["record", "planned"])
@pytest.mark.parametrize(
    "damage", [lambda text: text[:-5], lambda text: text.replace("i0", "zz"), lambda _: "[" * 9999]
)
def test_a_damaged_schedule_never_reaches_the_compiler(db, place, damage):
    kernel = product()
    write(db, kernel, **{place: damage(marked(kernel, 71))})
    advice = advisor(MODEL, db=db, target=TARGET, threads=1)({})
    with pytest.warns(DamagedRecordWarning, match="skipped"):
        [found] = advice.picker([kernel])
    assert (found.schedule, found.reason) == (default_schedule(kernel, TARGET, 1), "damaged record")
    assert advice.identity() is None


@pytest.mark.parametrize("place", ["record", "planned"])
def test_an_older_code_generators_schedule_serves_until_it_is_measured_again(db, place):
    kernel = product()
    write(db, kernel, **{place: marked(kernel, 71)}, setting=dataclasses.replace(HERE, codegen=HERE.codegen - 1))
    old = pick(db, kernel)
    assert (old.status, old.schedule.grain, old.reason.endswith(STALE)) == ("tuned", 71, True)
    write(db, kernel, record=marked(kernel, 72))
    assert (pick(db, kernel).schedule.grain, STALE in pick(db, kernel).reason) == (72, False)


def unrolled(kernel):
    """A point of the kernel's space that is not the default, and that the estimate thinks about as good."""
    space = Space(kernel, TARGET, 1)
    start = default_point(space)
    return space.schedule(start | {"unroll0": 2 if start["unroll0"] != 2 else 3})


@pytest.mark.parametrize(
    ("rows", "options", "status"),
    [
        (32, {}, "borrowed"),
        (96, {}, "default"),
        (32, {"relative": 0.98}, "default"),
        (32, {"verdict": "unconfirmed"}, "default"),
        (32, {"setting": dataclasses.replace(HERE, target="other")}, "default"),
    ],
)
def test_only_a_near_size_with_a_confirmed_gain_lends_its_schedule(db, rows, options, status):
    write(db, product(rows), record=unrolled(product()).to_json(), **options)
    found = pick(db, product())
    assert found.status == status
    assert (found.schedule != default_schedule(product(), TARGET, 1)) == (status == "borrowed")


@pytest.mark.parametrize(("loss", "status"), [(1.1, "borrowed"), (1.2, "default")])
def test_a_gain_must_outweigh_the_loss_that_the_estimate_expects(db, monkeypatch, loss, status):
    default = default_schedule(product(), TARGET, 1)
    monkeypatch.setattr(borrowing, "estimate", lambda _, own, *__: SimpleNamespace(cycles=loss ** (own != default)))
    write(db, product(32), record=unrolled(product()).to_json(), relative=0.8)
    assert pick(db, product()).status == status


def test_the_search_inherits_the_nearest_winners_first(db):
    elsewhere = dataclasses.replace(HERE, target="other")
    for rows, setting, relative in [(512, HERE, 0.5), (24, elsewhere, 0.5), (32, HERE, 0.5), (25, HERE, 1.0)]:
        write(db, product(rows), record=marked(product(rows), rows), setting=setting, relative=relative)
    with open_log(db) as log:
        [task] = recalled_tasks(log, [product()], TARGET, HERE)
    assert [schedule.grain for schedule in task.inherited] == [32, 24, 512]


def test_advice_holds_until_a_plan_or_a_record_that_it_rests_on_changes(db, tmp_path):
    def advice(log=db):
        return advisor(MODEL, db=log, target=TARGET, threads=1)({})

    write(db, product(), record=marked(product(), 71))
    identity, evidence = advice().identity(), [advice().picker([product()])[0].evidence]
    write(db, product(500), record=marked(product(500), 70))
    for log in (db, shutil.copy(db, tmp_path / "copy.db")):
        assert advice(log).identity() == identity is not None
        assert advice(log).still_holds(evidence)
    write(db, product(), record=marked(product(), 72))
    assert not advice().still_holds(evidence)
    write(db, product(), planned=marked(product(), 73))
    assert advice().identity() not in (identity, None)


def test_a_near_size_bears_only_on_a_kernel_that_may_borrow(db):
    def advice():
        return advisor(MODEL, db=db, target=TARGET, threads=1)({})

    model, where = ModelRow(MODEL.structure, "net"), {"threads": 1, "codegen": HERE.codegen}
    with open_job(Location.of(db), model, TargetRow(HERE.target, "cpu", ""), **where, budget=1, options={}) as log:
        log.add_kernels([kernel_row(product())])
        left_alone = PlannedKernel(product().key, pattern_of(product()), None, 1, 1.0, 1.0)
        log.add_plan(Plan({"x": (24, 48)}, False, {}, (left_alone,), (), ()), {})
    picks = advice().picker([product(), product(30)])
    write(db, product(32), record=marked(product(32), 70))
    assert [advice().still_holds([each.evidence]) for each in picks] == [True, False]


def test_a_damaged_default_log_stops_only_those_who_require_or_name_it(default_log):
    default_log.write_bytes(b"SQLite format 3\0" + bytes(range(256)) * 8)
    with pytest.warns(UnreadableLogWarning, match="runs untuned"):
        assert pick(None, product()).reason == "the log cannot be read"
    for db, records in [(None, "require"), (default_log, "prefer")]:
        with pytest.raises(LogError):
            pick(db, product(), records=records)


def test_another_thread_count_lends_its_schedule_and_the_unused_plan_is_logged_once(db, caplog):
    schedule = unrolled(product()).to_json()
    write(db, product(), record=schedule, planned=schedule, setting=dataclasses.replace(HERE, threads=3))
    for _ in range(2):
        found = pick(db, product())
        assert (found.status, found.reason.endswith("refitted from 3 threads")) == ("borrowed", True)
    assert caplog.text.count("tuned only for another thread count (3)") == 1


def test_a_symbolic_kernel_takes_the_record_nearest_to_its_hints(db):
    for rows, static in [(8, False), (64, True), (512, False)]:
        write(db, product(rows, static), record=marked(product(rows, static), rows))
    assert [pick(db, product(rows, static=False)).schedule.grain for rows in (2, 20, 25, 200)] == [8, 8, 64, 512]


def test_require_refuses_a_model_that_was_tuned_at_another_size(db):
    write(db, product(), planned=marked(product(), 72))
    assert pick(db, product(), records="require").status == "tuned"
    with pytest.raises(NotTunedError, match="x=24x48"):
        pick(db, product(rows=25), records="require")


def test_only_a_named_log_must_exist(db, default_log):
    with pytest.raises(LogError, match="no tuning log"):
        pick(db, product())
    assert pick(None, product()).reason == "never tuned"
    with pytest.raises(NotTunedError):
        pick(None, product(), records="require")
    with pytest.raises(InputError, match="records"):
        pick(None, product(), records="always")
    assert not db.exists()
    assert not default_log.exists()


def test_a_log_that_goes_away_fails_no_later_variant(db):
    write(db, product(), record=marked(product(), 71))
    advice = advisor(MODEL, db=db, target=TARGET, threads=1)({})
    db.unlink()
    assert advice.picker([product()])[0].status == "default"


def test_compiling_from_a_log_imports_nothing_of_the_search(db, tmp_path):
    write(db, product(), record=marked(product(), 71))
    onnx.save(two_products(), tmp_path / "net.onnx")
    script = (
        "import sys, tilewright; tilewright.compile(sys.argv[1], db=sys.argv[2], shapes={'x': (24, 48)}, threads=1);"
        "print(sorted({'alembic', 'optuna', 'sqlalchemy', 'xgboost'} & set(sys.modules)))"
    )
    done = subprocess.run([sys.executable, "-c", script, tmp_path / "net.onnx", db], capture_output=True, text=True)
    assert done.stdout.strip() == "[]", done.stderr
