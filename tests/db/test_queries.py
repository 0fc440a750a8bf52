"""`TuningLog`, on SQLite and on PostgreSQL."""

import re
from dataclasses import asdict, fields
from datetime import UTC, date, datetime
from pathlib import Path
from typing import get_args

import pytest
from queried_log import (
    ARM,
    AWKWARD,
    CONV,
    DESCRIPTIONS,
    MATMUL,
    TRIALS,
    VISION,
    WIDE,
    X86,
    loops,
    schedule,
    write_sample,
)
from real_logs import PASSWORD
from sample_log import fill

from tilewright import TilewrightError, TuningLog
from tilewright.db.answers import KindStats
from tilewright.db.rows import Status
from tilewright.db.views import VIEWS

pytest_plugins = ["real_logs"]


@pytest.fixture(scope="module")
def log(new_log):
    return TuningLog(write_sample(new_log()))


def contents(log):
    counts = [f"(SELECT count(*) FROM {view})" for view in VIEWS]
    return list(log.sql(f"SELECT {', '.join(counts)}, max(message) FROM v_trials"))


def test_best_gives_each_settings_winner_slowest_first(log):
    conv, matmul = log.best(target="sse", threads=1)
    assert (conv.kernel, conv.kind, conv.description, conv.target) == (CONV, "conv", DESCRIPTIONS[CONV], X86.key)
    assert (conv.default_seconds, conv.seconds, conv.speedup) == pytest.approx((8e-3, 2e-3, 4))
    assert (conv.trials, conv.verdict, conv.schedule) == (5, "confirmed", schedule(0.25))
    assert conv.created_at == datetime(2025, 3, 2, 12, tzinfo=UTC)
    assert (matmul.kernel, matmul.speedup) == (MATMUL, 1)
    assert [best.kernel for best in log.best(threads=2)] == [WIDE, MATMUL]
    assert [best.kernel for best in log.best(status="unconfirmed", limit=1)] == [WIDE]
    assert log.best(since="2025-03-02", until="2025-03-02") == log.best(job=2) == [conv]


@pytest.mark.parametrize(
    ("filters", "count"),
    [
        ({}, TRIALS),
        ({"model": "vision"}, 11),
        ({"model": "1234aa"}, 11),
        ({"model": AWKWARD}, 8),
        ({"kernel": "ef01"}, 3),
        ({"kernel": "matmul +bias"}, 5),
        ({"kind": "Conv"}, 6),
        ({"kind": "con"}, 0),
        ({"kind": "%"}, 0),
        ({"shape": "64->64"}, 11),
        ({"shape": "56x56 3x3"}, 6),
        ({"shape": "5_x56"}, 0),
        ({"shape": "%"}, 0),
        ({"shape": "' OR ''='"}, 0),
        ({"target": "neon"}, 2),
        ({"target": X86.key[:8]}, 12),
        ({"target": "%-%"}, 0),
        ({"target": "native"}, 0),
        ({"threads": 2}, 4),
        ({"job": 1}, 6),
        ({"status": "crashed"}, 1),
        ({"since": "2025-03-03"}, 6),
        ({"until": date(2025, 3, 2)}, 8),
        ({"until": "2025-03-02T11:59"}, 6),
        ({"since": "2025-03-02T13:30+02:00"}, 8),
        ({"since": "7d"}, 0),
        ({"until": "today"}, TRIALS),
        ({"model": "vision", "kind": "matmul", "status": "ok", "threads": 1}, 3),
    ],
    ids=ascii,
)
def test_filters_choose_the_same_trials_for_listing_and_for_counting(log, filters, count):
    assert len(list(log.trials(**filters))) == count
    assert sum(row.trials for row in log.stats(**filters)) == count


def test_trials_come_newest_first(log):
    failure, success = log.trials(limit=2)
    assert (failure.id, failure.status, failure.seconds, failure.message) == (TRIALS, "error", None, AWKWARD)
    assert (success.job, success.kernel, success.relative, success.predicted) == (4, WIDE, 0.5, 0.9)


def test_stats_count_every_status():
    assert set(get_args(Status)) <= {field.name for field in fields(KindStats)}


def test_jobs_targets_and_stats_add_up(log):
    jobs = log.jobs()
    assert [(job.id, job.status, job.trials, job.failures) for job in jobs] == [
        (4, "interrupted", 4, 1),
        (3, "finished", 2, 0),
        (2, "finished", 2, 0),
        (1, "finished", 6, 2),
    ]
    assert [job.speedup for job in jobs] == pytest.approx([None, 1, 20 / 8, 20 / 12])
    assert [job.id for job in log.jobs(kind="conv", target="sse")] == [2, 1]
    assert [job.model for job in log.jobs(status="interrupted")] == [AWKWARD]
    assert [(t.target, t.jobs, t.models, t.records) for t in log.targets()] == [(X86.key, 3, 2, 4), (ARM.key, 1, 1, 2)]
    assert [target.name for target in log.targets(model=AWKWARD)] == ["sse"]
    matmul, conv = log.stats()
    assert (matmul.kind, matmul.kernels, matmul.ok, matmul.wrong, matmul.error, matmul.records) == (
        "matmul",
        2,
        6,
        1,
        1,
        4,
    )
    assert (conv.crashed, conv.speedup, conv.best_speedup) == pytest.approx((1, 2, 4))


def test_plans_are_the_newest_of_each_setting(log):
    arm, x86 = log.plans()
    assert (arm.job, x86.job, x86.model, x86.structure, x86.shapes) == (3, 2, "vision", VISION.structure, "x=1x3")
    assert (x86.before_seconds, x86.after_seconds, x86.speedup) == pytest.approx((20e-3, 8e-3, 2.5))
    assert [(k.kernel, k.launches, k.before_seconds, k.flops) for k in x86.kernels] == [
        (CONV, 2, 16e-3, 1e6),
        (MATMUL, 2, 4e-3, 1e6),
    ]
    assert [plan.job for plan in log.plans(until="2025-03-01")] == [1]


@pytest.mark.parametrize("name", [CONV, "ABCD01", DESCRIPTIONS[CONV], "conv 56x56"])
def test_show_finds_a_kernel_by_digest_or_description(log, name):
    details = log.show(name, target="sse")
    assert (details.kernel, details.computation, details.models) == (CONV, "kernel(abcd01)", ("vision",))
    assert [(record.schedule, record.loops) for record in details.records] == [(schedule(0.25), loops(0.25))]
    assert [trial.relative for trial in details.history] == [1, None, 0.5, 0.75, 0.25]


def test_a_model_tells_like_kernels_apart(log):
    assert log.show("matmul", model="vision").kernel == MATMUL


def test_diff_of_two_jobs(log):
    whole, conv, matmul = log.diff(1, 2)
    assert (whole.kernel, whole.description, whole.speedup) == (None, "vision x=1x3", pytest.approx(1.5))
    assert (conv.left_seconds, conv.right_seconds, conv.speedup) == pytest.approx((4e-3, 2e-3, 2))
    assert (conv.left_schedule, conv.right_schedule, matmul.speedup) == (schedule(0.5), schedule(0.25), 1)
    assert {row.kernel: row.right_seconds for row in log.diff(1, 4, kind="matmul")} == {
        None: None,
        MATMUL: 1e-3,
        WIDE: 5e-3,
    }


def test_diff_of_two_targets_matches_thread_counts(log):
    rows = {(row.kernel, row.threads): row.speedup for row in log.diff("sse", ARM.key)}
    expected = {(None, 1): 8 / 14, (CONV, 1): 1 / 3, (MATMUL, 1): 2, (WIDE, 2): None, (MATMUL, 2): None}
    assert rows == pytest.approx(expected)


@pytest.mark.parametrize(
    ("ask", "words"),
    [
        (lambda log: log.best(model="visoin"), "no model 'visoin'\n  try: vision"),
        (lambda log: log.trials(model="%"), "no model '%'"),
        (lambda log: log.jobs(model="1234"), "fits 2 models"),
        (lambda log: log.show("abcd"), f"abcd010000 ({DESCRIPTIONS[CONV]})"),
        (lambda log: log.show("matmul"), "fits 2 kernels"),
        (lambda log: log.show("abc_"), "no kernel"),
        (lambda log: log.show("a\0"), "as text"),
        (lambda log: log.best(shape=(1, 128)), "as text"),
        (lambda log: log.trials(since="2025-02-30"), "is no date"),
        (lambda log: log.trials(until="99999999999d"), "is no date"),
        (lambda log: log.trials(status="finished"), "one of: ok"),
        (lambda log: log.trials(job=9), "no job 9"),
        (lambda log: log.best(threads=2**70), "whole number"),
        (lambda log: log.best(limit=-1), "whole number"),
        (lambda log: log.best(modle="vision"), "no filter named 'modle'"),
        (lambda log: log.diff(1, "sse"), "a job with a target"),
        (lambda log: log.diff("sse", "avx2"), "no target 'avx2'"),
        (lambda log: log.sql("SELECT nope FROM v_best"), "nope"),
    ],
)
def test_a_bad_question_is_answered_with_its_fault(log, ask, words):
    with pytest.raises(TilewrightError) as error:
        ask(log)
    assert words in str(error.value)
    assert PASSWORD not in f"{error.value} {log!r}"


def test_a_name_of_two_models_is_refused_and_the_older_one_is_stale(any_log, monkeypatch):
    for structure in ("aaaa01", "bbbb02"):
        fill(any_log, model="model", structure=structure)
    log = TuningLog(any_log)
    with pytest.raises(TilewrightError, match=r"(?s)fits 2 models.*aaaa01.*bbbb02"):
        log.best(model="model")
    monkeypatch.setattr("tilewright.compiler.target.CODEGEN_VERSION", 1)
    assert [(row.structure, bool(row.stale)) for row in log.tunings()] == [("bbbb02", False), ("aaaa01", True)]


def test_tunings_say_where_each_model_is_tuned_and_what_is_stale(log, monkeypatch):
    monkeypatch.setattr("tilewright.compiler.target.CODEGEN_VERSION", 2)
    older = "tuned with an older code generator"
    assert [(row.model, row.target, row.threads, row.shapes, row.gain, row.stale) for row in log.tunings()] == [
        (AWKWARD, X86.key, 2, "", "stopped", ""),
        ("vision", ARM.key, 1, "x=1x3", "no gain", older),
        ("vision", X86.key, 1, "x=1x3", "2.50x", older),
    ]


def test_sql_reads_the_views(log):
    result = log.sql(
        "WITH k AS (SELECT * FROM v_best WHERE kind LIKE 'c%') SELECT ':a?' AS t, max(speedup) AS top FROM k;"
    )
    assert (result.columns, list(result)) == (("t", "top"), [(":a?", 4)])
    assert log.sql("SELECT * FROM v_jobs").columns == tuple(asdict(log.jobs()[0]))


def test_the_manual_lists_every_column_of_every_view(log):
    manual = (Path(__file__).parents[2] / "docs/queries.md").read_text()
    listed = {name: re.findall(r"`(\w+)`", cell) for name, cell in re.findall(r"\| `(v_\w+)` \|.*\|(.*)\|", manual)}
    assert listed == {view: list(log.sql(f"SELECT * FROM {view}").columns) for view in VIEWS}


@pytest.mark.parametrize(
    "query",
    [
        "DELETE FROM records",
        "UPDATE trials SET message = '' RETURNING id",
        "DROP VIEW v_best",
        "CREATE TEMP TABLE copied AS SELECT * FROM trials",
        "SELECT * INTO copied FROM trials",
        "SELECT 1; DELETE FROM records",
        "SELECT 1; COMMIT; DELETE FROM records",
        "WITH gone AS (DELETE FROM records RETURNING *) SELECT * FROM gone",
        "WITH one AS (SELECT 1) DELETE FROM records",
        "SELECT setval('trials_id_seq', 1)",
        "UPDATE sqlite_master SET sql = ''",
        "PRAGMA query_only = OFF",
        "PRAGMA journal_mode = DELETE",
        "SET TRANSACTION READ WRITE",
        "COMMIT",
        "VACUUM INTO '{file}'",
        "ATTACH '{file}' AS other",
        "COPY trials TO '{file}'",
        "SELECT lo_export(lo_from_bytea(0, 'x'), '{file}')",
        "-- nothing",
    ],
)
def test_sql_changes_nothing(log, query, tmp_path):
    before = contents(log)
    with pytest.raises(TilewrightError, match="refused") as error:
        list(log.sql(query.format(file=tmp_path / "written")))
    assert "server file" not in str(error.value)  # The refusal must not depend on a folder's permissions.
    assert contents(log) == before
    assert not list(tmp_path.iterdir())


def test_a_question_creates_no_log(any_log):
    with pytest.raises(TilewrightError, match=r"no tuning log|is empty"):
        TuningLog(any_log).best()
    assert not Path(any_log).exists()
