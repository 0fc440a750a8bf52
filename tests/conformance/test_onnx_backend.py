"""A seeded share of ONNX's node tests, and the backend interface itself. `make conformance` runs them all."""

import random

import numpy as np
import pytest
from node_tests import MODULES, cases_of, judge
from onnx import helper
from onnx_models import assert_same, floats, parse

from tilewright import TilewrightError, onnx_backend

SHARE = sorted(
    {"if_", "loop", "scan", "sequence_map", "softmax_cross_entropy_loss", *random.Random(0).sample(MODULES, 30)}
)


LONG = {"col2im"}  # One of its cases has six sizes from data, and a long compile.


@pytest.mark.parametrize("module", [pytest.param(each, marks=[pytest.mark.slow] * (each in LONG)) for each in SHARE])
def test_node_tests_give_no_wrong_value(module):
    cases = cases_of(module)
    verdicts = [judge(case) for case in random.Random(0).sample(cases, min(len(cases), 3))]
    assert [verdict for verdict in verdicts if verdict.status in ("wrong", "refused")] == []


def test_inputs_come_by_position_or_name_and_outputs_go_by_both():
    x, w = floats(3), floats(3, seed=1)
    prepared = onnx_backend.prepare(parse("g (float[3] x, float[3] w) => (float[3] y) { y = Sub(x, w) }", w=w))
    for inputs in (x, [x], {"x": x}):
        assert_same(prepared.run(inputs)["y"], x - w)
    assert_same(prepared.run([w, x])[0], w - x)
    with pytest.raises(TilewrightError, match="got 3"):
        prepared.run([x, x, x])


def test_a_single_node_runs():
    node = helper.make_node("Clip", ["x", "", "high"], ["y"])
    assert_same(onnx_backend.run_node(node, [floats(5), np.float32(0)]), [np.minimum(floats(5), 0)])


def test_compatibility_is_known_without_compiling():
    model = parse("g (float[3] x) => (float[3] y) { y = Relu(x) }")
    assert onnx_backend.is_compatible(model)
    assert not onnx_backend.is_compatible(model, "CUDA")
    assert not onnx_backend.is_compatible(parse("g (string[3] x) => (string[3] y) { y = Identity(x) }"))
