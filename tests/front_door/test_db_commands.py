"""`tilewright db`: what its questions print."""

import csv
import io
import re
import sqlite3
import subprocess
import sys
from contextlib import closing

import onnx
import pytest
from command_line import command, dense
from onnx_models import parse
from queried_log import AWKWARD, CONV, DESCRIPTIONS, TRIALS, write_sample
from real_logs import PASSWORD

import tilewright
from tilewright.base.text import printable
from tilewright.cli import listing
from tilewright.db.views import VIEWS

pytest_plugins = ["real_logs"]

QUESTIONS = ["models", "best", "trials", "jobs", "targets", "stats", "diff 1 4", "diff sse neon"]


@pytest.fixture(scope="module")
def db(new_log):
    return write_sample(new_log())


def ask(db, line, *more):
    outcome = command(["db", *line.split(), *more, "--db", db])
    assert PASSWORD not in outcome.out + outcome.err
    assert all(line.isprintable() for line in (outcome.out + outcome.err).split("\n"))
    return outcome


def read_csv(outcome):
    return list(csv.DictReader(io.StringIO(outcome.out)))


@pytest.mark.parametrize("question", QUESTIONS)
def test_the_three_formats_hold_the_same_rows(db, question):
    objects, lines, table = ask(db, question, "--json").json, read_csv(ask(db, question, "--csv")), ask(db, question)
    assert objects
    assert [list(line) for line in lines] == [list(row) for row in objects]
    for row in objects:
        assert row.get("target", "") in table.out
        assert row.get("kind", "") in table.out
    assert (table.status, table.err) == (0, "")


def test_tables_are_for_people(db):
    words = f"abcd010000 {DESCRIPTIONS[CONV]} 5 8.00 ms 2.00 ms 4.00x confirmed tiles(i0=25) serial"
    assert words in " ".join(ask(db, "best vision --kind conv").out.split())
    assert "sse (Acme, L1 1 KiB, L2 4 KiB)" in ask(db, "targets").out
    shown = ask(db, "show abcd01").out
    for part in ("kernel(abcd01)", "8.00 ms -> 2.00 ms, 4.00x", "crashed", "tiles(i0=75)"):
        assert part in shown
    assert "  for i0 in tiles of 0.25:\n    acc0 = x[i0 + 0]\n    ... and 11 more\n" in shown
    assert ask(db, "show abcd01 --json").json["history"][0]["created_at"] == "2025-03-01T12:00:00+00:00"


def test_names_stay_text(db):
    assert printable(AWKWARD) in ask(db, "jobs").out
    assert printable(AWKWARD) in ask(db, "show ef01").out
    assert ask(db, "jobs --json --model", AWKWARD).json[0]["model"] == AWKWARD
    assert read_csv(ask(db, "jobs --csv"))[0]["model"] == f"'{printable(AWKWARD)}"
    query = """SELECT '@a' AS "=1", ' +b' AS "[/b]", -1 AS n, 2 AS n"""
    assert ask(db, "sql --csv", query).out == "'=1,[/b],n,n\n'@a,' +b,-1,2\n"
    assert ask(db, "sql", query).out.split()[:2] == ["=1", "[/b]"]
    assert list(ask(db, "sql --json", query).json[0].values()) == ["@a", " +b", -1, 2]


def test_rows_are_never_left_out_in_silence(db, monkeypatch):
    monkeypatch.setattr(listing, "DEFAULT_LIMIT", 3)
    for line in ("trials", "trials --json", "best", "best --csv --limit 3", "show abcd01"):
        assert "--all" in ask(db, line).err
    for line, count in [("trials --all", TRIALS), (f"trials --limit {TRIALS}", TRIALS), ("best", 6)]:
        outcome = ask(db, line, "--json")
        assert (len(outcome.json), outcome.err) == (count, "")


def test_an_empty_result_says_so(db):
    assert ask(db, "best --kind pool").out == "No records found.\n"
    assert ask(db, "trials --threads 7 --json").json == []
    empty = ask(db, "sql --csv", "SELECT kind FROM v_best WHERE threads = 7")
    assert (empty.out, empty.err) == ("kind\n", "No rows found.\n")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("trials --csv --since soon", "'soon' is no date"),
        ("best --json nobody", "no model 'nobody'"),
        ("show abcd", "fits 2 kernels"),
        ("best --json --csv", "cannot be combined"),
        ("diff 1 99", "no job 99"),
        ("sql --csv VACUUM", "refused"),
    ],
)
def test_bad_input_prints_only_an_error(db, line, words):
    outcome = ask(db, line)
    assert (outcome.status, outcome.out) == (2, "")
    assert words in outcome.err


def test_damaged_rows_print_or_are_named(tmp_path):
    db = write_sample(str(tmp_path / "log.db"))
    with closing(sqlite3.connect(db, isolation_level=None)) as connection:
        assert connection.execute("SELECT count(*) FROM v_trials").fetchone() == (TRIALS,)
        connection.execute("UPDATE trials SET schedule = '{', seconds = 'slow', relative = 0 WHERE status = 'ok'")
        connection.execute("UPDATE targets SET description = '[]'")
        assert [ask(db, question).status for question in [*QUESTIONS, "show ef01"]] == [0] * 9
        connection.execute("UPDATE trials SET created_at = 'noon'")
    assert "damaged row" in ask(db, "trials").err


def test_the_help_of_sql_names_every_view():
    assert set(re.findall(r"v_\w+", command("db sql --help").out)) == set(VIEWS)


def test_a_closed_pipe_ends_an_endless_query_quietly_and_the_compiler_is_never_loaded(db):
    query = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT i FROM n"
    line = [sys.executable, "-X", "importtime", "-m", "tilewright", "db", "sql", query, "--csv", "--db", db]
    script = '"$@" | head -n 2'
    process = subprocess.run(["sh", "-c", script, "sh", *line], capture_output=True, text=True, timeout=120)
    assert process.stdout == "i\n1\n"
    assert all(line.startswith("import time:") for line in process.stderr.splitlines()), process.stderr[-2000:]
    imported = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert "sqlalchemy" in imported
    assert not imported & {"numpy", "onnx", "llvmlite", "alembic"}


@pytest.fixture(scope="session")
def tuned_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tuned")
    onnx.save(dense(), folder / "dense.onnx")
    onnx.save(parse("g (float[n] x) => (float[n] y) { y = Exp(x) }"), folder / "other.onnx")
    tilewright.tune(folder / "dense.onnx", db=folder / "log.db", threads=1, trials=2, budget="1m", strategy="random")
    return folder


def test_coverage_of_a_tuned_model_and_why_it_is_missing_elsewhere(any_log, tuned_folder, tmp_path):
    tuned, other = str(tuned_folder / "dense.onnx"), str(tuned_folder / "other.onnx")
    tilewright.TuningLog(any_log).import_(tuned_folder / "log.db")

    covered = ask(any_log, "coverage --threads 1 --json", tuned).json
    assert (covered["tuned"], covered["missing"]) == (1, {})
    assert "100.0%  never tuned" in ask(any_log, "coverage --threads 1 --shape x=64", other).out
    elsewhere = tilewright.TuningLog(any_log).coverage(tuned, threads=2)
    assert elsewhere.tuned == 0
    assert "thread" in elsewhere.kernels[0].reason

    [best] = ask(any_log, "best --target native --json", tuned).json
    assert (best["kernel"], best["description"]) == (covered["kernels"][0]["kernel"], "matmul 24 48->40 +relu")
    assert "for " in ask(any_log, "show matmul --json").json["records"][0]["loops"]
    assert "this CPU" in ask(any_log, "targets").out
    assert f"structure of {other}" in ask(any_log, "best", other).err
    assert ask(any_log, "report -o", str(tmp_path / "page.html")).status == 0
    assert "dense" in (tmp_path / "page.html").read_text()
