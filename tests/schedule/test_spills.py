"""No default schedule keeps a vector on the stack in a loop that multiplies, on any target."""

import re
from dataclasses import replace

import numpy as np
import pytest
from onnx_models import floats, parse

from tilewright.compiler.backend.emit import emit
from tilewright.compiler.backend.jit import assembly
from tilewright.compiler.config import Config
from tilewright.compiler.frontend.load import load
from tilewright.compiler.frontend.trace import TensorType, trace
from tilewright.compiler.ir import guards
from tilewright.compiler.lower.lower import lower
from tilewright.compiler.numerics import Numerics
from tilewright.compiler.passes.pipeline import partition
from tilewright.compiler.runtime.host import any_target
from tilewright.compiler.schedule.default import default_schedule

# WebAssembly has no registers to run out of.
TARGETS = {
    name: any_target(name)
    for name in ("x86-64-v2", "x86-64-v3", "x86-64-v4", "aarch64-neon", "aarch64-dotprod", "riscv64-v")
}
TARGETS["avxvnni"] = replace(TARGETS["x86-64-v3"], features=TARGETS["x86-64-v3"].features | {"avxvnni"})
TARGETS["avx512vnni"] = replace(
    TARGETS["x86-64-v4"], features=TARGETS["x86-64-v4"].features | {"avx512vnni", "avx512bf16"}
)

MULTIPLIES = re.compile(r"\b(v?fn?m(add|acc|la)|v?mulps|v?pmadd|v?pmulld|vpdp|vdpbf|sdot|s?mlal?2?\b|vw?m(acc|add))")
SPILLS = re.compile(r"[xyz]mm.*\(%rsp\)|\(%rsp\).*[xyz]mm|\b(ld|st)u?[rp]\s+[qsd]\d.*\[sp|\bv[ls]\dr(e\d+)?\.v")
# Among several stages, a block that stores results is a transform or an exponential, and no step of a sum.
STORES = re.compile(r"mm\d+, -?\d*\((?!%rsp)|\bstu?[rp1]\s+[qsd{].*\[x|\bvse\d+\.v")
BLOCK_THAT_REPEATS = re.compile(r"^(\.LBB\w+):((?:(?!^\.LBB).)*?)[ \t,]\1$", re.MULTILINE | re.DOTALL)


def product(rows, depth, columns):
    return f"g (float[{rows}, {depth}] x) => (y) {{ p = MatMul(x, w) y = Add(p, b) }}", {
        "w": floats(depth, columns),
        "b": floats(columns),
    }


def integer_product(limit):
    weights = np.random.default_rng(0).integers(-limit, limit, (384, 768), np.int8)
    return "g (uint8[128, 384] x) => (y) { y = MatMulInteger(x, w) }", {"w": weights}


def convolution(side, channels, filters, taps, group=1, stride=1):
    graph = f"""g (float[1, {side}, {side}, {channels}] x) => (y) {{
        image = Transpose<perm = [0, 3, 1, 2]>(x)
        c = Conv<group = {group}, pads = {[taps // 2] * 4}, strides = {[stride] * 2}>(image, w)
        y = Transpose<perm = [0, 2, 3, 1]>(c)
    }}"""
    return graph, {"w": floats(filters, channels // group, taps, taps)}


def attention():
    graph = """g (float[6, 128, 64] q, float[6, 64, 128] k, float[6, 128, 64] v) => (y) {
        scores = MatMul(q, k)  weights = Softmax(scores)  y = MatMul(weights, v)
    }"""
    return graph, {}


MODELS = {
    "product": lambda: product(512, 384, 1536),
    "product with tails": lambda: product(197, 768, 200),
    "product of free rows": lambda: product("N", 256, 384),
    "product of one row": lambda: product(1, 512, 512),
    "bf16 product": lambda: product(128, 384, 768),
    "7-bit product": lambda: integer_product(64),
    "8-bit product": lambda: integer_product(127),
    "pointwise": lambda: convolution(28, 96, 144, 1),
    "winograd": lambda: convolution(28, 64, 64, 3),
    "strided": lambda: convolution(28, 64, 128, 3, stride=2),
    "stem": lambda: convolution(112, 3, 64, 7, stride=2),
    "depthwise": lambda: convolution(28, 192, 192, 3, group=192),
    "depthwise 5x5": lambda: convolution(14, 240, 240, 5, group=240),
    "depthwise strided": lambda: convolution(56, 96, 96, 3, group=96, stride=2),
    "attention": attention,
}
QUICK = {
    ("product", "x86-64-v3"),
    ("7-bit product", "x86-64-v3"),
    ("attention", "x86-64-v3"),
    ("depthwise", "avx512vnni"),
    ("product", "aarch64-neon"),
}


def multiplying_loops(name, target):
    """Each with its schedule."""
    graph, constants = MODELS[name]()
    model = load(parse(graph, **constants))
    with guards.recording():
        shapes = [tuple(guards.free_size(n, 128) if isinstance(n, str) else n for n in p.shape) for p in model.inputs]
        types = {port.name: TensorType(port.dtype, shape) for port, shape in zip(model.inputs, shapes, strict=True)}
        (region,) = trace(model, types, None).regions
        numerics = Numerics("bf16" if name.startswith("bf16") else "f32")
        launches = partition(region.graph, Config(target, numerics=numerics)).launches
    for kernel in (launch.kernel.usual for launch in launches):
        if any(stage.reduce is not None for stage in kernel.stages):
            schedule = default_schedule(kernel, target, 2)
            text = assembly(emit(lower(kernel, schedule, target).program, "kernel"), target)
            for _, body in BLOCK_THAT_REPEATS.findall(text):
                if MULTIPLIES.search(body) and not (len(kernel.stages) > 1 and STORES.search(body)):
                    yield schedule, body


@pytest.mark.parametrize(
    ("name", "target"),
    [
        pytest.param(name, target, marks=() if (name, target) in QUICK else pytest.mark.slow)
        for name in MODELS
        for target in TARGETS
    ],
)
def test_a_default_keeps_its_sums_in_registers(name, target):
    loops = list(multiplying_loops(name, TARGETS[target]))
    assert loops
    assert not [(str(schedule), line) for schedule, body in loops for line in body.splitlines() if SPILLS.search(line)]
