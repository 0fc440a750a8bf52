"""run, explain and bench on good input."""

import json
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest
from command_line import AWKWARD_NAMES, EXPECTED, X, awkwardly_named, command, lay_out
from onnx_models import assert_same, floats, parse

from tilewright.compiler.runtime.host import runnable_targets


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    lay_out(tmp_path)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_the_package_runs_as_a_module():
    line = [sys.executable, "-m", "tilewright", *"run dense.onnx --inputs in.npz --json".split()]  # noqa: SIM905
    process = subprocess.run(line, capture_output=True, check=True)
    assert json.loads(process.stdout)["outputs"] == {"y": {"type": "float32", "shape": [24, 40]}}


@pytest.mark.parametrize("line", ["", "tune", "run", "bench", "explain", "export", "serve", "db", "db best"])
def test_every_command_has_help(line):
    outcome = command(f"{line} --help")
    assert (outcome.status, outcome.err) == (0, "")
    assert "Usage" in outcome.out


def test_serve_needs_no_arguments(monkeypatch):
    ports = []
    monkeypatch.setattr("tilewright.service.server.serve", lambda settings, ready: ports.append(settings.port))
    assert (command("serve").status, ports) == (0, [8347])


@pytest.mark.parametrize("target", [target.name for target in runnable_targets()])
def test_run_writes_the_outputs(target):
    outcome = command(f"run free.onnx --inputs in.npz --output result --threads 2 --target {target}")
    assert outcome.status == 0
    assert "24x40" in outcome.out
    assert_same(np.load("result")["y"], EXPECTED)


def test_run_replaces_an_earlier_result_and_leaves_nothing_else(folder):
    np.savez("out.npz", earlier=np.zeros(3))
    before = set(folder.iterdir())
    assert command("run dense.onnx --inputs in.npz --output out.npz").status == 0
    assert list(np.load("out.npz")) == ["y"]
    assert set(folder.iterdir()) == before


def test_run_takes_arrays_in_any_order_of_bytes_and_axes():
    np.savez_compressed("odd.npz", x=np.asfortranarray(X).astype(">f4"))
    assert command("run dense.onnx --inputs odd.npz --output out.npz").status == 0
    assert_same(np.load("out.npz")["y"], EXPECTED)


def test_sequences_and_bfloat16_pass_through_files():
    graph = """g (seq(float[n]) items, bfloat16[2] half) => (seq(float[n]) same, bfloat16[2] negated) {
        same = Identity(items)  negated = Neg(half) }"""
    onnx.save(parse(graph), "mixed.onnx")
    np.savez("mixed.npz", **{"items/0": floats(2), "items/1": floats(3), "half": np.float32([1.5, -2])})
    assert command("run mixed.onnx --inputs mixed.npz --output out.npz").status == 0
    written = np.load("out.npz")
    assert list(written) == ["same/0", "same/1", "negated"]
    assert_same(list(written.values()), [floats(2), floats(3), np.float32([-1.5, 2])])


def test_a_model_without_inputs_needs_no_file():
    onnx.save(parse("g () => (int64[] y) { y = Constant <value_int = 7> () }"), "seven.onnx")
    assert command("run seven.onnx").out.split()[-4:] == ["y", "int64", "scalar", "7"]


@pytest.fixture
def awkward():
    model, name = awkwardly_named()
    onnx.save(model, "awkward.onnx")
    np.savez("awkward.npz", **{name: floats(3)})


def test_any_name_is_written_and_printed_as_text(awkward):
    outcome = command("run awkward.onnx --inputs awkward.npz --output out.npz")
    assert list(np.load("out.npz")) == AWKWARD_NAMES
    assert_same(list(np.load("out.npz").values()), [-floats(3)] * len(AWKWARD_NAMES))
    assert "[bold]x[/red] :smile:" in outcome.out
    assert r"\x1b[2J\r\nline" in outcome.out


@pytest.mark.parametrize("options", ["", "--profile", "--json", "--stage graph", "--stage dot", "--stage loops"])
def test_no_name_controls_the_terminal(awkward, options):
    outcome = command(f"explain awkward.onnx {options}")
    assert outcome.status == 0
    assert all(line.isprintable() for line in (outcome.out + outcome.err).split("\n"))


def drawn(line):
    """What Graphviz makes of a drawing: the text in each node, and the edges."""
    process = subprocess.run(["dot", "-Tjson"], input=command(line).out, capture_output=True, text=True, check=True)
    graph = json.loads(process.stdout)
    texts = {n["_gvid"]: [op["text"] for op in n["_ldraw_"] if op["op"] == "T"] for n in graph["objects"]}
    return list(texts.values()), [(texts[edge["tail"]][0], texts[edge["head"]][0]) for edge in graph["edges"]]


needs_graphviz = pytest.mark.skipif(shutil.which("dot") is None, reason="Graphviz is not installed")


@needs_graphviz
def test_the_drawing_leads_from_the_inputs_through_the_kernels_to_the_outputs():
    _, [(source, kernel), (again, result)] = drawn("explain dense.onnx --stage dot")
    assert (source, again, result) == ("x", kernel, "y")
    assert "matmul" in kernel


@needs_graphviz
def test_any_name_is_drawn_as_text(awkward):
    texts, _ = drawn("explain awkward.onnx --stage dot")
    assert all([name] in texts for name in AWKWARD_NAMES if name.isprintable())


LOOP = """g (float[24, 48] x) => (float[24, 48] y) {
    y = Loop(trips, "", x) <body = step (int64 n, bool go, float[24, 48] a) => (bool on, float[24, 48] b) {
        on = Identity(go)  b = MatMul(a, w) }> }"""


@needs_graphviz
def test_the_drawing_follows_values_through_loops_and_regions():
    graph = LOOP.replace("float[24, 48] y", "int64[2, k] z").removesuffix("}") + " z = NonZero(y) }"
    onnx.save(parse(graph, trips=np.int64(50), w=floats(48, 48) / 7), "regions.onnx")
    _, edges = drawn("explain regions.onnx --stage dot")
    reached = {"x"}
    for _ in edges:
        reached |= {head for tail, head in edges if tail in reached}
    assert "z" in reached


@pytest.mark.parametrize(
    ("stage", "sign"),
    [
        ("summary", "default: never tuned"),
        ("graph", "input 'x'"),
        ("kernels", "sum("),
        ("schedules", "registers("),
        ("loops", "for task"),
        ("llvm", "define i32"),
        ("assembly", "kernel0:"),
        ("dot", "digraph"),
    ],
)
def test_explain_prints_every_stage(stage, sign):
    outcome = command(f"explain free.onnx --shape x=24x48 --stage {stage}")
    assert (outcome.status, outcome.err) == (0, "")
    assert sign in outcome.out
    assert command(f"explain free.onnx --inputs in.npz --stage {stage} --json").json


def test_explain_selects_a_kernel_by_its_number():
    onnx.save(parse("g (float[5] x, float[7] y) => (float[5] a, float[7] b) { a = Exp(x)  b = Neg(y) }"), "two.onnx")
    kernels = command("explain two.onnx --json").json["kernels"]
    assert [kernel["number"] for kernel in kernels] == [0, 1]
    assert command("explain two.onnx --json --kernel 1").json["kernels"] == kernels[1:]
    assert command("explain two.onnx --stage llvm --kernel 1").out.count("define ") == 1


def test_the_profile_counts_every_step_of_a_loop():
    onnx.save(parse(LOOP, trips=np.int64(50), w=floats(48, 48) / 7), "loop.onnx")
    kernels = command("explain loop.onnx --profile --json").json["kernels"]
    [product] = [kernel for kernel in kernels if "matmul" in kernel["description"]]
    assert product["gflops"] * 1e9 * product["seconds"] == pytest.approx(50 * 2 * 24 * 48 * 48)
    assert sum(kernel["share"] for kernel in kernels) == pytest.approx(1)


def test_bench_compares_speed_and_outputs():
    outcome = command("bench free.onnx --shape x=24x48 --against onnxruntime --rounds 1 --seconds 0.01 --json")
    [[ours], [theirs]] = (outcome.json["engines"][name]["run_seconds"] for name in ("tilewright", "onnxruntime"))
    assert outcome.json["speed"]["median"] == theirs / ours
    assert [(each["output"], each["agrees"]) for each in outcome.json["agreement"]] == [("y", True)]
    assert "round 1 of 1" in outcome.err


def test_bench_fails_if_the_outputs_disagree():
    onnx.save(parse("g () => (float[99] y) { y = RandomNormal <shape = [99], seed = 1.0> () }"), "noise.onnx")
    outcome = command("bench noise.onnx --against onnxruntime --rounds 1 --seconds 0.01")
    assert outcome.status == 1
    assert "NO" in outcome.out
    assert "disagree" in outcome.err
