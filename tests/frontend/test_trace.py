"""Tracing: who is blamed for a fault, where regions are cut, and that the work is linear in the graph."""

import gc
import sys

import numpy as np
import pytest
from onnx import helper
from onnx_models import assert_same, build, check, floats, integers, node_model, onnx_runtime, parse, run

import tilewright
from tilewright.base.errors import InputError, ModelError, TilewrightError
from tilewright.compiler.frontend import registry
from tilewright.compiler.frontend.load import load
from tilewright.compiler.frontend.trace import TensorType, trace
from tilewright.compiler.ir import guards
from tilewright.compiler.ir.dim import value_of
from tilewright.compiler.ir.expr import Call
from tilewright.compiler.ir.term import walk


def regions(proto):
    """With every free size 5, and every value that is read 3."""
    model = load(proto)
    with guards.recording():
        inputs = {
            port.name: TensorType(
                port.dtype, tuple(guards.free_size(n, 5) if isinstance(n, str) else n for n in port.shape)
            )
            for port in model.inputs
        }
        return trace(model, inputs, lambda region: np.full([value_of(n) for n in region.read.shape], 3)).regions


def count(op, region):
    return sum(call.op == op for tensor in region.graph.tensors for call in walk(tensor.primitive, Call))


def test_the_model_is_blamed_for_static_shapes_and_the_inputs_for_free_ones():
    for symbolic, error in ((False, ModelError), (True, InputError)):
        with pytest.raises(error, match=r"(?s)node 'tested' \(Add\).*broadcast.*float32\[3\], float32\[4\]"):
            run(*node_model("Add", floats(3), floats(4), symbolic=symbolic))


@pytest.mark.parametrize(
    ("op", "operands", "cause"),
    [
        ("Add", [floats(3), integers(0, 9, 3)], "one type"),
        ("Sqrt", [integers(0, 9, 3)], r"cannot be a tensor\(int64\)"),
        ("SequenceLength", [floats(3)], r"cannot be a tensor\(float\)"),
    ],
)
def test_types_are_checked_against_the_schema(op, operands, cause):
    with pytest.raises(ModelError, match=f"'tested'.*{cause}"):
        run(*node_model(op, *operands, symbolic=True))


def test_an_output_must_have_its_declared_type():
    with pytest.raises(ModelError, match=r"'y'.*int32.*float32"):
        regions(parse("g (float[3] x) => (int32[3] y) { y = Relu(x) }"))


def test_a_computed_tensor_is_held_to_the_size_limit():
    with pytest.raises(ModelError, match=r"ConstantOfShape.*limit"):
        regions(parse("g () => (float[A, B] y) { y = ConstantOfShape(s) }", s=[2**30, 2**30]))


def test_a_fault_at_run_time_names_its_own_node():
    text = "g (float[4] x, int64[2] i, int64[2] j) => (float[2] y) { a = Gather(x, i) b = Gather(x, j) y = Add(a, b) }"
    model, good, bad = tilewright.compile(parse(text)), np.array([0, 3]), np.array([0, 4])
    for name, i, j in (("a", bad, good), ("b", good, bad)):
        with pytest.raises(TilewrightError, match=rf"node '{name}' \(Gather\)"):
            model.run({"x": floats(4), "i": i, "j": j})


@pytest.mark.parametrize(("op", "attributes"), [("HardSwish", {}), ("Softmax", {"axis": 0}), ("Selu", {"alpha": 2.0})])
def test_an_operator_without_a_builder_is_expanded_from_its_definition(monkeypatch, op, attributes):
    monkeypatch.delitem(registry.OPERATORS, ("", op))
    check(*node_model(op, floats(3, 5), symbolic=True, **attributes))


def test_shape_arithmetic_needs_no_region():
    text = """g (float[N, M] x) => (float[A, B] y) {
        s = Shape(x) n = ReduceProd(s) h = Div(n, two)
        e = Slice(s, zero, one) t = Concat<axis = 0>(h, e) y = Expand(c, t)
    }"""
    model = parse(text, zero=[0], one=[1], two=[2], c=np.float32(1))
    assert len(regions(model)) == 1
    check(model, {"x": floats(5, 3)}, {"x": floats(2, 8)})


SPLIT = """g (float[6, 6] x, int64[1] n) => (float[6, A] y, float[6, 6] z, float[B] u) {
    e = Exp(x) t = Transpose(e) s = Sin(x)
    m = ArgMax<axis = 1, keepdims = 0>(t) k = ReduceMax(m)
    a = Slice(t, zero, k, one) b = Slice(s, zero, k, one) y = Add(a, b)
    z = Mul(t, w) u = ConstantOfShape(n)
}"""


def test_each_value_is_computed_once_and_only_what_is_needed_later_is_handed_on():
    first, second, last = regions(parse(SPLIT, zero=[0], one=[1], w=floats(6, 6)))
    assert [(count("exp", r), count("sin", r)) for r in (first, second, last)] == [(1, 0), (0, 0), (0, 1)]
    assert [first.graph.origins[tensor][-1] for tensor in last.needs if tensor in first.gives] == ["e"]
    assert not any(tensor.is_constant for region in (first, second, last) for tensor in region.needs)


def test_a_size_that_is_read_costs_no_compile_per_value():
    model = parse(SPLIT, zero=[0], one=[1], w=floats(6, 6))
    feeds = [{"x": np.eye(6, k=-k, dtype=np.float32) * (np.arange(6) == 0), "n": np.array([2 + k])} for k in (2, 3, 4)]
    compiled = tilewright.compile(model, inputs=feeds[0], on_miss="error")
    for each in feeds:
        assert_same(list(compiled.run(each).values()), onnx_runtime(model, each))


def test_an_output_may_be_an_input_a_constant_or_another_output():
    model = parse(
        "g (float[3] x) => (float[3] x, float[3] w, float[3] a, float[3] b) { a = Neg(x) b = Neg(x) }",
        w=floats(3, seed=1),
    )
    x = floats(3)
    outputs = run(model, {"x": x})
    assert_same(outputs, [x, floats(3, seed=1), -x, -x])
    assert not np.shares_memory(outputs[0], x)
    assert not np.shares_memory(outputs[2], outputs[3])


def chain(length, on_data, read_every):
    nodes = [helper.make_node("Shape", ["x"], ["s"]), helper.make_node("Cast", ["s"], ["v0"], to=1)]
    for n in range(length):
        op, others = ("Add", ["x"]) if on_data and n % 2 else ("Sin", [])
        nodes.append(helper.make_node(op, [f"v{n}", *others], [f"v{n + 1}"]))
        if n % read_every == read_every - 1:
            nodes.append(helper.make_node("NonZero", [f"v{n + 1}"], [f"w{n}"]))
    return build(nodes, {"x": floats(4)}, [f"v{length}"], symbolic=True)


def calls_to_trace(model):
    calls = 0

    def tally(*_):
        nonlocal calls
        calls += 1

    regions(model)  # Fills the caches, which other tests may or may not have done.
    gc.collect()
    gc.disable()  # A collection would run the finalizers of whatever came before, and those would be counted.
    sys.setprofile(tally)
    try:
        regions(model)
    finally:
        sys.setprofile(None)
        gc.enable()
    return calls


def test_work_grows_linearly_with_nodes_and_reads():
    assert calls_to_trace(chain(200, True, 10)) < 4.2 * calls_to_trace(chain(50, True, 10))


@pytest.mark.parametrize("on_data", [True, False])
def test_a_deep_graph_hits_no_recursion_limit(on_data):
    assert len(regions(chain(2000, on_data, 1000))) == 3
