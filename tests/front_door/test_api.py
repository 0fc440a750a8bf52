import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from command_line import EXPECTED, WEIGHTS, X, dense
from hypothesis import given
from hypothesis import strategies as st
from onnx_models import assert_same, floats

import tilewright
from tilewright.compiler.arguments import budget_seconds


def test_the_public_names():
    assert [name for name in tilewright.__all__ if getattr(tilewright, name)] == tilewright.__all__
    manual = (Path(__file__).parents[2] / "docs" / "usage.md").read_text().partition("## The public surface")[2]
    listed = set(re.findall(r"`tilewright\.(\w+)`", manual)) - {"onnx_backend", "session"}  # Those take an import.
    assert set(tilewright.__all__) == listed <= set(dir(tilewright))
    assert not hasattr(tilewright, "advisor")


def test_a_model_is_a_path_or_bytes_or_a_proto(tmp_path):
    onnx.save(dense(), tmp_path / "dense.onnx")
    for source in (tmp_path / "dense.onnx", str(tmp_path / "dense.onnx"), dense().SerializeToString(), dense()):
        assert_same(tilewright.compile(source).run({"x": X})["y"], EXPECTED)


def test_any_layout_of_an_array_works():
    unaligned = np.frombuffer(bytearray(X.nbytes + 1), np.float32, offset=1).reshape(X.shape)
    unaligned[...] = X
    read_only = np.frombuffer(X.tobytes(), np.float32).reshape(X.shape)
    model = tilewright.compile(dense())
    for x in (unaligned, read_only, np.asfortranarray(X), np.repeat(X, 2, axis=1)[:, ::2]):
        assert_same(model.run({"x": x})["y"], EXPECTED)


def test_run_writes_into_the_callers_array():
    y = np.empty_like(EXPECTED)
    assert tilewright.compile(dense()).run({"x": X}, out={"y": y})["y"] is y
    assert_same(y, EXPECTED)


def test_a_range_is_compiled_up_front_and_nothing_else_is():
    model = tilewright.compile(dense("rows"), shapes={"x": (range(2, 30), 48)}, on_miss="error")
    compiles = model.compiles
    for rows in (2, 17, 29):
        assert_same(model.run({"x": floats(rows, 48)})["y"], np.maximum(floats(rows, 48) @ WEIGHTS, 0))
    assert model.compiles == compiles
    with pytest.raises(tilewright.TilewrightError):
        model.run({"x": floats(1, 48)})


def test_explain_follows_what_is_compiled():
    model = tilewright.compile(dense("rows"), threads=1)
    assert "Nothing is compiled yet" in model.explain()
    with pytest.raises(tilewright.TilewrightError, match="run it first"):
        model.explain("llvm")
    model.run({"x": X})
    assert "x=rowsx48" in model.explain()
    assert "1 kernel: 1 default" in model.explain()
    with pytest.raises(tilewright.TilewrightError, match="assembly"):
        model.explain("asm")


SHARED_MISTAKES = [
    {"model": 7},
    {"model": b""},
    {"db": 7},
    {"db": ""},
    {"threads": 0},
    {"threads": 1.5},
    {"threads": True},
    {"threads": "2"},
    {"threads": 10**6},
    {"target": "z80"},
    {"target": ["avx2"]},
    {"shapes": (24, 48)},
    {"shapes": {"x": "24x48"}},
    {"shapes": {"x": (24, -48)}},
    {"shapes": {"x": (24.0, 48)}},
    {"shapes": {"z": (24, 48)}},
    {"inputs": [X]},
    {"inputs": {"x": "text"}},
    {"inputs": {"x": [[1], [2, 3]]}},
    {"inputs": {"x": X.astype(np.int32)}},
]


@pytest.mark.parametrize("mistake", [*SHARED_MISTAKES, {"records": "always"}, {"on_miss": "ignore"}], ids=repr)
def test_compile_refuses(mistake):
    with pytest.raises(tilewright.TilewrightError):
        tilewright.compile(**{"model": dense()} | mistake)


SEARCH_MISTAKES = [{"trials": 0}, {"trials": 1.5}, {"seed": -1}, {"strategy": "best"}, {"force": "no"}]


@pytest.mark.parametrize(
    "mistake", [*SHARED_MISTAKES, {"budget": None}, {"progress": True}, *SEARCH_MISTAKES], ids=repr
)
def test_tune_refuses_before_it_makes_a_log(mistake, default_log):
    with pytest.raises(tilewright.TilewrightError):
        tilewright.tune(**{"model": dense(), "budget": 1} | mistake)
    assert not default_log.exists()


@given(st.integers(0, 99), st.integers(0, 99), st.integers(1, 99))
def test_the_parts_of_a_budget_add_up(hours, minutes, seconds):
    text = f"{hours}h" * bool(hours) + f"{minutes}m" * bool(minutes) + f"{seconds}s"
    assert budget_seconds(text) == 3600 * hours + 60 * minutes + seconds


@pytest.mark.parametrize("budget", ["90", 90, 90.0, "1.5m", "1 min 30 Seconds", " 1m 30s ", "0.025h", np.int64(90)])
def test_a_budget_has_many_spellings(budget):
    assert budget_seconds(budget) == 90


@pytest.mark.parametrize("budget", ["", "s", "0s", "-1", "30s1m", "1h30", "2 months", "9" * 400, np.nan, np.inf, True])
def test_what_is_no_budget(budget):
    with pytest.raises(tilewright.TilewrightError, match="budget"):
        budget_seconds(budget)


def test_each_step_imports_only_what_it_needs(tmp_path):
    onnx.save(dense(), tmp_path / "dense.onnx")
    script = """if True:
        import sys
        import tilewright
        assert not {"numpy", "onnx", "llvmlite"} & set(sys.modules)
        import numpy
        model = tilewright.compile("dense.onnx")
        model.run({"x": numpy.zeros((24, 48), "float32")})
        model.explain()
        assert not {"sqlalchemy", "alembic", "optuna", "xgboost", "onnxruntime", "rich", "typer"} & set(sys.modules)
        import tilewright.cli.app
        assert not {"sqlalchemy", "alembic", "optuna", "xgboost", "onnxruntime"} & set(sys.modules)
    """
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
