"""The expansions of elementary functions and narrow types, against mpmath, wider floats and NumPy's own casts."""

import functools
import itertools
import zlib

import ml_dtypes
import mpmath
import numpy as np
import pytest

from tilewright.compiler.advice import Pick
from tilewright.compiler.backend.math import expand
from tilewright.compiler.build.executable import Executable, distinct_kernels
from tilewright.compiler.config import Config
from tilewright.compiler.ir import guards, ops
from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.evaluate import evaluate
from tilewright.compiler.ir.expr import Call, Expr
from tilewright.compiler.ir.graph import Graph, elementwise, placeholder
from tilewright.compiler.ir.term import transform, walk
from tilewright.compiler.passes.pipeline import partition
from tilewright.compiler.runtime.host import runnable_targets
from tilewright.compiler.schedule.default import default_schedule

FLOATS = [DType.F32, DType.F64]
NARROW = [DType.F16, DType.BF16, DType.I4, DType.U4]
UNARY = [op for op in ops.ELEMENTARY if op != "pow"]
MOST_ULPS = 4
MOST_ULPS_OF_ERF = 8  # In float32 it is fitted for absolute error, which is what GELU passes on.

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def expanded(expr):
    def change(term):
        nearer = expand(term) if isinstance(term, Call) else None
        return None if nearer is None else expanded(nearer)

    return transform(expr, change)


def placeholders(arrays):
    return tuple(placeholder("x", DType.of(array.dtype), array.shape) for array in arrays)


def interpret(function, *arrays):
    inputs = placeholders(arrays)
    result = elementwise(lambda *elements: expanded(function(*elements)), *inputs)
    return evaluate(result, dict(zip(inputs, arrays, strict=True)))


def run_natively(target, function, *arrays):
    inputs = placeholders(arrays)
    result = elementwise(function, *inputs)
    with guards.recording():
        program = partition(Graph(inputs, (result,)), Config(target))
    picks = [Pick(default_schedule(kernel, target, 1), "default", "") for kernel in distinct_kernels(program)]
    (output,) = Executable(program, picks, target, 1).run([np.ascontiguousarray(array) for array in arrays], {})
    return output.view(result.dtype.numpy)


@pytest.fixture
def run(request):
    """Native code. Tests take turns at the targets, since compiling these long expressions is most of their time."""
    targets = runnable_targets()
    return functools.partial(run_natively, targets[zlib.crc32(request.node.name.encode()) % len(targets)])


@pytest.fixture(params=[None, *runnable_targets()], ids=lambda target: target.name if target else "numpy")
def run_anywhere(request):
    """Every target, and NumPy, whose `fma` rounds twice even on a CPU whose targets all fuse."""
    return functools.partial(run_natively, request.param) if request.param else interpret


def calling(op):
    return functools.partial(Expr.call, op)


def specials(dtype):
    info = ml_dtypes.finfo(dtype.numpy)
    values = [0, info.smallest_subnormal, info.tiny, 0.5, 1, 1 - info.epsneg, 1 + info.eps, 2, 3, info.max, np.inf]
    return np.array([*values, *(-float(value) for value in values), np.nan], dtype.numpy)


def any_bits(dtype, count, seed=0):
    return np.frombuffer(np.random.default_rng(seed).bytes(count * dtype.size), dtype.numpy)


def samples(dtype):
    """Every magnitude, the ranges where the functions bend, the neighbours of 1, and the edges of overflow."""
    count = 20_000 if dtype is DType.F32 else 150
    rng = np.random.default_rng(1)
    overflow = np.log(np.finfo(dtype.numpy).max)
    small = 2.0 ** rng.uniform(-55, 0, count)
    spans = [rng.uniform(0, span, count) for span in (0.5, 1, 2, 5, 20, overflow, 1e6)]
    sizes = np.concatenate([*spans, small, 1 - small, 1 + small, overflow + rng.uniform(-3, 1, count)])
    signed = (sizes * rng.choice([-1, 1], sizes.size)).astype(dtype.numpy)
    return np.concatenate([signed, any_bits(dtype, 2 * count), specials(dtype)])


def exact(op, *arrays):
    """float64 is exact enough for float32. For float64, mpmath refines all that NumPy finds ordinary."""
    wide = [array.astype(np.float64) for array in arrays]
    values = ops.apply(op, wide, DType.F64).copy()
    if arrays[0].dtype == np.float64:
        function = mpmath.power if op == "pow" else getattr(mpmath, op.removeprefix("normal_"))
        with mpmath.workprec(100):
            for i in np.flatnonzero(np.isfinite([values, *wide]).all(axis=0) & (values != 0)):
                values[i] = float(mpmath.re(function(*(mpmath.mpf(array[i]) for array in wide))))
    return values


def assert_within_ulps(actual, expected, arguments, most=MOST_ULPS):
    rounded = expected.astype(actual.dtype)
    ulps = np.abs(actual - expected) / np.spacing(np.minimum(np.abs(rounded), np.finfo(actual.dtype).max * 0.75))
    signs_agree = np.signbit(actual) == np.signbit(rounded)
    good = (((ulps <= most) | (actual == rounded)) & signs_agree) | (np.isnan(actual) & np.isnan(expected))
    assert good.all(), [([a[i] for a in arguments], actual[i], expected[i], ulps[i]) for i in np.flatnonzero(~good)[:5]]


def assert_identical(actual, expected):
    """Bit for bit, but that all NaNs are alike."""
    assert actual.dtype == expected.dtype
    wide = DType.of(actual.dtype).widened.numpy
    actual, expected = actual.astype(wide), expected.astype(wide)
    np.testing.assert_array_equal(actual, expected)
    np.testing.assert_array_equal(*(np.signbit(array[actual == 0]) for array in (actual, expected)))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("op", UNARY)
def test_functions_are_within_a_few_ulps(run, op, dtype):
    x = samples(dtype)
    expected = exact(op, x)
    for actual in (interpret(calling(op), x), run(calling(op), x)):
        flushed = (op in ("normal_exp", "sigmoid")) & (actual == 0) & (expected < 1.5 * np.finfo(x.dtype).tiny)
        most = MOST_ULPS_OF_ERF if (op, dtype) == ("erf", DType.F32) else MOST_ULPS
        assert_within_ulps(actual, np.where(flushed, 0, expected), [x], most)


def test_exp_is_close(run_anywhere):
    x = np.linspace(-87.3365, 88.7228, 200_001, dtype=np.float32)
    np.testing.assert_allclose(run_anywhere(Expr.exp, x), exact("exp", x), rtol=2e-7)


@pytest.mark.parametrize("op", ["sigmoid", "tanh", "erf"])
def test_activations_are_close_and_saturate_exactly(run_anywhere, op):
    x = np.concatenate([np.linspace(-20, 20, 200_001), [-1e30, 1e30]]).astype(np.float32)
    actual, expected = run_anywhere(calling(op), x), exact(op, x)
    assert np.abs(actual - expected).max() < 2e-7
    assert np.abs(actual).max() == 1
    assert_identical(actual[-2:], expected[-2:].astype(np.float32))


def test_exp_of_masked_scores_meets_no_denormal():
    x = np.concatenate([np.linspace(-110, -80, 3000), [-1e4, -1e9, -3.4e38, -np.inf]]).astype(np.float32)
    source = placeholder("x", DType.F32, x.shape)
    steps = walk(elementwise(lambda element: expanded(Expr.call("normal_exp", element)), source).body, Call)
    for step in (step for step in steps if step.dtype is DType.F32):
        values = evaluate(elementwise(lambda _, step=step: step, source), {source: x})
        assert ((values == 0) | (np.abs(values) >= np.finfo(np.float32).tiny)).all()
    assert not interpret(calling("normal_exp"), x)[x < -87.5].any()


@pytest.mark.parametrize(("op", "most"), [("exp", 17), ("normal_exp", 13), ("sigmoid", 14), ("tanh", 15), ("erf", 16)])
def test_hot_functions_stay_short(op, most):
    x = placeholder("x", DType.F32, ())[()]
    free = ("bitcast", "neg")  # A negation folds into the FMA that reads it.
    instructions = [call.op for call in walk(expanded(Expr.call(op, x)), Call) if call.op not in free]
    assert len(instructions) <= most
    assert instructions.count("div") <= 1


@pytest.mark.parametrize("op", ["sin", "cos"])
@pytest.mark.parametrize(
    ("dtype", "hardest"), [(DType.F32, 16367173 * 2.0**72), (DType.F64, 6381956970095103 * 2.0**797)], ids=str
)
def test_angles_next_to_multiples_of_a_quarter_turn(op, dtype, hardest):
    turns = np.unique(np.geomspace(1, 1e9, 300).astype(np.int64))
    x = np.append(turns * np.pi / 2, hardest).astype(dtype.numpy)
    assert_within_ulps(interpret(calling(op), x), exact(op, x), [x])


def special_pairs(dtype):
    return np.array(list(itertools.product(specials(dtype), repeat=2))).T


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_pow(run, dtype):
    rng, count = np.random.default_rng(2), 500
    reach = 1.1 * np.log(np.finfo(dtype.numpy).max)
    bases = np.concatenate([rng.uniform(0.5, 2, count), np.abs(any_bits(dtype, count))])
    whole_range = bases, rng.uniform(-reach, reach, bases.size) / np.log(bases)
    integer_powers = rng.uniform(-10, 10, count), rng.integers(-20, 20, count)
    x, y = np.concatenate([whole_range, integer_powers, special_pairs(dtype)], axis=1).astype(dtype.numpy)
    assert_within_ulps(run(Expr.pow, x, y), exact("pow", x, y), [x, y])


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_pow_of_small_integers_is_exact(run, dtype):
    x, y = np.array(list(itertools.product(range(-10, 11), range(8)))).T
    assert_identical(run(Expr.pow, x.astype(dtype.numpy), y.astype(dtype.numpy)), (x**y).astype(dtype.numpy))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("constant", [-2, -1, 0, 0.5, 1, 2, 3, 4, 5, 1.5])
def test_pow_with_a_constant(dtype, constant):
    x = np.concatenate([np.linspace(-9, 9, 50, dtype=dtype.numpy), specials(dtype)])
    known = np.full_like(x, constant)
    assert_within_ulps(interpret(lambda x: x.pow(constant), x), exact("pow", x, known), [x])
    assert_within_ulps(interpret(lambda x: Expr.call("pow", constant, x), x), exact("pow", known, x), [x])


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_remainder_is_exact(run, dtype):
    rng, count = np.random.default_rng(3), 20_000
    wild = any_bits(dtype, count, 1), any_bits(dtype, count, 2)
    ordinary = rng.uniform(-1000, 1000, count), rng.uniform(-10, 10, count)
    multiples = rng.integers(-1000, 1000, count) / 4, rng.integers(-10, 10, count) / 4
    x, y = np.concatenate([wild, ordinary, multiples, special_pairs(dtype)], axis=1).astype(dtype.numpy)
    assert_identical(run(Expr.rem, x, y), np.fmod(x, y))


def every_value(dtype):
    return np.arange(1 << 16 if dtype.is_float else 16).astype(f"u{dtype.size}").view(dtype.numpy)


@pytest.mark.parametrize("narrow", NARROW, ids=str)
@pytest.mark.parametrize("other", [*FLOATS, DType.F16, DType.BF16, DType.I8, DType.I64, DType.I4, DType.BOOL], ids=str)
def test_casts_from_narrow_types(run, narrow, other):
    x = every_value(narrow)
    if narrow.is_float and other.is_integer:
        x = x[np.abs(x.astype(np.float32)) < other.highest]
    assert_identical(run(lambda x: x.cast(other), x), ops.apply("cast", [x], other))


def rounded_once(x, dtype):
    """Some releases of ml_dtypes round to float32 first. Rounding to odd on the way there makes that harmless."""
    if dtype is not DType.BF16:
        return x.astype(dtype.numpy)
    near = x.astype(np.float32)
    is_even = (near.view(np.uint32) & 1) == 0
    towards = np.where(x > near, np.inf, -np.inf).astype(np.float32)
    return np.where(is_even & (near != x.astype(np.float64)), np.nextafter(near, towards), near).astype(dtype.numpy)


@pytest.mark.parametrize("half", [DType.F16, DType.BF16], ids=str)
@pytest.mark.parametrize("wide", FLOATS, ids=str)
def test_casts_to_half_floats_round_to_even(run, half, wide):
    values = np.sort(every_value(half).astype(np.float64))
    ties = np.append((values[:-1] + values[1:]) / 2, 65520).astype(wide.numpy)
    x = np.concatenate([ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf), any_bits(wide, 20_000)])
    x = np.concatenate([x, specials(wide)])
    assert_identical(run(lambda x: x.cast(half), x), rounded_once(x, half))


@pytest.mark.parametrize("narrow", NARROW, ids=str)
@pytest.mark.parametrize("wide", [DType.BOOL, DType.I8, DType.U8, DType.I32, DType.I64], ids=str)
def test_casts_from_integers(run, narrow, wide):
    x = np.append(np.arange(-70_000, 70_000, 7), 2**30 + 2**22 + 1).astype(wide.numpy)
    assert_identical(run(lambda x: x.cast(narrow), x), rounded_once(x, narrow))


@pytest.mark.parametrize("dtype", NARROW, ids=str)
@pytest.mark.parametrize("op", ["add", "mul", "div", "rem", "lt", "eq"])
def test_narrow_arithmetic_rounds_the_wide_result(run, dtype, op):
    x, y = np.random.default_rng(4).choice(every_value(dtype), (2, 5000))
    assert_identical(run(calling(op), x, y), ops.apply(op, [x, y], DType.BOOL if op in ops.COMPARISONS else dtype))
