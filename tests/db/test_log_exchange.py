import json
import tracemalloc
from dataclasses import replace

import pytest
from sample_log import CRASH, FAST, HERE, KERNEL, PLAN, contents, exported, fill, job, sql

from tilewright.db import schema
from tilewright.db.check import check
from tilewright.db.entries import KINDS
from tilewright.db.errors import LogError, MissingLogError
from tilewright.db.exchange import export_log, import_log
from tilewright.db.log import open_log
from tilewright.db.prune import prune
from tilewright.db.rows import Setting

pytest_plugins = ["real_logs"]

ELSEWHERE = Setting("other-key", 1, 1)
FASTER = replace(FAST, schedule='{"tile":8}', relative=0.2)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """Three models, of which `net` and `twin` share a kernel, and `net` was tuned twice."""
    db = tmp_path_factory.mktemp("source") / "log.db"
    fill(db)
    fill(db, trial=FASTER)
    fill(db, ELSEWHERE, "twin", "graph2")
    fill(db, model="Zebra", structure="graph3", kernel="z", trial=replace(FAST, schedule="not { JSON"))
    return db


@pytest.fixture
def file(source, tmp_path):
    export_log(source, tmp_path / "log.jsonl")
    return tmp_path / "log.jsonl"


def lookups(db):
    with open_log(db) as log:
        return log.plans("graph", HERE), [record for record in log.records(["product"]) if record.key == "k"]


def record_of(db):
    [record] = lookups(db)[1]
    return record.schedule, record.verdict


def test_an_export_carries_every_column_but_those_of_the_queue():
    tables = {name: set(table.c.keys()) - {"id"} for name, table in schema.metadata.tables.items()}
    del tables["submissions"], tables["submission_events"]
    assert {kind.table: set(kind.columns) for kind in KINDS.values()} == tables


def test_an_import_gives_the_same_log_and_a_second_changes_nothing(any_log, source, file):
    counts = import_log(any_log, file)
    assert (counts["trials"], counts["records"], counts["plans"]) == (8, 3, 4)
    assert exported(any_log) == file.read_text()
    assert lookups(any_log) == lookups(source) == lookups(file)
    assert exported(any_log, best=True) == exported(source, best=True) == exported(file, best=True)
    for again in (file, source, any_log):
        assert not any(import_log(any_log, again).values())
    assert exported(any_log) == file.read_text()


def test_the_best_of_a_model_is_all_that_compile_reads_and_no_more(any_log, source, file, tmp_path):
    best = tmp_path / "best.jsonl"
    counts = export_log(source, best, best=True, model="net")
    assert (counts["trials"], counts["plans"], counts["kernels"]) == (2, 1, 1)
    assert lookups(best) == lookups(source)
    assert KERNEL.text not in best.read_text()
    import_log(any_log, best)
    import_log(any_log, file)
    assert sorted(exported(any_log).splitlines()) == sorted(file.read_text().splitlines())
    assert exported(any_log, best=True, model="net") == best.read_text()
    assert not any(import_log(any_log, best).values())
    assert export_log(any_log, best, model="Zebra")["trials"] == 2


@pytest.mark.parametrize(
    ("one", "other", "winner"),
    [
        ((FAST, "confirmed"), (FASTER, "confirmed"), 1),
        ((FAST, "confirmed"), (FASTER, "unconfirmed"), 0),
        ((FAST, "unconfirmed"), (FASTER, "rejected"), 0),
    ],
)
def test_the_more_trusted_record_prevails_and_then_the_faster(new_log, one, other, winner):
    logs = new_log(), new_log()
    for db, (trial, verdict) in zip(logs, (one, other), strict=True):
        fill(db, trial=trial, verdict=verdict)
    import_log(*logs)
    import_log(*reversed(logs))
    trial, verdict = (one, other)[winner]
    assert record_of(logs[0]) == record_of(logs[1]) == (trial.schedule, verdict)
    assert lookups(logs[0]) == lookups(logs[1])
    assert lookups(logs[1])[0][0].kernels[0].schedule == FASTER.schedule  # The newest plan, though it came first.


def test_an_old_export_undoes_nothing_and_a_later_one_completes_a_job(new_log, tmp_path):
    db, copy, early = new_log(), new_log(), tmp_path / "early.jsonl"
    with job(db) as log:
        log.add_kernels([KERNEL])
        log.add_trial("k", FASTER, is_record=True)
        export_log(db, early)
        log.add_plan(PLAN, {("k", FASTER.schedule): "confirmed"})
    for source in (early, db, early):
        import_log(copy, source)
    assert exported(copy) == exported(db)
    fill(db, trial=FAST)
    assert not any(import_log(db, copy).values())
    assert record_of(db) == (FAST.schedule, "confirmed")


def test_a_plan_from_a_clock_that_runs_ahead_does_not_outlast_the_next_job(any_log):
    fill(any_log)
    sql(any_log, "UPDATE plans SET created_at = '2999-01-01 00:00:00.000000'")
    fill(any_log, trial=FASTER)
    assert lookups(any_log)[0][0].kernels[0].schedule == FASTER.schedule


FAULTS = [
    ("trial", lambda entry: json.dumps(entry)[:-9], "no valid JSON"),
    ("trial", lambda entry: "[" * 100_000, "nests too deeply"),
    ("trial", lambda entry: "[]", "JSON object"),
    ("trial", lambda entry: '{"type": "\udcff"}', "UTF-8"),
    ("trial", {"type": ["trial"]}, "'type' must be"),
    ("trial", {"seconds": None}, "status is ok"),
    ("trial", {"relative": float("nan")}, "'relative' must be a number above 0"),
    ("trial", {"threads": 2**40}, "'threads' must be"),
    ("trial", {"samples": ["1"]}, "'samples' must be"),
    ("trial", {"created_at": "31/01/2030"}, "'created_at' must be"),
    ("trial", {"job": "lost"}, "job 'lost'"),
    ("record", {"threads": 7}, "in its setting"),
    ("plan", {"model": "net"}, "structure and name"),
    ("plan_kernel", lambda entry: '{"type": "plan_kernel"}', "has no 'launches'"),
    ("end", lambda entry: '{"type":"model","structure":"a","name":"b"}', "cut short"),
    ("tilewright-log", {"version": 99}, "newer release"),
    ("tilewright-log", lambda entry: '{"a": 1}', "starts with"),
]


def test_a_bad_line_is_reported_by_number_and_nothing_is_imported(any_log, file):
    fill(any_log, kernel="mine")
    before, lines = exported(any_log), file.read_text().splitlines()
    for kind, fault, message in FAULTS:
        number = max(n for n, line in enumerate(lines) if json.loads(line)["type"] == kind)
        entry = json.loads(lines[number])
        bad = fault(entry) if callable(fault) else json.dumps(entry | fault)
        file.write_text("\n".join([*lines[:number], bad, *lines[number + 1 :]]), errors="surrogateescape")
        with pytest.raises(LogError, match=f"log.jsonl, line {number + 1}: .*{message}"):
            import_log(any_log, file)
    assert exported(any_log) == before


def test_a_failed_import_leaves_no_log_that_would_pass_for_a_tuned_one(any_log, file):
    file.write_text(file.read_text()[:-40])
    with pytest.raises(LogError, match="line"):
        import_log(any_log, file)
    with pytest.raises(MissingLogError):
        lookups(any_log)
    with pytest.raises(LogError, match="line"):
        lookups(file)


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace('"threads":2', '"threads":2.0').encode(),
        lambda text: ("\n" + text.replace("\n", " \n\n") + text.strip()).encode(),
        lambda text: "\n".join(json.dumps(json.loads(line), sort_keys=True) for line in text.splitlines()).encode(),
    ],
)
def test_an_export_is_read_however_it_was_saved(file, save):
    text = file.read_text()
    file.write_bytes(save(text))
    assert exported(file) == text


def test_an_export_replaces_nothing_but_an_export(tmp_path, file):
    db, other, notes = tmp_path / "a.db", tmp_path / "b.db", tmp_path / "model.onnx"
    fill(db)
    fill(other)
    notes.write_text("weights")
    (tmp_path / "link").symlink_to(db)
    before = contents(tmp_path)
    for name in (db, other, notes, tmp_path / "link", f"{db}-wal", tmp_path, tmp_path / "no" / "x", "postgres://h/d"):
        with pytest.raises(LogError):
            export_log(db, name)
    with pytest.raises(LogError, match="being exported"):
        export_log(file, file, best=True)
    with pytest.raises(LogError, match="is an export"):
        fill(file)
    sql(other, "ALTER TABLE plan_kernels RENAME COLUMN launches TO lost")
    before[other.name] = other.read_bytes()
    with pytest.raises(LogError, match="cannot read"):
        export_log(other, file)
    assert contents(tmp_path) == before
    export_log(db, file)
    assert file.read_text() == exported(db)


def test_memory_does_not_grow_with_the_log(any_log, file, tmp_path):
    lines = file.read_text().splitlines()
    trial = json.loads(next(line for line in lines if '"type":"trial"' in line)) | {"message": "x" * 10_000}
    many = (json.dumps(trial | {"uid": str(number)}) for number in range(1500))
    file.write_text("\n".join([*lines[:-1], *many, lines[-1]]))
    fill(any_log)
    tracemalloc.start()
    try:
        import_log(any_log, file)
        assert export_log(any_log, tmp_path / "again.jsonl")["trials"] == 1510
        assert tracemalloc.get_traced_memory()[1] < file.stat().st_size / 2
    finally:
        tracemalloc.stop()


def test_pruning_keeps_all_that_compile_reads(any_log, source):
    import_log(any_log, source)
    whole, best = exported(any_log), exported(any_log, best=True)
    assert not any(prune(any_log, before="2001-01-01").values())
    expected = {"trials": 5, "plan_kernels": 1, "plans": 1}
    assert prune(any_log, dry_run=True) == expected
    assert exported(any_log) == whole
    assert prune(any_log) == expected
    assert (exported(any_log, best=True), lookups(any_log)) == (best, lookups(source))
    assert check(any_log) == []
    with open_log(any_log) as log:
        assert CRASH not in log.trials("k", HERE)


@pytest.mark.parametrize(
    ("damage", "problem"),
    [
        ("UPDATE plans SET shapes = '7'", "'shapes' must be"),
        ("UPDATE trials SET relative = 0 WHERE status = 'ok'", "'relative' must be"),
        ("UPDATE records SET trial_id = (SELECT min(id) FROM trials)", "its record's trial failed"),
        ("UPDATE plan_kernels SET schedule = ''", "schedule that cannot be read"),
    ],
)
def test_check_finds_damaged_rows(any_log, damage, problem):
    fill(any_log)
    assert check(any_log) == []
    sql(any_log, damage)
    [found] = check(any_log)
    assert problem in found


def test_check_finds_a_damaged_file(tmp_path):
    fill(db := tmp_path / "log.db")
    sql(db, "DELETE FROM targets")
    assert any("its target is missing" in problem for problem in check(db))
    fill(db := tmp_path / "torn.db")
    [(page,)] = sql(db, "SELECT rootpage FROM sqlite_master WHERE name = 'ix_trials_created_at'")
    with open(db, "r+b") as torn:
        torn.seek((page - 1) * 4096)
        torn.write(bytes(4096))
    assert check(db)
