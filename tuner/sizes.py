"""The input sizes that a job tunes for, and sample inputs of those sizes."""

from __future__ import annotations

import itertools
import math
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tilewright.compiler.errors import InputError
from tilewright.compiler.frontend.model import Model, Port
from tilewright.compiler.ir.dtype import Array
from tilewright.compiler.runtime.limits import require_memory
from tilewright.db.rows import Shapes

Shape = tuple[int, ...]
Dimension = str | tuple[str, int]  # A name that inputs may share, or else an input and one of its axes.

MOST_SIZES = 64


def show_shapes(shapes: Mapping[str, Shape]) -> str:
    return " ".join(f"{name}={_show(shape)}" for name, shape in shapes.items()) or "its only size"


def _show(shape: Sequence[object]) -> str:
    return "x".join("?" if size is None else str(size) for size in shape) or "scalar"


def sizes_to_tune(model: Model, shapes: Mapping[str, Any], inputs: Mapping[str, Any]) -> list[Shapes]:
    """The shapes of the model's tensor inputs, once for each size.

    An entry of `shapes` is a shape, `(1, 128)`; a tuple with lists of sizes, `([1, 4], [16, 64])`, which stands for
    every combination; or several shapes, `[(1, 16), (4, 64)]`, which pair up with those of the other inputs.
    An input that is not mentioned follows those that share its named dimensions, or else its array in `inputs`.
    """
    ports = {port.name: port for port in model.inputs}
    for name in (*shapes, *inputs):
        if name not in ports:
            raise InputError(f"the model has no input {name!r}", f"one of {', '.join(map(repr, ports))}")
    asked = {name: _alternatives(name, entry) for name, entry in shapes.items()}
    count = max(map(len, asked.values()), default=1)
    if any(len(options) not in (1, count) for options in asked.values()):
        counts = ", ".join(f"{len(options)} for {name!r}" for name, options in asked.items())
        raise InputError(f"the inputs have different numbers of shapes: {counts}", "give each one shape, or as many")
    sizes = [_complete(model, {n: s[at % len(s)] for n, s in asked.items()}, inputs) for at in range(count)]
    return [size for at, size in enumerate(sizes) if size not in sizes[:at]]


def _alternatives(name: str, entry: Any) -> list[Shape]:
    def is_list(value: Any) -> bool:
        return isinstance(value, list | tuple | np.ndarray) and getattr(value, "ndim", 1) > 0

    def is_size(value: Any) -> bool:
        return isinstance(value, numbers.Integral) and not isinstance(value, bool) and int(value) >= 0

    found: list[Any] = []
    if is_list(entry):
        is_product = isinstance(entry, tuple) and all(isinstance(item, list) for item in entry)
        if len(entry) and all(map(is_list, entry)) and not is_product:
            found = [shape for item in entry for shape in _alternatives(name, tuple(item))]
        else:
            product = itertools.product(*[item if is_list(item) else [item] for item in entry])
            found = list(itertools.islice(product, MOST_SIZES + 1))
    if not found or not all(is_size(size) for shape in found for size in shape):
        raise InputError(
            f"{entry!r} is no shape to tune input {name!r} at", "(1, 128), or (1, [16, 128]) for two sizes"
        )
    if len(found) > MOST_SIZES:
        raise InputError(f"input {name!r} has more than {MOST_SIZES} shapes to tune", "a few; a run takes the nearest")
    return [tuple(map(int, shape)) for shape in found]


def _complete(model: Model, asked: Shapes, inputs: Mapping[str, Any]) -> Shapes:
    tensors = [port for port in model.inputs if not port.holds_sequence]
    sampled = {port.name: np.shape(inputs[port.name]) for port in tensors if inputs.get(port.name) is not None}
    known = _dimensions(tensors, sampled) | _dimensions(tensors, asked)
    for port in model.inputs:
        if port.holds_sequence and (port.name in asked or (port.kind != "optional" and port.name not in inputs)):
            raise InputError(f"input {port.name!r} is a sequence, and tuning needs a sample of it", "--inputs FILE.npz")
    given = sampled | asked
    needed = [port for port in tensors if port.name in given or (port.kind == "tensor" and not port.has_default)]
    return {port.name: asked.get(port.name) or _shape_of(port, known, given.get(port.name)) for port in needed}


def _dimensions(ports: Sequence[Port], shapes: Shapes) -> dict[Dimension, int]:
    """The sizes that these shapes give to free dimensions."""
    known: dict[Dimension, int] = {}
    for port in ports:
        if port.name not in shapes or port.shape is None:
            continue
        shape = shapes[port.name]
        fits = all(own == size for own, size in zip(port.shape, shape, strict=False) if isinstance(own, int))
        if len(shape) != len(port.shape) or not fits:
            raise InputError(f"input {port.name!r} has the shape {_show(port.shape)}, and {_show(shape)} does not fit")
        for axis, (own, size) in enumerate(zip(port.shape, shape, strict=True)):
            if not isinstance(own, int):
                known.setdefault(own or (port.name, axis), size)
    return known


def _shape_of(port: Port, known: Mapping[Dimension, int], given: Shape | None) -> Shape:
    if port.shape is None:
        if given is None:
            remedy = f"--shape {port.name}=1x128, or --inputs FILE.npz"
            raise InputError(f"input {port.name!r} declares no shape, and tuning needs one", remedy)
        return given
    sizes = [own if isinstance(own, int) else known.get(own or (port.name, n)) for n, own in enumerate(port.shape)]
    if None in sizes:
        axis = sizes.index(None)
        which = repr(port.shape[axis]) if port.shape[axis] else f"at axis {axis}"
        example = [(128 if n else 1) if size is None else size for n, size in enumerate(sizes)]
        raise InputError(
            f"input {port.name!r} has a free dimension {which}, and tuning needs a size for it.",
            f"--shape {port.name}={_show(example)}",
        )
    return tuple(size or 0 for size in sizes)


def sample_inputs(model: Model, shapes: Shapes, given: Mapping[str, Any], integer: int) -> dict[str, Any]:
    """The given arrays, repeated or cut to these shapes. Other floats are random, and other integers all `integer`."""
    generator, samples = np.random.default_rng(0), dict(given)
    for port in model.inputs:
        if port.name not in shapes:
            continue
        shape = shapes[port.name]
        require_memory(math.prod(shape) * port.dtype.size, f"input {port.name!r}")
        sample: Array
        if given.get(port.name) is not None:
            sample = np.resize(given[port.name], shape)
        elif port.dtype.is_float:
            sample = generator.random(shape, np.float32).astype(port.dtype.numpy)
        else:
            sample = np.full(shape, integer, port.dtype.numpy)
        samples[port.name] = sample
    return samples
