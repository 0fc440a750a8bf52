"""The real inputs that a job under an error bound calibrates on, chooses by, and reports on: three parts of them."""

from __future__ import annotations

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xxhash

from tilewright.base.errors import InputError
from tilewright.compiler.frontend.load import OnnxModel
from tilewright.compiler.ir.dtype import Array
from tilewright.compiler.runtime.inputs import Reader

Inputs = Mapping[str, Any]

FEWEST_SAMPLES = 8
_MORE = "a few dozen inputs as the model meets them in use: --samples DIR, with one .npz file for each"


@dataclass(frozen=True)
class Samples:
    """`digest` tells them from others. They themselves never reach the log."""

    calibrating: Sequence[Inputs]
    choosing: Sequence[Inputs]
    judging: Sequence[Inputs]
    digest: str

    @staticmethod
    def split(model: OnnxModel, samples: Sequence[Inputs] | None) -> Samples:
        """Equal samples count once, or one could be judged on after it was calibrated on."""
        if samples is None:
            raise InputError("an error can be measured only on real inputs, and none are given", _MORE)
        distinct = {}
        for number, sample in enumerate(samples):
            arrays = _arrays(model, number, sample)
            if any(array.size > 1 and (array != array.flat[0]).any() for array in arrays) or _are_scalars(arrays):
                distinct[_digest(arrays)] = sample
        if len(distinct) < FEWEST_SAMPLES:
            problem = f"an error bound needs at least {FEWEST_SAMPLES} real samples, and has {len(distinct)}"
            if len(distinct) < len(samples):
                problem += f": the other {len(samples) - len(distinct)} repeat one, or hold a single value throughout"
            raise InputError(problem, _MORE)
        names = sorted(distinct)
        random.Random(0).shuffle(names)
        kept = [distinct[name] for name in names]
        first, second = len(kept) * 3 // 8, len(kept) * 5 // 8
        digest = xxhash.xxh3_128_hexdigest("".join(names).encode())
        return Samples(kept[:first], kept[first:second], kept[second:], digest)


def typical(model: OnnxModel, samples: Sequence[Inputs]) -> Inputs:
    """The one of the median size."""
    sizes = [sum(array.size for array in _arrays(model, number, each)) for number, each in enumerate(samples)]
    return samples[int(np.argsort(sizes, kind="stable")[len(sizes) // 2])]


def _arrays(model: OnnxModel, number: int, sample: object) -> Sequence[Array]:
    if not isinstance(sample, Mapping):
        raise InputError(f"sample {number} is a {type(sample).__name__}, and no dict of arrays by input name", _MORE)
    try:
        arrays, _ = Reader(model.inputs).read(sample)
    except InputError as error:
        raise InputError(f"sample {number} does not fit the model: {error.message}", error.remedy) from None
    if any(array.dtype.kind == "f" and np.isnan(array).any() for array in arrays):
        raise InputError(f"sample {number} holds NaN, on which no error can be measured", "leave it out")
    return arrays


def _are_scalars(arrays: Sequence[Array]) -> bool:
    return all(array.size <= 1 for array in arrays)


def _digest(arrays: Sequence[Array]) -> str:
    digest = xxhash.xxh3_128()
    for array in arrays:
        digest.update(repr(array.shape).encode() + array.tobytes())
    return digest.hexdigest()
