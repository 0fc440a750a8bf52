"""A registered kernel is an operator like any other, and a model never runs on another definition than its own."""

import numpy as np
import onnx
import pytest
from onnx_models import floats

import tilewright
from tilewright import TilewrightError
from tilewright.compiler.frontend import custom
from tilewright.notation import compute, kernel


@pytest.fixture(autouse=True)
def nothing_registered(monkeypatch):
    monkeypatch.setattr(custom, "_REGISTERED", {})


def model_of(nodes, inputs="float[n, 6] x"):
    header = '<ir_version: 10, opset_import: ["" : 21, "my.ops" : 1]>'
    return onnx.parser.parse_model(f"{header} g ({inputs}) => (float[?, ?] y) {{ {nodes} }}")


def register_scale(factor):
    kernel(x="float32[...]")(lambda x: x * factor).register("Scale", domain="my.ops")


def test_it_fuses_with_the_nodes_on_both_sides():
    gains = floats(16)

    @kernel(x="float32[..., 16]", gains=gains, shift="float32[]")
    def gate(x, gains, shift):
        return compute(x.shape, lambda i, j: (x[i, j] * gains[j] + shift).sigmoid())

    gate.register("Gate", domain="my.ops")
    nodes = "p = MatMul(x, w)  g = my.ops.Gate<shift = 0.25>(p)  y = Sqrt(g)"
    model = tilewright.compile(model_of(nodes, "float[b, 5, 6] x, float[6, 16] w"))
    x, w = floats(3, 5, 6), floats(6, 16)
    np.testing.assert_allclose(model.run({"x": x, "w": w})["y"], (1 + np.exp(-(x @ w * gains + 0.25))) ** -0.5, 1e-5)
    assert "1 kernel call " in model.explain()


def test_a_changed_formula_is_never_served_from_the_cache(tmp_path):
    path, x, models = tmp_path / "scale.onnx", floats(4, 6), []
    onnx.save(model_of("y = my.ops.Scale(x)"), path)
    for factor in (2, 3, 2):
        register_scale(factor)
        models.append(tilewright.compile(path))
        np.testing.assert_array_equal(models[-1].run({"x": x})["y"], x * factor)
    register_scale(5)
    np.testing.assert_array_equal(models[-1].run({"x": x[:1]})["y"], x[:1] * 2)  # Only now are its nodes read.


def test_tuning_workers_see_it_and_its_plan_serves_no_other_formula():
    model, shapes = model_of("y = my.ops.Scale(x)"), {"x": (64, 6)}
    register_scale(2)
    tilewright.tune(model, shapes=shapes, threads=1, budget="10m", trials=1, strategy="random")
    compiled, x = tilewright.compile(model, shapes=shapes, threads=1, records="require"), floats(64, 6)
    np.testing.assert_array_equal(compiled.run({"x": x})["y"], x * 2)
    register_scale(3)
    with pytest.raises(TilewrightError, match="never tuned"):
        tilewright.compile(model, shapes=shapes, threads=1, records="require")


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("y = my.ops.Other(x)", "unsupported operators: my.ops.Other"),
        ("y = my.ops.Take(x)", "its kernel takes ['x', 'row']"),
        ("y, z = my.ops.Take<row = 1>(x)", "its kernel gives 1"),
        ("y = my.ops.Take<column = 1>(x)", "'column' is no input of its kernel"),
        ("y = my.ops.Take<row = 1.5>(x)", "numbers of the type int64"),
        ('y = my.ops.Take<row = "one">(x)', "numbers of the type int64"),
        ("y = my.ops.Take<row = [1, 2]>(x)", "'row' must be int64[], but has the rank 1"),
        ("y = my.ops.Take<row = 4>(x)", "an index is outside axis 0 of 'x'"),
        ("h = Cast<to = 10>(x)  y = my.ops.Take<row = 1>(h)", "not of float16"),
    ],
)
def test_a_node_that_does_not_fit_is_refused(nodes, message):
    take = kernel(x="float32[m, n]", row="int64[]")(lambda x, row: compute(x.shape[1], lambda j: x[row, j]))
    take.register("Take", domain="my.ops")
    with pytest.raises(TilewrightError) as caught:
        tilewright.compile(model_of(nodes)).run({"x": floats(4, 6)})
    assert message in str(caught.value)


@pytest.mark.parametrize(("name", "domain"), [("Relu", ""), ("Relu", "ai.onnx"), ("a.b", "my.ops"), ("Op", None)])
def test_onnxs_own_operators_and_odd_names_are_refused(name, domain):
    with pytest.raises(TilewrightError, match="is no"):
        kernel(x="float32[...]")(lambda x: x).register(name, domain=domain)
