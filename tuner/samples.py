"""The real inputs that a job under an error bound calibrates on, chooses by, and reports on: three parts of them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xxhash

from tilewright.base.errors import InputError
from tilewright.compiler.frontend.load import OnnxModel
from tilewright.compiler.ir.dtype import Array
from tilewright.compiler.numerics import Numerics
from tilewright.compiler.runtime.expectation import Expectation
from tilewright.compiler.runtime.inputs import Reader

Inputs = Mapping[str, Any]

FEWEST_SAMPLES = 8
FAR = 2  # Times as large, or as small.
_MORE = "a few dozen inputs as the model meets them in use: --samples DIR, with one .npz file for each"


@dataclass(frozen=True)
class Samples:
    """`digest` tells them from others. They never reach the log."""

    calibrating: Sequence[Inputs]
    choosing: Sequence[Inputs]
    judging: Sequence[Inputs]
    digest: str

    @staticmethod
    def under(numerics: Numerics, model: OnnxModel, samples: Sequence[Inputs] | None) -> Samples | None:
        """None without an error bound. Equal samples count once, or one could judge what it has calibrated."""
        if not numerics.max_error:
            return None
        if samples is None:
            raise InputError("an error can be measured only on real inputs, and none are given", _MORE)
        arrays = [_arrays(model, number, sample) for number, sample in enumerate(samples)]
        distinct = {digest: at for at, each in enumerate(arrays) if (digest := digest_if_telling(each))}
        if len(distinct) < FEWEST_SAMPLES:
            problem = f"an error bound needs at least {FEWEST_SAMPLES} real samples, and has {len(distinct)}"
            if others := len(samples) - len(distinct):
                problem += f": the other {others} repeat one, hold NaN, or hold a single value throughout"
            raise InputError(problem, _MORE)
        digests = sorted(distinct)  # An order that has nothing to do with the user's.
        kept = [samples[distinct[digest]] for digest in digests]
        first, second = len(kept) * 3 // 8, len(kept) * 5 // 8
        return Samples(
            kept[:first], kept[first:second], kept[second:], xxhash.xxh3_128_hexdigest("".join(digests).encode())
        )


def with_samples(
    model: OnnxModel, shapes: Mapping[str, Any], inputs: Inputs, samples: Sequence[Inputs] | None
) -> tuple[Mapping[str, Any], Inputs]:
    """The shapes and inputs of a job. What the user has left out follows from the sample of the median size.

    Where the smallest or the largest tenth of the samples are far from that size, theirs is tuned too.
    """
    if samples is None or inputs:
        return shapes, inputs
    if not samples:
        raise InputError("there are no samples", _MORE)
    sizes = [sum(array.size for array in _arrays(model, number, sample)) for number, sample in enumerate(samples)]
    order = np.argsort(sizes, kind="stable")
    middle, *ends = (int(order[int(share * len(order))]) for share in (0.5, 0.1, 0.9))
    far = [at for at in ends if max(sizes[at], sizes[middle]) >= FAR * min(sizes[at], sizes[middle]) > 0]
    tuned = [samples[at] for at in (middle, *far)]
    names = [port.name for port in model.inputs if port.kind == "tensor" and all(port.name in each for each in tuned)]
    own = {name: [np.shape(each[name]) for each in tuned] for name in names if np.ndim(tuned[0][name])}
    return shapes or (own if far else {}), tuned[0]


def _arrays(model: OnnxModel, number: int, sample: object) -> Sequence[Array]:
    if not isinstance(sample, Mapping):
        raise InputError(f"sample {number} is a {type(sample).__name__}, and no dict of arrays by input name", _MORE)
    try:
        arrays, given = Reader(model.inputs).read(sample)
        Expectation(model.inputs, {}, {}).signature.match(given)
    except InputError as error:
        raise InputError(f"sample {number} does not fit the model: {error.message}", error.remedy) from None
    return arrays


def digest_if_telling(arrays: Sequence[Array]) -> str | None:
    """None for a sample on which no error can be measured: one with NaN, or a blank such as warms a model up."""
    tensors = [array for array in arrays if array.size > 1]
    if tensors and all((array == array.flat[0]).all() for array in tensors):
        return None
    if any(array.dtype.kind == "f" and np.isnan(array).any() for array in arrays):
        return None
    digest = xxhash.xxh3_128()
    for array in arrays:
        digest.update(repr(array.shape).encode() + array.tobytes())
    return digest.hexdigest()
