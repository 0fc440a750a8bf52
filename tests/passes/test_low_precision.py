"""Products of narrow numbers against NumPy and ONNX Runtime, on each instruction set with and without its extras."""

import dataclasses
import itertools
import re

import ml_dtypes
import numpy as np
import pytest
from kernel_cases import Forced
from onnx_models import assert_same, check_node, fixed, floats, integers, node_model, onnx_runtime, parse, reference

import tilewright
from tilewright.compiler.advice import Advice, default_advisor
from tilewright.compiler.backend.emit import emit
from tilewright.compiler.backend.jit import assembly
from tilewright.compiler.config import Config
from tilewright.compiler.frontend.load import load
from tilewright.compiler.ir import dim
from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.graph import Graph, constant, placeholder, reduction
from tilewright.compiler.lower.lower import lower
from tilewright.compiler.model import CompiledModel
from tilewright.compiler.numerics import Numerics
from tilewright.compiler.passes.choices import Choices
from tilewright.compiler.passes.pipeline import partition
from tilewright.compiler.runtime.host import any_target, runnable_targets
from tilewright.compiler.schedule.default import default_schedule
from tilewright.compiler.target import INSTRUCTION_SETS


def with_features(target, *extras):
    return dataclasses.replace(target, features=INSTRUCTION_SETS[target.name].required | {*extras})


TARGETS = list(dict.fromkeys([*runnable_targets(), *map(with_features, runnable_targets())]))
on_each_target = pytest.mark.parametrize("target", TARGETS, ids=lambda target: str(target).split()[0])


def levels(dtype, *shape, seed=0):
    limits = ml_dtypes.iinfo(dtype)
    return integers(int(limits.min), int(limits.max) + 1, *shape, dtype=dtype, seed=seed)


def outputs(model, target, *all_feeds):
    compiled = CompiledModel(load(model), target=target, threads=1)
    return [next(iter(compiled.run(feeds).values())) for feeds in all_feeds]


def launches(x, w, target, choices=None, precision="f32"):
    """Of `x @ w`."""
    y = reduction("add", (x.shape[0], w.shape[1]), x.shape[1:], lambda i, r: x[i[0], r[0]] * w[r[0], i[1]])
    return partition(
        Graph(tuple(t for t in Graph((), (x,)).tensors if not t.operands), (y,)),
        Config(target, 1, Numerics(precision)),
        choices,
    ).launches


@on_each_target
@pytest.mark.parametrize(
    ("left", "right", "largest", "depth"),
    [
        (np.uint8, np.int8, 127, 67),
        (np.int8, np.uint8, 255, 32),
        (np.uint8, np.int8, 64, 3),
        (np.int8, np.int8, 65, 10),
    ],
)
def test_integer_products_are_exact_at_any_size(target, left, right, largest, depth):
    w = np.clip(levels(right, depth, 21).astype(int), -largest - (largest == 127), largest).astype(right)
    w[:, 0], w[:, 1] = w.max(), w.min()
    w_zero = levels(right, 21) if right is np.uint8 else np.zeros(21, right)
    model, _ = node_model("MatMulInteger", levels(left, 9, depth), fixed(w), left(7), fixed(w_zero))
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "rows"
    xs = [levels(left, rows, depth) for rows in (9, 14)]
    xs[0][0], xs[0][1] = np.iinfo(left).max, np.iinfo(left).min
    actual = outputs(model, target, *({"x0": x, "x2": np.array(7, left)} for x in xs))
    assert_same(actual, [(x.astype(np.int32) - 7) @ (w.astype(np.int32) - w_zero) for x in xs])


@on_each_target
@pytest.mark.parametrize(("depth", "group"), [(3, 1), (4, 2), (3, 2)])
def test_integer_convolutions_pad_with_the_zero_point(target, depth, group):
    x, w = levels(np.uint8, 1, depth * group, 7, 6), fixed(levels(np.uint8, 18, depth, 3, 3))
    model, feeds = node_model("ConvInteger", x, w, np.uint8(77), fixed(9, np.uint8), group=group, pads=[1, 0, 1, 1])
    assert_same(outputs(model, target, feeds), onnx_runtime(model, feeds))


def quantized_network():
    graph = """g (int8[1, 5, H, 6] x) => (float[1, 7, H, 9] y) {
        a = DequantizeLinear(x, step, zero)
        w = DequantizeLinear<axis = 0>(filters, steps)
        c = Conv<pads = [1, 1, 1, 1]>(a, w, bias)
        q = QuantizeLinear(c, coarse, middle)
        d = DequantizeLinear(q, coarse, middle)
        v = DequantizeLinear(matrix, step, middle)
        y = MatMul(d, v)
    }"""
    weights = {"filters": levels(np.int8, 7, 5, 3, 3), "matrix": levels(np.uint8, 6, 9)}
    # Powers of two leave no rounding to disagree about.
    scales = {"step": 2.0**-6, "coarse": 2.0**-2, "steps": 2.0 ** integers(-8, -5, 7), "bias": integers(-9, 9, 7) / 4}
    scales = {name: np.float32(scale) for name, scale in scales.items()}
    return parse(graph, **weights, **scales, zero=np.int8(-3), middle=np.uint8(120))


@on_each_target
def test_products_between_quantize_nodes_agree_with_onnx_runtime(target):
    model, feeds = quantized_network(), [{"x": levels(np.int8, 1, 5, height, 6)} for height in (5, 8)]
    assert_same(outputs(model, target, *feeds), [onnx_runtime(model, each)[0] for each in feeds], rtol=0, atol=0)


@pytest.mark.parametrize(
    ("name", "extras", "largest", "wanted", "unwanted"),
    [
        ("avx512", ["avx512vnni"], 127, r"vpdpbusd.*zmm", "vpmadd|vpaddd"),
        ("avx2", ["avxvnni"], 127, r"vpdpbusd.*ymm", "vpmadd|vpaddd"),
        ("avx2", [], 64, "vpmaddubsw", "vpdp"),
        ("avx2", [], 65, "vpmaddwd", "vpmaddubsw"),
        ("neon", ["dotprod"], 127, r"sdot\s+v", r"\bmla\b"),
    ],
)
@pytest.mark.parametrize("scaled", [False, True])
def test_integer_products_use_the_targets_instructions(name, extras, largest, wanted, unwanted, scaled):
    target = with_features(any_target(name), *extras)
    x, w = placeholder("x", DType.U8, (24, 62)), constant(np.int8([[largest], [-largest]] * 31).repeat(64, 1))
    x, w = (t.cast(DType.F32) * 0.1 if scaled else t.cast(DType.I32) for t in (x, w))
    text = code_of(launches(x, w, target)[-1], target)
    assert re.search(wanted, text)
    assert not re.search(unwanted, text)


def code_of(launch, target):
    program = lower(launch.kernel, default_schedule(launch.kernel, target, 1), target).program
    return assembly(emit(program, "kernel"), target)


def weight_bytes(launch):
    return sum(dim.value_of(b.size) * b.dtype.size for b in launch.kernel.buffers if b.role == "constant")


@pytest.mark.parametrize(
    ("dtype", "rows", "pick", "bits"),
    [(DType.U4, 1, None, 4), (DType.I8, 3, None, 8), (DType.I4, 99, None, 32), (DType.I4, 99, "packed", 4)],
)
def test_weights_stay_packed_for_few_rows_or_by_choice(dtype, rows, pick, bits):
    x, w = placeholder("x", DType.F32, (rows, 64)), constant(levels(dtype.numpy, 64, 48)).cast(DType.F32) * 0.25
    asked = Choices()
    launches(x, w, TARGETS[0], asked)
    (launch,) = launches(x, w, TARGETS[0], Choices(dict.fromkeys(asked.offered, pick)))
    assert weight_bytes(launch) == 64 * 48 * bits // 8


@on_each_target
@pytest.mark.parametrize(
    ("bits", "depth", "zeros"), [(4, 96, None), (4, 40, "packed"), (4, 64, "float"), (8, 64, None)]
)
def test_matmul_n_bits_expands_in_registers(target, bits, depth, zeros):
    columns, blocks = 21, -(-depth // 32)
    zero_points = {"packed": levels(np.uint8, columns, -(-blocks // 2)), "float": 8 + floats(columns, blocks)}
    operands = levels(np.uint8, columns, blocks, 4 * bits), floats(columns, blocks) / 2**bits, zero_points.get(zeros)
    attributes = {"K": depth, "N": columns, "bits": bits, "block_size": 32, "domain": "com.microsoft"}
    weights = [None if operand is None else fixed(operand) for operand in operands]
    model, _ = node_model("MatMulNBits", floats(3, depth), *weights, **attributes)
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "rows"
    feeds = [{"x0": floats(rows, depth)} for rows in (3, 19)]
    assert_same(outputs(model, target, *feeds), [onnx_runtime(model, each)[0] for each in feeds])


@pytest.mark.parametrize("dtype", [np.int8, ml_dtypes.int4, ml_dtypes.uint4])
@pytest.mark.parametrize(
    ("depth", "each", "attributes"),
    [(37, (), ""), (8, (19,), ""), (40, (40,), "axis = 0"), (40, (3, 19), "axis = 0, block_size = 16")],
)
def test_dequantized_weights_of_any_granularity(dtype, depth, each, attributes):
    graph = f"""g (float[1, {depth}] x) => (float[1, 19] y) {{
        w = DequantizeLinear<{attributes or "axis = 1"}>(levels, scale, zero)
        y = MatMul(x, w)
    }}"""
    model = parse(graph, levels=levels(dtype, depth, 19), scale=floats(*each) / 64, zero=levels(dtype, *each, seed=1))
    feeds = {"x": floats(1, depth)}
    compiled = tilewright.compile(model)
    assert_same(list(compiled.run(feeds).values()), reference(model, feeds))
    is_blocked = each != (depth,)  # A scale for each step is cheaper folded into the weights.
    assert (f"constant f32[{depth * 19}]" not in compiled.explain("kernels")) == is_blocked


@pytest.mark.parametrize("shape", [(), (300,), (3, 2, 260), (2, 3, 17, 19)])
@pytest.mark.parametrize("symbolic", [False, True])
def test_dynamic_quantization_finds_the_extremes_of_all_rows(shape, symbolic):
    check_node("DynamicQuantizeLinear", floats(*shape), outputs=3, symbolic=symbolic)


def rounded(array):
    return array.astype(ml_dtypes.bfloat16).astype(np.float32)


@on_each_target
@pytest.mark.parametrize(
    ("op", "data", "weights", "attributes"),
    [
        ("MatMul", (1, 67), (67, 35), {}),
        ("MatMul", (13, 67), (67, 35), {}),
        ("Conv", (1, 10, 7, 6), (19, 10, 3, 3), {"pads": [1] * 4}),
    ],
)
def test_bfloat16_rounds_the_factors_and_nothing_else(target, op, data, weights, attributes):
    x, w = floats(*data), floats(*weights)
    model, feeds = node_model(op, x, fixed(w), **attributes)
    has_dot = "avx512bf16" in target.features and data != (1, 67)
    expected = onnx_runtime(*node_model(op, rounded(x) if has_dot else x, fixed(rounded(w)), **attributes))
    settings = {"target": target, "threads": 1, "numerics": Numerics("bf16")}
    offered = CompiledModel(load(model), **settings).variant_for(feeds).offered
    choices = {site: "bfloat16" for site, offer in offered.items() if "bfloat16" in offer.options}
    advice = Advice(default_advisor(target, 1)({}).picker, choices)
    compiled = CompiledModel(load(model), **settings, advisor=lambda _: advice)
    assert_same(list(compiled.run(feeds).values()), expected)


@pytest.mark.parametrize(("extras", "precision"), list(itertools.product([[], ["avx512bf16"]], ["f32", "bf16"])))
def test_bfloat16_halves_the_weights_only_when_asked_for(extras, precision):
    target = with_features(any_target("avx512"), *extras)
    launch = launches(
        placeholder("x", DType.F32, (24, 64)), constant(floats(64, 48)), target, Forced("bfloat16"), precision
    )[-1]
    assert weight_bytes(launch) == 64 * 48 * (2 if precision == "bf16" else 4)
    text = code_of(launch, target)
    assert ("vdpbf16ps" in text) == (precision == "bf16" and bool(extras))
    assert "vaddps" not in text


@pytest.mark.parametrize(
    ("extras", "vendor", "rows", "size"),
    [([], "amd", 1, 2), ([], "amd", 240, 4), (["avx512bf16"], "amd", 240, 2), (["avx512bf16"], "intel", 240, 4)],
)
def test_bfloat16_is_the_default_only_where_it_is_faster(extras, vendor, rows, size):
    target = dataclasses.replace(with_features(any_target("avx512"), *extras), vendor=vendor)
    launch = launches(placeholder("x", DType.F32, (rows, 64)), constant(floats(64, 48)), target, precision="bf16")[-1]
    assert weight_bytes(launch) == 64 * 48 * size
