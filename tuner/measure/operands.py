"""Made-up arguments for a kernel, and the check of what a candidate computes from them."""

from __future__ import annotations

import math

import numpy as np

from tilewright.compiler.difference import ROUNDING, difference
from tilewright.compiler.ir import dim
from tilewright.compiler.ir.dim import Loaded
from tilewright.compiler.ir.dtype import Array, DType
from tilewright.compiler.ir.expr import Call, Check
from tilewright.compiler.ir.kernel import Kernel
from tilewright.compiler.ir.loops import Buffer
from tilewright.compiler.ir.term import walk
from tilewright.compiler.runtime.memory import allocate

PERIOD = (
    65521  # Large arrays repeat one random block. Its length is prime, so no stride of a kernel keeps step with it.
)
HALF_TOLERANCES = {DType.F16: 2**-8, DType.BF16: 2**-5}  # Four units in the last place.
MOST_ROUNDING_FLIPS = 0.01  # The share of integers that may be off by one, where they are rounded from such sums.


def steering(kernel: Kernel) -> set[Buffer]:
    """The buffers whose values decide what the kernel reads, or whether it fails."""
    if kernel.routine is not None:
        return set(kernel.buffers)
    conditions = tuple(check.ok for check in walk(kernel.stages, Check))
    return set(walk((*walk(kernel.stages, Loaded), *conditions), Buffer))


def index_ranges(kernel: Kernel) -> list[range]:
    """Values for integers that steer, the most varied first. Those that the kernel accepts are valid."""
    code = kernel.stages if kernel.routine is None else kernel.routine.body
    extents = [dim.value_of(loaded.extent) for loaded in walk(code, Loaded)]
    return [range(max(min(extents, default=2), 1)), range(1, 2), range(1)]


def make_operands(kernel: Kernel, indices: range) -> list[Array]:
    """Weights are scaled so that sums stay near 1, where an activation still tells a right one from a wrong one."""
    generator, steered = np.random.default_rng(0), steering(kernel)
    steps = max((math.prod(dim.value_of(axis.extent) for axis in s.reduce_axes) for s in kernel.stages), default=1)
    positive = any(call.op in ("sqrt", "log", "pow") for call in walk(kernel.stages, Call))  # NaN would hide faults.
    operands = []
    for buffer in kernel.buffers:
        size, dtype = dim.value_of(buffer.size), buffer.dtype
        if buffer.role == "output":
            operands.append(clear(_empty(size, dtype)))
        elif dtype.is_integer and buffer in steered:
            values = generator.integers(indices.start, min(indices.stop, int(dtype.highest) + 1), min(size, PERIOD))
            operands.append(_repeated(values, size, dtype))
        else:
            scale = max(steps, 1) ** -0.5 if buffer.role == "constant" else 1
            operands.append(noise(generator, size, dtype, scale / 8 if positive else -scale, scale))
    return operands


def noise(generator: np.random.Generator, size: int, dtype: DType, low: float, high: float) -> Array:
    """`low` and `high` bound floats. Integers are small, and of both signs."""
    count = min(size, PERIOD)
    if dtype.is_float:
        return _repeated(generator.uniform(low, high, count), size, dtype)
    least, most = int(max(dtype.lowest, -100)), int(min(dtype.highest, 100))
    return _repeated(generator.integers(least, most, count, endpoint=True), size, dtype)


def _empty(size: int, dtype: DType) -> Array:
    return allocate(size * dtype.size, "a kernel's operand").view(dtype.numpy)


def _repeated(block: Array, size: int, dtype: DType) -> Array:
    array, block = _empty(size, dtype), block.astype(dtype.numpy)
    for start in range(0, size, PERIOD):
        array[start : start + PERIOD] = block[: size - start]
    return array


def clear(output: Array) -> Array:
    """Mark every element as not written. A kernel may fill only a part of its output, but always the same part."""
    output[...] = np.nan if DType.of(output.dtype).is_float else 5
    return output


def agrees(kernel: Kernel, actual: Array, expected: Array) -> bool:
    dtype = DType.of(expected.dtype)
    if np.array_equal(actual.view(np.uint8), expected.view(np.uint8)):
        return True
    if not dtype.is_float:
        rounded = any(stage.reduce is not None and stage.reduce.dtype.is_float for stage in kernel.stages)
        differs = actual != expected
        steps = np.abs(actual[differs].astype(np.float64) - expected[differs].astype(np.float64))
        return rounded and bool(np.all(steps <= 1)) and steps.size <= MOST_ROUNDING_FLIPS * expected.size
    return difference(actual, expected).largest <= HALF_TOLERANCES.get(dtype, ROUNDING)
