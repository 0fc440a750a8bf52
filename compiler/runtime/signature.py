"""The shapes that a compiled model accepts, and which of their sizes arrive at run time."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from itertools import compress
from typing import Any, NamedTuple

from tilewright.base.errors import InputError
from tilewright.compiler.ir.guards import LARGEST_SYMBOL
from tilewright.compiler.ports import Port
from tilewright.compiler.runtime.inputs import Given, Items, Shape, require_known

# What exporters write for a dimension that they have no name for. Two of these have nothing to do with each other.
_NO_NAMES = frozenset({"", "?", "*", "-1", "None"})


class Free(NamedTuple):
    """A size that arrives at run time: `place` says where, and `name` is the model's name for it, if it has one."""

    place: str
    name: str | None


Pattern = tuple[int | Free, ...]
Extent = int | range
ANY_SIZE = range(LARGEST_SYMBOL + 1)  # Told from an equal range by its identity.


class Form(NamedTuple):
    """All that is fixed about a call. For each input: None if it is left out, else a pattern for each tensor."""

    patterns: tuple[tuple[Pattern, ...] | None, ...]

    @property
    def free(self) -> list[Free]:
        return [e for tensors in self.patterns for pattern in tensors or () for e in pattern if isinstance(e, Free)]

    def shapes(self, sizes: Sequence[int]) -> list[list[Shape] | None]:
        """With these values for its free sizes."""
        values = iter(sizes)

        def filled(pattern: Pattern) -> Shape:
            return tuple(next(values) if isinstance(extent, Free) else extent for extent in pattern)

        return [None if tensors is None else [filled(pattern) for pattern in tensors] for tensors in self.patterns]


class _Template(NamedTuple):
    """A pattern, ready to be matched quickly: a decoder brings dozens of new shapes with every token."""

    pattern: Pattern
    is_fixed: list[bool]
    is_free: list[bool]
    fixed: Shape

    def fits(self, shape: Shape) -> bool:
        return len(shape) == len(self.pattern) and tuple(compress(shape, self.is_fixed)) == self.fixed


class Signature:
    """`pins` fixes inputs' shapes beyond what the model declares. A size that is pinned to a range stays free."""

    def __init__(self, ports: Sequence[Port], pins: Mapping[str, Any]) -> None:
        by_name = {port.name: port for port in ports}
        require_known(pins, by_name, "input")
        self.ports = ports
        self._usual: dict[str, _Template] = {}
        self.pins = {name: _read_pin(by_name[name], pin) for name, pin in pins.items()}
        # Other inputs follow a pinned dimension of the same name.
        extents: dict[str, set[Extent]] = {}
        for name, pin in self.pins.items():
            for dimension, extent in zip(_names(by_name[name], len(pin)), pin, strict=True):
                if dimension is not None:
                    extents.setdefault(dimension, set()).add(extent)
        self._followed = {dimension: extent for dimension, (extent, *others) in extents.items() if not others}

    def match(self, given: Given) -> tuple[Form, tuple[int, ...]]:
        """The form of a call, and the values of its free sizes."""
        missing = [
            port.name
            for port, shapes in zip(self.ports, given, strict=True)
            if shapes is None and not port.has_default and port.kind != "optional"
        ]
        if missing:
            listed = ", ".join(map(repr, missing))
            raise InputError(f"the inputs {listed} are missing" if missing[1:] else f"the input {listed} is missing")
        sizes: list[int] = []
        patterns = [
            None if shapes is None else self._patterns(port, shapes, sizes)
            for port, shapes in zip(self.ports, given, strict=True)
        ]
        return Form(tuple(patterns)), tuple(sizes)

    def expected(self, port: Port, otherwise: Extent | None = None) -> tuple[Extent, ...] | None:
        """The input's shape, if the model and the pins leave none of it open, or `otherwise` fills what they do."""
        if port.name in self.pins:
            return self.pins[port.name]
        if port.shape is None or port.holds_sequence:
            return None
        extents = [e if isinstance(e, int) else self._followed.get(e or "", otherwise) for e in port.shape]
        return None if None in extents else tuple(extent for extent in extents if extent is not None)

    def _patterns(self, port: Port, shapes: Shape | Items, sizes: list[int]) -> tuple[Pattern, ...]:
        if shapes == (1,) and port.shape == ():  # A scalar, as ONNX Runtime takes them.
            shapes = ()
        if isinstance(shapes, Items):
            templates = [(self._template(port, number, shape), shape) for number, shape in enumerate(shapes.shapes)]
        elif (usual := self._usual.get(port.name)) is not None and usual.fits(shapes):
            templates = [(usual, shapes)]
        else:
            templates = [(self._template(port, 0, shapes), shapes)]
        for template, shape in templates:
            sizes += compress(shape, template.is_free)
        return tuple([template.pattern for template, _ in templates])

    def _template(self, port: Port, number: int, shape: Shape) -> _Template:
        _check_declared(port, shape)
        fixed, names, label = self._fixed(port, shape), _names(port, len(shape)), label_of(port, number)
        pattern = tuple(e if fixed[axis] else Free(f"{label}.{axis}", names[axis]) for axis, e in enumerate(shape))
        template = _Template(pattern, fixed, [not each for each in fixed], tuple(compress(shape, fixed)))
        if not any(isinstance(self._followed.get(e.name or ""), int) for e in pattern if isinstance(e, Free)):
            self._usual[port.name] = template  # Every shape that fits it would give this very pattern.
        return template

    def _fixed(self, port: Port, shape: Shape) -> list[bool]:
        pin = self.pins.get(port.name)
        if pin is None:
            declared = port.shape or (None,) * len(shape)
            fixed = [self._followed.get(e) if isinstance(e, str) else e for e in declared]
            return [extent == actual for extent, actual in zip(fixed, shape, strict=True)]
        if not _fits(shape, pin):
            raise InputError(
                f"the input {port.name!r} has the shape {show(shape)}, but the model was compiled for {show(pin)}",
                "compile without `shapes` and `inputs`, or with a range, to serve other sizes",
            )
        return [isinstance(extent, int) for extent in pin]


def label_of(port: Port, number: int) -> str:
    return f"{port.name}[{number}]" if port.holds_sequence else port.name


def show(shape: Sequence[object]) -> str:
    return f"[{', '.join('?' if extent is None else str(extent) for extent in shape)}]"


def disagreements(form: Form, sizes: Sequence[int]) -> list[str]:
    """The dimensions of one name that differ in size. Exporters reuse names freely, so this alone is no error."""
    found: dict[str, dict[int, str]] = {}
    for free, size in zip(form.free, sizes, strict=True):
        if free.name is not None:
            tensor, _, axis = free.place.rpartition(".")
            found.setdefault(free.name, {}).setdefault(size, f"{size} in axis {axis} of {tensor!r}")
    return [f"the dimension {name!r} is {' but '.join(seen.values())}" for name, seen in found.items() if len(seen) > 1]


def _names(port: Port, rank: int) -> list[str | None]:
    """The items of a sequence differ in size, whatever their dimensions are called."""
    if port.shape is None or port.holds_sequence:
        return [None] * rank
    return [extent if isinstance(extent, str) and extent not in _NO_NAMES else None for extent in port.shape]


def _fits(shape: Sequence[Extent], pattern: Sequence[object]) -> bool:
    return len(shape) == len(pattern) and all(a == e for a, e in zip(shape, pattern, strict=True) if isinstance(e, int))


def _check_declared(port: Port, shape: Sequence[Extent]) -> None:
    if port.shape is not None and not _fits(shape, port.shape):
        problem = "shape" if len(shape) == len(port.shape) else f"rank {len(port.shape)} and the shape"
        raise InputError(f"the input {port.name!r} must have the {problem} {show(port.shape)}, but has {show(shape)}")


def _read_pin(port: Port, pin: Any) -> tuple[Extent, ...]:
    if port.holds_sequence:
        raise InputError(f"the input {port.name!r} is a sequence, and has no one shape", "give a sample in `inputs`")
    try:
        extents = tuple(_read_extent(extent) for extent in pin)
    except (TypeError, ValueError, OverflowError):
        raise InputError(
            f"{pin!r} is no shape for the input {port.name!r}",
            "a tuple of sizes from 0 up, or of ranges that hold some: (1, 128) or (1, range(1, 513))",
        ) from None
    _check_declared(port, extents)
    return extents


def _read_extent(extent: Any) -> Extent:
    sizes = extent if isinstance(extent, range) else range(operator.index(extent), operator.index(extent) + 1)
    if not sizes or min(sizes[0], sizes[-1]) < 0 or isinstance(extent, bool):
        raise ValueError(extent)
    return sizes[0] if len(sizes) == 1 else sizes if sizes.step > 0 else sizes[::-1]
