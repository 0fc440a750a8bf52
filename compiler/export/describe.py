"""What the manifest says of a model's variants."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tilewright.compiler.build.ahead import AheadOfTime
from tilewright.compiler.ir.dim import Dims, Symbol, terms
from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.guards import LARGEST_SYMBOL
from tilewright.compiler.runtime.exported.manifest import Manifest, TensorSpec
from tilewright.compiler.runtime.inputs import Shape
from tilewright.compiler.runtime.signature import Free
from tilewright.compiler.runtime.variant import Variant


def manifest_of(model: AheadOfTime, name: str, freestanding: bool, provenance: str) -> Manifest:
    target, first = model.target, model.variants[0]
    inputs = [
        TensorSpec(
            port.name, port.dtype.value, tuple((e.name or e.place) if isinstance(e, Free) else e for e in tensors[0])
        )
        for port, tensors in zip(model.model.inputs, first.form.patterns, strict=True)
        if tensors is not None
    ]
    listed = model.model.listed_outputs
    outputs = [_output(output, [_result(each, output) for each in model.variants]) for output in listed]
    return Manifest(
        name=name,
        architecture=target.architecture,
        features=tuple(sorted(target.features)),
        precision=model.numerics.precision,
        threads=model.threads,
        freestanding=freestanding,
        provenance=provenance,
        inputs=tuple(inputs),
        outputs=tuple(outputs),
        max_rank=max(1, *(len(tensor.shape) for tensor in (*inputs, *outputs))),
        variants=tuple(map(_conditions, model.variants)),
        reads_data=any(len(variant.legs) > 1 for variant in model.variants),
        can_stop=not freestanding,
    )


def example_shapes(variants: Sequence[Variant]) -> list[Shape]:
    """Sizes of 1, or else the smallest that a variant was made for, and empty inputs only if there are no others."""
    form = variants[0].form
    ones = (1,) * len(form.free)
    served = [each.hints[: len(ones)] for each in variants]
    if any(len(each.legs) == 1 and each.accepts(ones) for each in variants):
        served.append(ones)
    smallest = min(served, key=lambda sizes: math.prod(sizes) or math.inf)
    return [shapes[0] for shapes in form.shapes(smallest) if shapes is not None]


def _result(variant: Variant, output: str) -> tuple[Dims, DType]:
    position = variant.positions[output]
    assert isinstance(position, int)
    return variant.legs[-1].wiring.results[position]


def _output(name: str, results: Sequence[tuple[Dims, DType]]) -> TensorSpec:
    """It has the highest rank of any variant. A size is a number only if all agree."""
    shapes, sizes = [shape for shape, _ in results], list[int | str]()
    for axis in range(max(map(len, shapes))):
        extents = [shape[axis] if axis < len(shape) else None for shape in shapes]
        if isinstance(extents[0], int) and len(set(extents)) == 1:
            sizes.append(extents[0])
        else:
            sizes.append(next((str(extent) for extent in extents if not isinstance(extent, int | None)), "?"))
    return TensorSpec(name, results[0][1].value, tuple(sizes))


def _conditions(variant: Variant) -> str:
    """The range of each free size, and then the guards that are no mere bounds."""
    lows, highs, others = dict[str, int](), dict[str, int](), []
    for guard in variant.guards:
        constant = dict(terms(guard.slack)).get((), 0)
        if not guard.nonzero and isinstance(size := guard.slack - constant, Symbol):
            lows[size.name] = max(-constant, lows.get(size.name, 0))
        elif not guard.nonzero and isinstance(size := constant - guard.slack, Symbol):
            highs[size.name] = min(constant, highs.get(size.name, LARGEST_SYMBOL))
        else:
            others.append(str(guard))
    return ", ".join([*(_bounds(name, low, highs.get(name, LARGEST_SYMBOL)) for name, low in lows.items()), *others])


def _bounds(name: str, low: int, high: int) -> str:
    if low == high:
        return f"{name} == {low}"
    return f"{low} <= {name}" + f" <= {high}" * (high < LARGEST_SYMBOL)
