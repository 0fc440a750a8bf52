"""The input sizes that a job tunes for, and sample inputs of those sizes."""

from __future__ import annotations

import itertools
import math
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tilewright.base.errors import InputError
from tilewright.base.text import show_shape
from tilewright.compiler.frontend.load import OnnxModel
from tilewright.compiler.ir.dtype import Array
from tilewright.compiler.ports import Port
from tilewright.compiler.runtime.inputs import Shape, read_value, require_known
from tilewright.compiler.runtime.limits import require_memory
from tilewright.db.rows import Shapes

MOST_SIZES = 64


def sizes_to_tune(
    model: OnnxModel, shapes: Mapping[str, Any], inputs: Mapping[str, Any], purpose: str = "tuning"
) -> list[Shapes]:
    """The shapes of the model's tensor inputs, once for each size.

    An entry of `shapes` is a shape, `(1, 128)`; a tuple with lists of sizes, `([1, 4], [16, 64])`, which stands for
    every combination; or several shapes, `[(1, 16), (4, 64)]`, which pair up with those of the other inputs.
    An input that is not mentioned follows those that share its named dimensions, or else its array in `inputs`.
    """
    require_known({**shapes, **inputs}, [port.name for port in model.inputs], "input")
    asked = {name: _alternatives(name, entry) for name, entry in shapes.items()}
    count = max(map(len, asked.values()), default=1)
    if any(len(options) not in (1, count) for options in asked.values()):
        counts = ", ".join(f"{len(options)} for {name!r}" for name, options in asked.items())
        raise InputError(f"the inputs have different numbers of shapes: {counts}", "give each one shape, or as many")
    sizes = [_complete(model, {n: s[at % len(s)] for n, s in asked.items()}, inputs, purpose) for at in range(count)]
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


def _complete(model: OnnxModel, asked: Shapes, inputs: Mapping[str, Any], purpose: str) -> Shapes:
    sampled = {port.name: read_value(port, inputs[port.name])[1] for port in model.inputs if port.name in inputs}
    own = {name: shape for name, shape in sampled.items() if isinstance(shape, tuple)} | asked
    followed = _named_sizes(model.inputs, asked)
    fallback = _named_sizes(model.inputs, own)
    shapes = {}
    for port in model.inputs:
        if port.holds_sequence:
            if port.name in asked or (port.kind != "optional" and port.name not in inputs):
                problem = f"input {port.name!r} is a sequence, and {purpose} needs a sample of it"
                raise InputError(problem, "--inputs FILE.npz")
        elif port.name in asked or (port.name in own and port.shape is None):
            shapes[port.name] = own[port.name]
        elif port.name in own:
            pairs = zip(port.shape or (), own[port.name], strict=True)
            shapes[port.name] = tuple(followed.get(declared, size) for declared, size in pairs)
        elif port.kind == "tensor" and not port.has_default:
            shapes[port.name] = _declared_shape(port, fallback | followed, purpose)
        require_memory(math.prod(shapes.get(port.name, ())) * port.dtype.size, f"input {port.name!r}")
    return shapes


def _named_sizes(ports: Sequence[Port], shapes: Shapes) -> dict[object, int]:
    """The size that these shapes give to each named dimension. Exporters reuse names, so some get no one size."""
    found: dict[object, set[int]] = {}
    for port in ports:
        if port.name not in shapes or port.shape is None:
            continue
        shape = shapes[port.name]
        pairs = list(zip(port.shape, shape, strict=False))
        if len(shape) != len(port.shape) or any(isinstance(own, int) and own != size for own, size in pairs):
            raise InputError(
                f"input {port.name!r} has the shape {show_shape(port.shape)}, and {show_shape(shape)} does not fit"
            )
        for declared, size in pairs:
            if isinstance(declared, str) and any(map(str.isalpha, declared)):
                found.setdefault(declared, set()).add(size)
    return {name: size for name, (size, *others) in found.items() if not others}


def _declared_shape(port: Port, known: Mapping[object, int], purpose: str) -> Shape:
    if port.shape is None:
        remedy = f"--shape {port.name}=1x128, or --inputs FILE.npz"
        raise InputError(f"input {port.name!r} declares no shape, and {purpose} needs one", remedy)
    sizes = [declared if isinstance(declared, int) else known.get(declared) for declared in port.shape]
    example = tuple((128 if axis else 1) if size is None else size for axis, size in enumerate(sizes))
    if None in sizes:
        axis = sizes.index(None)
        which = repr(port.shape[axis]) if port.shape[axis] else f"at axis {axis}"
        problem = f"input {port.name!r} has a free dimension {which}, and {purpose} needs a size for it."
        raise InputError(problem, f"--shape {port.name}={show_shape(example)}")
    return example


def sample_inputs(model: OnnxModel, shapes: Shapes, given: Mapping[str, Any], integer: int) -> dict[str, Any]:
    """The given arrays, repeated or cut to these shapes. Other floats are random, and other integers all `integer`."""
    generator, samples = np.random.default_rng(0), dict(given)
    for port in model.inputs:
        if port.name not in shapes:
            continue
        shape = shapes[port.name]
        sample: Array
        if given.get(port.name) is not None:
            sample = np.resize(read_value(port, given[port.name])[0][0], shape)
        elif port.dtype.is_float:
            sample = generator.random(shape, np.float32).astype(port.dtype.numpy)
        else:
            sample = np.full(shape, integer, port.dtype.numpy)
        samples[port.name] = sample
    return samples
