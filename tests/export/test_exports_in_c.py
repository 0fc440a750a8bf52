"""Exports as C programs meet them, built with the system's compiler."""

import subprocess

import numpy as np
import onnx
import pytest
from onnx import helper
from onnx_models import floats, parse

import tilewright
from tilewright.compiler.backend import jit
from tilewright.compiler.export.cpu_check import cpu_check_ir
from tilewright.compiler.runtime.host import any_target
from tilewright.compiler.target import ARCHITECTURES, INSTRUCTION_SETS, Target

WEIGHTS = {"first": floats(8, 40, seed=1), "second": floats(8, 40, seed=2), "bare": floats(8, 40, seed=3)}
STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic"]
PRELUDE = """
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include "first/first.h"
#include "second/second.h"
#include "bare/bare.h"
#define ROWS 3000
static float x[ROWS * 8], y[ROWS * 40];
"""


def dense(weights):
    return parse("g (float[n, 8] x) => (float[n, 40] y) { p = MatMul(x, w)  y = Tanh(p) }", w=weights)


def call(command, folder):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """The models differ only in their weights, so their kernels have the same names."""
    folder = tmp_path_factory.mktemp("exports")
    for name, weights in WEIGHTS.items():
        form = {"freestanding": True} if name == "bare" else {"threads": 2}
        tilewright.export(dense(weights), folder / name, name=name, records="ignore", shared=True, **form)
    return folder


def run_c(root, body):
    (root / "main.c").write_text(f"{PRELUDE}int main(void) {{ for (int i = 0; i < ROWS * 8; i++) x[i] = 1;\n{body} }}")
    call(["cc", "main.c", *(f"{name}/{name}.o" for name in WEIGHTS), "-pthread", "-o", "main"], root)
    return call(["./main"], root)


def assert_first_values(printed, weights):
    values = np.array(printed.split("]")[-1].split(), float)
    assert values.size == 4
    np.testing.assert_allclose(values, np.tanh(weights.sum(axis=0))[:4], atol=1e-4)


@pytest.mark.parametrize(
    ("name", "code"), [("first", "first.o"), ("first", "./libfirst.so"), ("bare", "bare.o"), ("bare", "./libbare.so")]
)
def test_the_example_builds_without_warnings_and_is_right(root, name, code):
    call(["cc", "-std=c11", *STRICT, "example.c", code, "-Wl,-rpath,.", "-pthread", "-o", "example"], root / name)
    printed = call(["./example"], root / name)
    assert printed.startswith("y [1, 40] ")
    assert_first_values(printed, WEIGHTS[name])


def test_only_the_entry_points_are_public_and_freestanding_code_needs_nothing(root):
    def symbols(option, name):
        return sorted(line.split()[-1] for line in call(["nm", "-g", option, f"{name}/{name}.o"], root).splitlines())

    assert symbols("--defined-only", "first") == [
        f"first_{f}" for f in ("close", "message", "open", "plan", "run", "run_until")
    ]
    assert symbols("--defined-only", "bare") == [f"bare_{f}" for f in ("init", "message", "plan", "run_in")]
    assert symbols("--undefined-only", "bare") == []


def test_two_models_run_in_one_program_each_on_its_threads(root):
    body = "".join(
        f"""{{
        {name}_model *model;
        {name}_tensor in = {{x, sizeof x, {{ROWS, 8}}}}, out = {{y, sizeof y, {{0}}}};
        assert(!{name}_open(&model, "{name}/{name}.weights") && !{name}_run(model, &in, &out));
        assert(out.shape[0] == ROWS && out.shape[1] == 40 && !memcmp(y, y + (ROWS - 1) * 40, 160));
        printf("%g %g %g %g\\n", y[0], y[1], y[2], y[3]);
        {name}_close(model);
        }}"""
        for name in ("first", "second")
    )
    first, second, status = run_c(root, body + 'fflush(stdout); system("grep Threads /proc/$PPID/status");').split(
        "\n", 2
    )
    assert_first_values(first, WEIGHTS["first"])
    assert_first_values(second, WEIGHTS["second"])
    assert status.split() == ["Threads:", "3"]


def test_every_misuse_gets_its_status(root):
    run_c(
        root,
        """
        first_model *model = (first_model *)x;
        assert(first_open(&model, "second/second.weights") == FIRST_WRONG_WEIGHTS && !model);
        assert(first_open(&model, "first/first.h") == FIRST_WRONG_WEIGHTS);
        assert(first_open(&model, "nowhere") == FIRST_UNREADABLE_WEIGHTS);
        assert(first_open(&model, "first") == FIRST_UNREADABLE_WEIGHTS);
        assert(first_open(&model, NULL) == FIRST_BAD_ARGUMENT && first_open(NULL, "") == FIRST_BAD_ARGUMENT);
        const first_tensor in = {x, 64, {2, 8}}, room = {y, 320, {0}};
        first_tensor out = room;
        assert(first_run(model, &in, &out) == FIRST_BAD_ARGUMENT);
        first_close(NULL);
        assert(!first_open(&model, "first/first.weights"));
        assert(first_run(model, NULL, &out) == FIRST_BAD_ARGUMENT && first_run(model, &in, NULL) == FIRST_BAD_ARGUMENT);
        #define TRY(change, status) \\
            { first_tensor a = in, b = room; change; assert(first_run(model, &a, &b) == FIRST_##status && !y[0]); }
        TRY(a.shape[1] = 9, BAD_SHAPE)
        TRY(a.shape[0] = -1, BAD_SHAPE)
        TRY(a.shape[0] = INT64_MAX, BAD_SHAPE)
        TRY(a.shape[0] = INT64_MIN, BAD_SHAPE)
        TRY(a.shape[0] = 3, SMALL_BUFFER)
        TRY(b.bytes--, SMALL_BUFFER)
        TRY(a.data = NULL, BAD_ARGUMENT)
        TRY(b.data = (char *)y + 2, BAD_ARGUMENT)
        TRY(b.data = x + 15, BAD_ARGUMENT)
        TRY((a.shape[0] = 0, a.data = b.data = NULL), OK)
        TRY(b.data = x + 16, OK)
        out.bytes = 0;
        assert(!first_plan(model, &in, &out, NULL) && out.bytes == 320 && out.shape[0] == 2 && out.data == y);
        assert(strstr(first_message(FIRST_WRONG_CPU), "CPU") && !strcmp(first_message(-1), first_message(9999)));
        first_close(model);
        """,
    )


def test_freestanding_code_stays_inside_an_arena_that_starts_anywhere(root):
    printed = run_c(
        root,
        """
        static _Alignas(64) char weights[BARE_WEIGHTS_BYTES + 8], arena[1 << 20];
        assert(fread(weights, 1, sizeof weights, fopen("bare/bare.weights", "rb")) == BARE_WEIGHTS_BYTES);
        bare_model model;
        bare_tensor in = {x, sizeof x, {ROWS, 8}}, out = {y, sizeof y, {0}};
        int64_t bytes;
        assert(bare_init(&model, weights + 8, BARE_WEIGHTS_BYTES) == BARE_BAD_ARGUMENT);
        assert(bare_init(&model, weights, BARE_WEIGHTS_BYTES - 1) == BARE_DAMAGED_WEIGHTS);
        assert(bare_plan(&model, &in, &out, &bytes) == BARE_BAD_ARGUMENT);
        assert(!bare_init(&model, weights, sizeof weights) && !bare_plan(&model, &in, &out, &bytes));
        assert(bytes < (int64_t)sizeof arena);
        assert(bare_run_in(&model, &in, &out, arena, bytes - 1) == BARE_NO_MEMORY);
        assert(bare_run_in(&model, &in, &out, NULL, bytes) == BARE_BAD_ARGUMENT);
        memset(arena, 0x55, sizeof arena);
        assert(!bare_run_in(&model, &in, &out, arena + 1, bytes));
        for (size_t i = 0; i < sizeof arena; i++) assert(arena[i] == 0x55 || (i >= 1 && (int64_t)i <= bytes));
        printf("%g %g %g %g", y[0], y[1], y[2], y[3]);
        """,
    )
    assert_first_values(printed, WEIGHTS["bare"])


def test_names_stay_text_in_the_header_and_the_example(tmp_path):
    names = ["*/ #error /*", 'a"\\\n%s%n$name', "??/", "é 語\x1b[2J"]
    model = parse("g (float[3] x) => (float[3] y) { y = Neg(x) }")
    ports = [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [3]) for name in ("".join(names), *names)]
    nodes = [helper.make_node("Neg", [ports[0].name], [name]) for name in names]
    model.graph.CopyFrom(helper.make_graph(nodes, "3 */ ways", ports[:1], ports[1:]))
    assert tilewright.export(model, tmp_path).name == "model_3_ways"
    call(["cc", "-std=c11", *STRICT, "example.c", "model_3_ways.o", "-pthread", "-o", "example"], tmp_path)
    labels = ["*/ #error /*", 'a"\\\\n%s%n$name', "??/", "é 語\\x1b[2J"]
    assert call(["./example"], tmp_path).splitlines() == [f"{label} [3] -1 -1 -1" for label in labels]


@pytest.mark.parametrize("name", INSTRUCTION_SETS)
def test_every_feature_of_every_instruction_set_has_its_check(name):
    known, plain = INSTRUCTION_SETS[name], any_target(name)
    target = Target(known.architecture, known.required | known.optional, "generic", plain.l1_bytes, plain.l2_bytes)
    for freestanding in {True, not ARCHITECTURES[known.architecture].has_system}:
        assert jit.compile_object(cpu_check_ir(target, freestanding), target)
