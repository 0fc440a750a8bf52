"""Whether another build of a model computes what the original does, to float rounding."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence

import numpy as np

from tilewright.compiler.difference import HALF_ROUNDING, WINOGRAD_ROUNDING, difference
from tilewright.compiler.ir.dtype import Array, DType
from tilewright.compiler.ir.evaluate import evaluate
from tilewright.compiler.ir.graph import Constant, Tensor
from tilewright.compiler.ir.program import Launch, Loop, Program, Step
from tilewright.compiler.numerics import Numerics

JITTER = 2**-20  # Of each weight: a few units in the last place.
AMPLIFICATION_MARGIN = 4


def agrees(
    actual: Sequence[Array], original: Sequence[Array], jittered: Callable[[], Sequence[Array]], numerics: Numerics
) -> bool:
    """A model that quantizes as it runs amplifies rounding. Its outputs with `jittered` weights show by how much."""
    least = HALF_ROUNDING[DType.BF16] if numerics.precision == "bf16" else WINOGRAD_ROUNDING
    shaken = functools.cache(jittered)
    for number, (ours, theirs) in enumerate(zip(actual, original, strict=True)):
        found = difference(ours, theirs)
        if found.largest <= max(least, HALF_ROUNDING.get(DType.of(theirs.dtype), 0)):
            continue
        if not found.relative < AMPLIFICATION_MARGIN * difference(shaken()[number], theirs).relative:
            return False
    return True


def with_jittered_weights(program: Program) -> Program:
    """The same kernels, and so the same code."""

    @functools.cache
    def jittered(weight: Tensor) -> Tensor:
        def load() -> Array:
            values = evaluate(weight)
            noise = np.random.default_rng(0).random(values.shape, np.float32) - np.float32(0.5)
            return np.asarray(values * (1 + JITTER * noise), np.float32)

        return Tensor(weight.dtype, weight.shape, Constant(load)) if weight.dtype is DType.F32 else weight

    def shaken(step: Step) -> Step:
        if isinstance(step, Launch):
            buffers = tuple(jittered(each) if isinstance(each, Tensor) else each for each in step.buffers)
            return dataclasses.replace(step, buffers=buffers)
        return dataclasses.replace(step, body=tuple(map(shaken, step.body))) if isinstance(step, Loop) else step

    return dataclasses.replace(program, steps=tuple(map(shaken, program.steps)))
