"""The operator that checks what a trace assumed, against Python's own arithmetic."""

import json

import numpy as np
import pytest
from onnx import TensorProto, helper

import tilewright

ROWS, COLUMNS = ["Size", 0, 0], ["Size", 0, 1]


def checking(conditions):
    node = helper.make_node("SizesSatisfy", ["x"], ["y"], domain="tilewright", conditions=conditions)
    given = helper.make_tensor_value_info("x", TensorProto.FLOAT, ["rows", "columns"])
    graph = helper.make_graph([node], "check", [given], [helper.make_tensor_value_info("y", TensorProto.BOOL, [])])
    imports = [helper.make_opsetid("", 20), helper.make_opsetid("tilewright", 1)]
    return tilewright.compile(helper.make_model(graph, opset_imports=imports))


@pytest.mark.parametrize(
    ("condition", "oracle"),
    [
        (["Equality", ["PythonMod", ["Add", COLUMNS, -5], ROWS], 1], lambda a, b: (b - 5) % a == 1),
        (["StrictLessThan", 6, ["Mul", ["Min", ROWS, 3], COLUMNS]], lambda a, b: min(a, 3) * b > 6),
        (["Or", ["GreaterThan", ROWS, 5], ["Not", ["LessThan", COLUMNS, 4]]], lambda a, b: a >= 5 or b > 4),
        (["Unequality", ["CeilToInt", ["IntTrueDiv", COLUMNS, ROWS]], 2], lambda a, b: -(-b // a) != 2),
    ],
)
def test_a_condition_is_decided_anew_at_every_size(condition, oracle):
    model = checking(json.dumps([condition]))
    for shape in [(2, 4), (2, 3), (3, 3), (5, 2), (4, 6), (1, 7)]:
        assert model.run({"x": np.ones(shape, np.float32)})["y"] == oracle(*shape)


@pytest.mark.parametrize("conditions", ["[", "3", '[["Size", 1, 0]]', '[["eval", 1]]', '[["Not"]]', '[["Mod", 1, 0]]'])
def test_malformed_conditions_are_an_error_of_the_node(conditions):
    with pytest.raises(tilewright.TilewrightError, match="SizesSatisfy"):
        checking(conditions).run({"x": np.ones((2, 2), np.float32)})
