"""Invalid models are refused with a message that names the cause, and unusual but valid ones are not."""

import itertools
import os
import random

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from onnx_models import build, check, floats, node_model, parse, run

from tilewright.base.errors import InputError, ModelError
from tilewright.compiler.frontend import limits
from tilewright.compiler.frontend.load import load


def refused(source, *words):
    with pytest.raises(ModelError) as caught:
        load(source)
    for word in words:
        assert word in str(caught.value)


def graph(nodes, functions="", opset=21):
    header = f'<ir_version: 10, opset_import: ["" : {opset}, "local" : 1]>'
    return onnx.parser.parse_model(f"{header} g (float[3] x) => (float[3] y) {{ {nodes} }} {functions}")


def function(signature, nodes):
    return f'<domain: "local", opset_import: ["" : 21, "local" : 1]> {signature} {{ {nodes} }}\n'


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"hello, world\n", "not an ONNX model"),
        (bytes(100), "not an ONNX model"),
        (b"PK\x03\x04" + bytes(100), "zip archive"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
)
def test_a_file_that_is_no_model_is_named(tmp_path, content, cause):
    (tmp_path / "m.onnx").write_bytes(content)
    refused(tmp_path / "m.onnx", "m.onnx", cause)
    refused(content, cause)


def test_a_path_that_is_no_file_is_named(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    refused(tmp_path / "absent.onnx", "absent.onnx", "No such file")
    refused(tmp_path, "folder")
    refused(tmp_path / "pipe", "not a regular file")
    refused("a\0b", "cannot read")
    with pytest.raises(InputError, match="not int"):
        load(3)


def test_every_truncation_is_refused():
    content = parse("g (float[3] x) => (float[2000] y) { y = Relu(w) }", w=floats(2000)).SerializeToString()
    last = len(content) - len(b"com.microsoft") - 7  # Without its last opset import, which is unused, it is valid.
    for length in [*range(200), *range(last - 100, last)]:
        refused(content[:length])


@pytest.mark.parametrize(
    ("nodes", "words"),
    [
        ("a = Add(x, b) b = Relu(a) y = Relu(b)", ["cycle"]),
        ("y = Add(x, y)", ["cycle", "'y'"]),
        ("y = Add(x, z)", ["(Add)", "'z'", "nothing defines"]),
        ("a = Relu(x)", ["output 'y'", "nothing defines"]),
        ("y = Relu(x) y = Neg(x)", ["'y'", "defined already"]),
        ("x = Relu(x) y = Neg(x)", ["'x'", "defined already"]),
        ("y = Add(x)", ["(Add)", "1 input", "at least 2"]),
        ("y = Relu(x, x)", ["(Relu)", "at most 1"]),
        ("y, z = Relu(x)", ["2 outputs"]),
        ('y = Add("", x)', ["'A' is required"]),
        ("y = Softmax<axis = 1.0>(x)", ["'axis'", "int, not float"]),
        ("y = Relu<slope = 1>(x)", ["no attribute 'slope'"]),
        ("y = Concat(x, x)", ["'axis' is required"]),
        ("y = If(x) <then_branch = a () => (t) { t = Neg(z) }, else_branch = b () => (t) { t = Neg(x) }>", ["'z'"]),
        ("y = If(x) <then_branch = a () => (t) { t = Neg(y) }, else_branch = b () => (t) { t = Neg(x) }>", ["cycle"]),
    ],
)
def test_an_invalid_graph_is_refused_by_name(nodes, words):
    refused(graph(nodes), *words)


def test_other_domains_are_checked_against_their_builders():
    x = floats(2, 2)
    refused(node_model("FusedMatMul", x, x, domain="com.microsoft", alpha="big")[0], "'alpha'", "float")
    refused(node_model("FusedMatMul", x, x, domain="com.microsoft", beta=1.0)[0], "'beta'", "not supported")
    refused(node_model("FusedMatMul", x, x, x, domain="com.microsoft")[0], "3 inputs")
    with pytest.raises(ModelError, match="must be a tensor"):
        run(*node_model("FusedMatMul", x, domain="com.microsoft"))


def test_all_that_is_unsupported_is_listed_at_once():
    nodes = """
        a = Frob(x) b = Frob(a) c = local.f(b) d = Cast<to = 8>(c) e = Cast<to = 17>(d) s = StringConcat(e, e)
        y = If(s) <then_branch = p () => (t) { t = vendor.Twiddle(x) }, else_branch = q () => (t) { t = Neg(x) }>
    """
    model = graph(nodes, function("f (a) => (b)", "b = Inner(a)"))
    refused(model, "Frob (2 nodes)", "Inner", "vendor.Twiddle", "StringConcat", "string", "float8e4m3fn")


def test_opsets_outside_the_range_are_refused_unless_nothing_has_changed():
    refused(graph("y = Add(x, x)", opset=6), "Add in opset 6")
    refused(graph("y = Gelu(x)", opset=19), "Gelu in opset 19")
    refused(graph("y = Relu(x)", opset=onnx.defs.onnx_opset_version() + 1), "opsets 7 to")
    load(graph("y = Relu(x)", opset=6))


def test_nodes_may_come_in_any_order():
    nodes = [helper.make_node("Sub", [f"v{n}", f"v{n // 2}"], [f"v{n + 1}"]) for n in range(1, 8)]
    nodes.append(helper.make_node("Neg", ["v0"], ["v1"]))
    random.Random(0).shuffle(nodes)
    feeds = {"v0": floats(3)}
    check(build(nodes, feeds, ["v8"]), feeds)


def test_any_text_is_a_name():
    names = ['a "b" \\', "%0 @main\n", "名前 ", "{x}:0/../", "\0"]
    nodes = [helper.make_node("Neg", [a], [b], name=a) for a, b in itertools.pairwise(names)]
    feeds = {names[0]: floats(3)}
    np.testing.assert_array_equal(run(build(nodes, feeds, names[-1:], symbolic=True), feeds)[0], feeds[names[0]])


def test_functions_take_attributes_defaults_and_absent_inputs():
    inner = function("leak <alpha: float = 0.5> (a) => (b)", "b = LeakyRelu<alpha: float = @alpha>(a)")
    outer = function("f <slope> (a, low) => (y)", "x = local.leak<alpha: float = @slope>(a) y = Clip(x, low)")
    nodes = "m = Constant<value_float = -0.3>() a = local.f<slope = 2.0>(x, m) b = local.f(x) y = Add(a, b)"
    x = np.array([-1, -0.1, 2], np.float32)
    expected = np.maximum(np.where(x < 0, 2 * x, x), -0.3) + np.where(x < 0, x / 2, x)
    np.testing.assert_allclose(run(graph(nodes, inner + outer), {"x": x})[0], expected, rtol=1e-6)


def test_a_function_sees_no_names_but_its_own():
    refused(graph("y = local.f(x)", function("f (a) => (b)", "b = Add(a, x)")), "'x'", "nothing defines")


def test_functions_that_recurse_or_multiply_are_refused():
    refused(graph("y = local.f(x)", function("f (a) => (b)", "b = local.f(a)")), "calls itself")
    doubling = [function(f"f{n} (a) => (c)", f"b = local.f{n + 1}(a) c = local.f{n + 1}(b)") for n in range(25)]
    refused(graph("y = local.f0(x)", "".join(doubling) + function("f25 (a) => (b)", "b = Neg(a)")), f"{limits.NODES:,}")


def test_subgraphs_nest_up_to_the_limit():
    def nested(depth):
        model = build([], {"c": np.array(True), "x": floats(3)}, ["y"])
        inner = model.graph
        for _ in range(depth):
            other = helper.make_graph([], "else", [], [helper.make_empty_tensor_value_info("x")])
            inner.node.append(helper.make_node("If", ["c"], ["y"], else_branch=other))
            inner = inner.node[0].attribute.add(name="then_branch", type=onnx.AttributeProto.GRAPH).g
            inner.output.add(name="y")
        inner.node.append(helper.make_node("Neg", ["x"], ["y"]))
        return model

    np.testing.assert_array_equal(run(nested(limits.NESTING), {"c": np.array(True), "x": floats(3)})[0], -floats(3))
    refused(nested(limits.NESTING + 1), "nest deeper")


@pytest.mark.parametrize("dims", [[2**40], [2**62, 2**62], [0, 2**62], [-1], [1] * 100])
def test_impossible_tensors_are_refused_before_they_are_allocated(dims):
    model = graph("y = Add(x, w)")
    model.graph.initializer.add(name="w", data_type=TensorProto.FLOAT, dims=dims)
    refused(model, "initializer 'w'", "negative" if dims == [-1] else "limit")


def test_structure_ignores_the_values_of_weights_and_nothing_else():
    def structure(op="Add", seed=0, size=2000, shape=(2, -1)):
        text = f"g (float[1] x) => (float[A, B] y) {{ a = {op}(x, w) y = Reshape(a, s) }}"
        return load(parse(text, w=floats(size, seed=seed), s=shape).SerializeToString()).structure

    assert structure() == structure(seed=1)
    assert len({structure(), structure(op="Mul"), structure(size=3000), structure(shape=(4, -1))}) == 4
