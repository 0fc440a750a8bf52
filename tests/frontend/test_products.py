import numpy as np
import pytest
from onnx_models import assert_same, check, check_node, fixed, floats, integers, parse, reference, run_node

import tilewright


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((5, 7), (7, 19)),
        ((7,), (7,)),
        ((7,), (2, 7, 3)),
        ((2, 3, 7), (7,)),
        ((2, 1, 3, 4), (5, 4, 2)),
        ((3, 1), (1, 4)),
        ((3, 0), (0, 4)),
        ((0, 3), (3, 4)),
    ],
)
def test_matmul(a, b):
    assert_same(run_node("MatMul", floats(*a), floats(*b, seed=1)), [floats(*a) @ floats(*b, seed=1)])


@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.uint32, np.float16, np.float64])
def test_matmul_types(dtype):
    a, b = integers(0, 9, 3, 11, dtype=dtype), integers(0, 9, 11, 5, dtype=dtype)
    assert_same(run_node("MatMul", a, b), [a @ b])


@pytest.mark.parametrize("addend", [(), (4,), (4, 1), (1, 4), (4, 4)])
def test_an_addend_broadcasts_along_its_own_axes(addend):
    check_node("Gemm", floats(3, 4), fixed(floats(4, 3)), floats(*addend), transA=1, transB=1, alpha=0.5, beta=-2.0)
    graph = "g (float[4, 3] x) => (float[4, 4] y) { p = MatMul(x, w) y = Add(p, c) }"
    check(parse(graph, w=floats(3, 4), c=floats(*addend)), {"x": floats(4, 3)})


@pytest.mark.parametrize("operands", ["t, b, c", "a, t, c", "a, b, t"])
def test_a_transpose_applies_to_its_own_operand(operands):
    graph = f"""g (float[4, 4] a, float[4, 4] b, float[4, 4] c) => (float[4, 4] y) {{
        t = Transpose(c)
        y = Gemm({operands})
    }}"""
    check(parse(graph), {name: floats(4, 4, seed=n) for n, name in enumerate("abc")})


def test_gemm_ignores_an_addend_of_no_weight():
    a, b = floats(2, 5, 3), floats(3, 4)
    assert_same(run_node("Gemm", a, b, np.full(4, np.nan, np.float32), beta=0.0, opset=29), [a @ b])


@pytest.mark.parametrize(
    ("a", "b", "attributes"),
    [
        ((2, 4, 3), (5, 4), {"transA": 1, "transB": 1, "alpha": 0.25}),
        ((3, 2, 4), (4, 2, 5), {"transBatchA": 1, "transBatchB": 1}),
        ((4, 2, 3), (2, 4, 5), {"transBatchA": 1, "transA": 1}),
    ],
)
def test_fused_matmul(a, b, attributes):
    check_node("FusedMatMul", floats(*a), floats(*b), domain="com.microsoft", **attributes)


def test_grouped_matmul():
    operands = floats(5, 4), floats(3, 6, 4), integers(0, 3, 5, 2), floats(3, 6)
    check_node("GroupedMatMul", *operands, transB=1, opset=29, oracle=reference)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhqd, bhkd -> bhqk", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("...ii->...i", [(2, 4, 4)]),
        ("ii", [(4, 4)]),
        ("bA", [(2, 3)]),
        ("i,j", [(3,), (4,)]),
        ("...ij,...jk", [(2, 1, 3, 4), (5, 4, 2)]),
        ("ab,bc,cd->da", [(2, 3), (3, 4), (4, 5)]),
        ("ab,cb->", [(2, 3), (4, 3)]),
        ("ab,ab->b", [(1, 3), (4, 3)]),
        (",i->i", [(), (3,)]),
    ],
)
def test_einsum(equation, shapes):
    operands = [floats(*shape, seed=n) for n, shape in enumerate(shapes)]
    assert_same(run_node("Einsum", *operands, equation=equation), [np.einsum(equation, *operands)])


@pytest.mark.parametrize(
    ("op", "operands", "attributes", "complaint"),
    [
        ("MatMul", [floats(2, 3), floats(4, 5)], {}, "cannot multiply"),
        ("MatMul", [floats(2, 1), floats(4, 5)], {}, "cannot multiply"),
        ("MatMul", [floats(), floats(4, 5)], {}, "rank 1 or more"),
        ("Gemm", [floats(1, 3), floats(3, 5), floats(2, 5)], {}, "does not broadcast"),
        ("GroupedMatMul", [floats(1, 2), floats(3, 2, 2), np.array([[-1]])], {"opset": 29}, "out of range"),
        ("Einsum", [floats(2, 3)], {"equation": "ijk"}, "does not fit"),
        ("Einsum", [floats(2, 3)], {"equation": "ij->k"}, "must name axes"),
        ("Einsum", [floats(2, 3)], {"equation": "i1"}, "no term"),
        ("Einsum", [floats(2, 3)], {"equation": "ii"}, "do not broadcast"),
    ],
)
def test_misfits_are_refused(op, operands, attributes, complaint):
    with pytest.raises(tilewright.TilewrightError, match=complaint):
        run_node(op, *operands, **attributes)
