import itertools

import numpy as np
import pytest
from onnx import helper
from onnx_models import build, check, check_node, fixed, floats, node_model, parse, run_node

from tilewright import TilewrightError

LAST, FIRST = np.iinfo(np.int64).max, np.iinfo(np.int64).min


@pytest.mark.parametrize("step", [1, 2, -1, -3])
def test_slices_clamp_both_ends_at_every_size(step):
    ends = list(itertools.product([-9, -2, 0, 3, LAST], [FIRST, -1, 4, 99]))
    constants = {f"at{at}": [at] for at in {*itertools.chain(*ends), step}}
    names = [f"y{n}" for n in range(len(ends))]
    nodes = [
        helper.make_node("Slice", ["x", f"at{start}", f"at{end}", "at0", f"at{step}"], [name])
        for name, (start, end) in zip(names, ends, strict=True)
    ]
    model = build(nodes, {"x": floats(1)}, names, constants, symbolic=True)
    check(model, *[{"x": floats(size)} for size in (6, 7, 1, 0)])


def test_slice_along_several_axes():
    check_node("Slice", floats(5, 6, 7), fixed([5, 1]), fixed([0, 4]), fixed([-1, 0]), fixed([-2, 2]))
    check_node("Slice", floats(5, 6, 7), starts=[1, -3], ends=[1000, -1], opset=9)


def test_a_huge_step_takes_one_element():
    check_node("Slice", floats(5), fixed([1]), fixed([LAST]), fixed([0]), fixed([2**40]), symbolic=True)


def test_slice_with_bounds_from_data():
    model, feeds = node_model("Slice", floats(9, 2), np.int32([0]), np.int32([0]))
    check(model, *[feeds | {"x1": np.int32([a]), "x2": np.int32([b])} for a, b in [(2, 5), (3, 8), (-4, 99), (5, 2)]])


@pytest.mark.parametrize("shapes", [[(2, 0), (2, 3), (2, 0), (2, 1)], [(0, 2), (0, 3)], [(2, 0), (2, 0)], [(2, 3)]])
def test_concat_accepts_empty_operands(shapes):
    check_node("Concat", *[floats(*shape, seed=n) for n, shape in enumerate(shapes)], axis=-1)


@pytest.mark.parametrize("operands", ["b, a", "a, b", "b, x, a, b"])
def test_concat_keeps_the_order_of_dependent_and_repeated_operands(operands):
    body = f"a = Relu(x)  b = Exp(a)  c = Concat<axis=1>({operands})  y = Cast<to=11>(c)"
    model = parse(f"g (float[N,M] x) => (double[N,?] y) {{ {body} }}")
    check(model, {"x": floats(2, 3)}, {"x": floats(2, 0)})


@pytest.mark.parametrize("symbolic", [False, True])
def test_split(symbolic):
    check_node("Split", floats(2, 7), axis=1, outputs=3, num_outputs=3, symbolic=symbolic)
    check_node("Split", floats(2, 7), fixed([3, 0, 4]), axis=-1, outputs=3, symbolic=symbolic)
    check_node("Split", floats(6, 2), outputs=2, opset=13, symbolic=symbolic)
    check_node("Split", floats(6, 2), outputs=2, split=[1, 5], opset=11, symbolic=symbolic)


def test_nonsense_is_refused():
    with pytest.raises(TilewrightError, match="must not be 0"):
        run_node("Slice", floats(4), fixed([0]), fixed([4]), fixed([0]), fixed([0]))
    with pytest.raises(TilewrightError, match="cannot split"):
        run_node("Split", floats(4), fixed([5, -1]), outputs=2)
    with pytest.raises(TilewrightError, match="cannot join"):
        run_node("Concat", floats(2, 3), floats(3, 3), axis=1)


def test_concat_passes_over_an_empty_placeholder():
    x = floats(2, 3)
    (y,) = run_node("Concat", floats(0), x, floats(5, 0), x, axis=1)
    np.testing.assert_array_equal(y, np.hstack([x, x]))
