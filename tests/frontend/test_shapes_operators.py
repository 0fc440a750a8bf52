import itertools

import numpy as np
import pytest
from onnx_models import check, check_node, fixed, floats, parse, reference, run_node

from tilewright import TilewrightError


@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize(
    ("op", "operands", "attributes"),
    [
        ("Shape", [], {"start": -9, "end": -1}),
        ("Size", [], {}),
        ("Reshape", [fixed([0, -1, 2])], {}),
        ("Reshape", [np.array([-1, 0, 0])], {}),
        ("Flatten", [], {"axis": -1}),
        ("Flatten", [], {"axis": 4}),
        ("Squeeze", [], {}),
        ("Squeeze", [], {"axes": [-3], "opset": 11}),
        ("Unsqueeze", [fixed([-1, 0, 3])], {}),
        ("Transpose", [], {}),
        ("Expand", [fixed([2, 1, 3, 1, 1])], {}),
        ("Tile", [fixed([2, 3, 1, 2])], {}),
        ("Tile", [np.array([1, 0, 2, 1])], {}),
    ],
)
def test_operator(op, operands, attributes, symbolic):
    check_node(op, floats(3, 1, 4, 6), *operands, symbolic=symbolic, **attributes)


@pytest.mark.parametrize(("first", "second"), [*itertools.permutations([[1, 0, 2], [0, 2, 1], [1, 2, 0]], 2)])
def test_transposes_compose_in_order(first, second):
    body = f"t = Transpose<perm={first}>(x)  y = Transpose<perm={second}>(t)"
    check(parse(f"g (float[3,3,3] x) => (float[3,3,3] y) {{ {body} }}"), {"x": floats(3, 3, 3)})


@pytest.mark.parametrize(("allowzero", "shape"), [(1, [0, 5]), (1, [7, 0, 2]), (0, [0, 0, 9]), (0, [0, -1])])
def test_a_second_reshape_of_nothing_reads_its_zeros_by_its_own_rule(allowzero, shape):
    body = f"t = Reshape<allowzero=1>(x, a)  y = Reshape<allowzero={allowzero}>(t, b)"
    result = ",".join("?" * len(shape))
    model = parse(f"g (float[0,3,4] x) => (float[{result}] y) {{ {body} }}", a=[6, 0], b=shape)
    check(model, {"x": floats(0, 3, 4)})


def test_shape_arithmetic_serves_every_size():
    model = parse(
        """g (float[B,S,6] x) => (float[?,?,?] y) {
            shape = Shape(x)  length = Gather(shape, one)  lengths = Unsqueeze(length, zero)
            target = Concat<axis=0>(rest, lengths, three)
            heads = Reshape(x, target)
            y = Transpose<perm=[1,0,2]>(heads)
        }""",
        one=1,
        zero=[0],
        rest=[-1],
        three=[3],
    )
    check(model, *[{"x": floats(batch, length, 6)} for batch, length in [(2, 5), (3, 7), (1, 4), (0, 3)]])


@pytest.mark.parametrize("mode", ["DCR", "CRD"])
@pytest.mark.parametrize("op", ["DepthToSpace", "SpaceToDepth"])
def test_blocks_move_between_depth_and_space(op, mode):
    check_node(op, floats(2, 8, 4, 6), blocksize=2, mode=mode, opset=28, symbolic=True, oracle=reference)


@pytest.mark.parametrize(
    ("op", "operand", "message"),
    [
        ("Reshape", [5, -1], "cannot reshape"),
        ("Reshape", [-1, -1], "no single meaning"),
        ("Reshape", [2, 3, 0], "no size 2 to copy"),
        ("Reshape", [-2, -3], "negative size"),
        ("Squeeze", [0], "not all have size 1"),
        ("Unsqueeze", [1, -3], "twice"),
        ("Unsqueeze", [3], "does not exist"),
        ("Expand", [4, 3], "do not broadcast"),
        ("Tile", [2], "must have 2 elements"),
        ("Tile", [-1, -1], "negative size"),
    ],
)
def test_nonsense_is_refused(op, operand, message):
    with pytest.raises(TilewrightError, match=message):
        run_node(op, floats(2, 3), fixed(operand))
