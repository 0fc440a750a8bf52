import itertools

import numpy as np
import pytest
from onnx_models import assert_same, check, check_node, fixed, floats, integers, parse, reference, run_node

from tilewright import TilewrightError


def pairs(left, right, dtype):
    return np.array(list(itertools.product(left, right)), dtype).T.copy()


@pytest.mark.parametrize(
    "op", ["Add", "Sub", "Mul", "Div", "Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Max", "Min"]
)
def test_floats_with_infinities_and_nan(op):
    special = [0, 1.5, -2, np.inf, -np.inf, np.nan]
    check_node(op, *pairs(special, special, np.float32), oracle=reference)


@pytest.mark.parametrize("op", ["Sum", "Mean", "Max", "Min"])
def test_any_number_of_operands_broadcast(op):
    check_node(op, floats(2, 1, 5), floats(3, 1), floats(), symbolic=True)
    check_node(op, floats(4))


def test_shapes_that_do_not_broadcast_are_refused():
    with pytest.raises(TilewrightError, match="do not broadcast"):
        run_node("Add", floats(2, 3), floats(2))


@pytest.mark.parametrize("op", ["And", "Or", "Xor", "Equal"])
def test_logic(op):
    check_node(op, *pairs([False, True], [False, True], bool))


@pytest.mark.parametrize("op", ["BitwiseAnd", "BitwiseOr", "BitwiseXor"])
def test_bits(op):
    check_node(op, integers(-999, 999, 19, dtype=np.int16), integers(-999, 999, 19, dtype=np.int16, seed=1))


@pytest.mark.parametrize("direction", ["LEFT", "RIGHT"])
@pytest.mark.parametrize("dtype", [np.int8, np.uint32])
def test_shifts_beyond_the_width_leave_only_the_sign(direction, dtype):
    x, count = pairs([-100, -1, 0, 77], [-1, 0, 3, 7, 8, 31, 32, 100], np.int64).astype(dtype)
    check_node("BitShift", x, count, direction=direction, opset=28, oracle=reference)


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.int64])
@pytest.mark.parametrize("wrap", [np.asarray, fixed])
def test_division_truncates_and_remainders_follow_their_operand(dtype, wrap):
    a, b = pairs([-7, -6, -1, 0, 1, 6, 7], [-3, -2, -1, 1, 2, 3], dtype)
    assert_same(run_node("Div", a, wrap(b)), [np.trunc(a / b).astype(dtype)])
    assert_same(run_node("Mod", a, wrap(b)), [np.mod(a, b)])
    assert_same(run_node("Mod", a, wrap(b), fmod=1), [np.fmod(a, b)])


@pytest.mark.parametrize(("fmod", "function"), [(0, np.mod), (1, np.fmod)])
def test_float_remainders(fmod, function):
    a, b = pairs([-7.5, -6, 0, 6, 7.5, np.inf], [-2, 0, 2, np.inf, -np.inf], np.float32)
    with np.errstate(all="ignore"):
        assert_same(run_node("Mod", a, b, fmod=fmod, opset=28), [function(a, b)])


@pytest.mark.parametrize("op", ["Div", "Mod"])
@pytest.mark.parametrize("wrap", [np.asarray, fixed])
def test_integer_division_by_zero_names_the_node(op, wrap):
    with pytest.raises(TilewrightError, match=r"tested.*division by zero"):
        run_node(op, np.arange(5), wrap(np.array([1, 2, 3, 4, 0])))


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_the_one_division_that_overflows_wraps(dtype):
    lowest, minus_one = np.full(3, np.iinfo(dtype).min, dtype), np.full(3, -1, dtype)
    assert_same(run_node("Div", lowest, minus_one), [lowest])
    assert_same(run_node("Mod", lowest, minus_one), [np.zeros(3, dtype)])


@pytest.mark.parametrize("power", [0, 1, 2, 3, 7, -1, -2, 0.5, -0.5, 1.5, 11])
def test_constant_powers(power):
    x = np.array([-3, -0.5, 0, 0.1, 1, 7.5, np.nan], np.float32)
    with np.errstate(all="ignore"):
        assert_same(run_node("Pow", x, fixed([[power]], np.float32)), [np.power(x, np.float32(power))[None]])


def test_integer_powers_are_exact():
    base, power = [3, -3, 2, 0, 0, -1, -1, 1, 2, -1], [39, 39, 62, 0, 64, 101, 128, -5, -1, -3]
    expected = [3**39, -(3**39), 2**62, 1, 0, -1, 1, 1, 0, -1]
    assert_same(run_node("Pow", np.array(base), np.array(power)), [np.array(expected)])


@pytest.mark.parametrize(("base", "power"), [(np.float32, np.int64), (np.int32, np.float32), (np.float32, np.float64)])
def test_powers_of_mixed_types_have_the_type_of_the_base(base, power):
    check_node("Pow", np.array([-2, 3, 5, 10], base), np.array([3, 2, 3, 0], power))


@pytest.mark.parametrize("dtype", ["float", "int64"])
def test_chains_of_subtractions_keep_their_signs(dtype):
    model = parse(
        f"""g ({dtype}[5] x) => ({dtype}[5] a, {dtype}[5] b, {dtype}[5] d) {{
            s = Add(x, c)  a = Sub(x, s)
            t = Sub(c, x)  b = Sub(t, c)
            n = Neg(x)  u = Sub(n, c)  d = Sub(c, u)
        }}""",
        c=np.array(3, np.float32 if dtype == "float" else np.int64),
    )
    check(model, {"x": np.arange(5, dtype=np.float32 if dtype == "float" else np.int64)})


def test_where_does_not_mix_in_the_other_side():
    check_node("Where", np.array([[True], [False]]), floats(3), np.float32([np.nan, np.inf, 1]))
