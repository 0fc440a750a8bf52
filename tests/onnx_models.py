"""Small ONNX models for tests: build one, run it on Tilewright and on an oracle, and compare.

check_node("Gather", floats(5, 3), fixed([4, -1]), axis=0)
check(parse("g (float[N] x) => (float[N] y) { y = Relu(x) }"), {"x": floats(7)})
"""

import os
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import tilewright

OPSET = 21
IR_VERSION = 10
ML = "ai.onnx.ml"


@dataclass(frozen=True)
class Fixed:
    array: np.ndarray


def fixed(values, dtype=None):
    """Marks an operand as an initializer. All others are fed at run time."""
    return Fixed(np.asarray(values, dtype))


def floats(*shape, dtype=np.float32, seed=0):
    return np.asarray(np.random.default_rng([seed, *shape]).standard_normal(shape)).astype(dtype)


def integers(low, high, *shape, dtype=np.int64, seed=0):
    """From `low` up to, and without, `high`."""
    return np.asarray(np.random.default_rng([seed, *shape]).integers(low, high, shape)).astype(dtype)


def parse(graph, opset=OPSET, **constants):
    """A model from a graph in ONNX's text syntax. Keywords become initializers."""
    header = f'<ir_version: {IR_VERSION}, opset_import: ["" : {opset}, "com.microsoft" : 1]>'
    model = onnx.parser.parse_model(f"{header}\n{graph}")
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(a), name) for name, a in constants.items())
    return model


def build(nodes, feeds, outputs, constants=None, opset=OPSET, symbolic=False):
    """A model from nodes, whose inputs are typed after `feeds`. With `symbolic`, each of their sizes is free."""

    def port(name, array):
        shape = [f"{name}_{n}" for n in range(array.ndim)] if symbolic else array.shape
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), shape)

    graph = helper.make_graph(
        nodes,
        "test",
        [port(name, array) for name, array in feeds.items()],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        [numpy_helper.from_array(np.asarray(array), name) for name, array in (constants or {}).items()],
    )
    imports = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    if any(node.domain == ML for node in nodes):
        imports.append(helper.make_opsetid(ML, 5 if any(node.op_type == "TreeEnsemble" for node in nodes) else 4))
    return helper.make_model(graph, opset_imports=imports, ir_version=IR_VERSION)


def node_model(op, *operands, outputs=1, opset=OPSET, domain="", symbolic=False, **attributes):
    """A model of one node, and its feeds. An operand is an array, `fixed(...)`, or None if it is left out."""
    names = ["" if operand is None else f"x{n}" for n, operand in enumerate(operands)]
    given = {name: operand for name, operand in zip(names, operands, strict=True) if name}
    constants = {name: operand.array for name, operand in given.items() if isinstance(operand, Fixed)}
    feeds = {name: np.asarray(operand) for name, operand in given.items() if name not in constants}
    results = [f"y{n}" for n in range(outputs)]
    node = helper.make_node(op, names, results, name="tested", domain=domain, **attributes)
    return build([node], feeds, results, constants, opset, symbolic), feeds


def run(model, feeds):
    return list(tilewright.compile(model).run(feeds).values())


def run_node(op, *operands, **options):
    return run(*node_model(op, *operands, **options))


def onnx_runtime(model, feeds):
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime  # noqa: PLC0415 - it reads the variable above as it loads

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"]).run(None, feeds)


def reference(model, feeds):
    with np.errstate(all="ignore"):
        return ReferenceEvaluator(model).run(None, feeds)


def assert_same(actual, expected, rtol=1e-4, atol=1e-5):
    """Shapes, types and integers match exactly, floats within the tolerance. NaN equals NaN. Lists match by item."""
    if isinstance(expected, list | tuple):
        for ours, theirs in zip(actual, expected, strict=True):
            assert_same(ours, theirs, rtol, atol)
    elif isinstance(expected, dict):
        assert actual.keys() == expected.keys()
        np.testing.assert_allclose([actual[key] for key in expected], list(expected.values()), rtol, atol)
    elif expected is None:
        assert actual is None
    else:
        expected = np.asarray(expected)
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        if "float" in expected.dtype.name:
            np.testing.assert_allclose(actual.astype(np.float64), expected.astype(np.float64), rtol, atol)
        else:
            np.testing.assert_array_equal(actual, expected)


def check(model, *all_feeds, oracle=onnx_runtime, rtol=1e-4, atol=1e-5):
    """Compile once, and compare with the oracle on each set of feeds."""
    compiled = tilewright.compile(model)
    for feeds in all_feeds:
        assert_same(list(compiled.run(feeds).values()), oracle(model, feeds), rtol, atol)


def check_node(op, *operands, oracle=onnx_runtime, rtol=1e-4, atol=1e-5, **options):
    """Other keywords are those of `node_model`, and the node's attributes."""
    check(*node_model(op, *operands, **options), oracle=oracle, rtol=rtol, atol=atol)
