"""What can be compiled before the first call: the inputs' shapes as far as they are known, and data to trace with."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tilewright.base.errors import InputError
from tilewright.compiler.ir.dtype import Array
from tilewright.compiler.ports import Port
from tilewright.compiler.runtime.coverage import SizeCoverage
from tilewright.compiler.runtime.inputs import Items, Shape, read_value, require_known
from tilewright.compiler.runtime.limits import require_memory
from tilewright.compiler.runtime.signature import Extent, Form, Free, Signature, show
from tilewright.compiler.runtime.variant import Leg, Sizes


class Expectation:
    """What the caller of `compile` has said about the inputs. `shapes` overrules the shapes of the `samples`."""

    def __init__(self, ports: Sequence[Port], shapes: Mapping[str, Any], samples: Mapping[str, Any]) -> None:
        for argument, name in ((shapes, "shapes"), (samples, "inputs")):
            if not isinstance(argument, Mapping):
                raise InputError(f"`{name}` must be a dict by input name, not a {type(argument).__name__}")
        require_known(samples, [port.name for port in ports], "input")
        self._samples = {port: read_value(port, samples[port.name]) for port in ports if port.name in samples}
        sampled = {port.name: shape for port, (_, shape) in self._samples.items() if isinstance(shape, tuple)}
        self.signature = Signature(ports, {**sampled, **shapes})
        self.has_made_up_data = False

    @property
    def open_inputs(self) -> list[str]:
        """Those of which too little is known to compile, each with its declared shape."""
        return [
            f"{port.name!r} {'' if port.shape is None else show(port.shape)}".rstrip()
            for port in self.signature.ports
            if not self.is_left_out(port) and self._extents(port) is None
        ]

    def form(self) -> Form:
        """Given that no input is open."""
        return self.signature.match(tuple(map(_first_shapes, self.signature.ports, self._all_extents())))[0]

    def coverage(self) -> tuple[Form, SizeCoverage]:
        form, extents = self.form(), self._all_extents()
        free = [
            extent
            for patterns, tensors in zip(form.patterns, extents, strict=True)
            for pattern, tensor in zip(patterns or (), tensors or (), strict=True)
            for part, extent in zip(pattern, tensor, strict=True)
            if isinstance(part, Free)
        ]
        return form, SizeCoverage(form.free, free)

    def data(self, form: Form, sizes: Sizes, leg: Leg) -> list[Array]:
        """For a region that must run before the trace can go on. Samples are repeated to size.

        Ones stand in for a missing sample: they suit masks, scales and counts, where zeros would empty the model.
        """
        arrays = []
        for port, shapes in zip(self.signature.ports, form.shapes(sizes), strict=True):
            samples, _ = self._samples.get(port, ([], None))
            for number, shape in enumerate(shapes or ()):
                sample = samples[number] if samples else np.ones(1, port.dtype.numpy)
                if not samples or sample.shape != shape:
                    self.has_made_up_data = True
                    require_memory(int(np.prod(shape, dtype=float)) * port.dtype.size, f"the input {port.name!r}")
                    sample = np.resize(sample, shape)
                arrays.append(sample)
        if self.has_made_up_data and leg.linked.image.may_never_end:
            raise InputError("the model's shapes depend on a loop that depends on data", "give sample `inputs`")
        return arrays

    def is_left_out(self, port: Port) -> bool:
        if port.name in self.signature.pins:
            return False
        return self._samples[port][1] is None if port in self._samples else port.has_default

    def _all_extents(self) -> list[Sequence[Sequence[Extent]] | None]:
        return [None if self.is_left_out(port) else self._extents(port) for port in self.signature.ports]

    def _extents(self, port: Port) -> Sequence[Sequence[Extent]] | None:
        """For each of the input's tensors."""
        _, sampled = self._samples.get(port, ([], None))
        if isinstance(sampled, Items):
            return sampled.shapes
        if port.kind == "optional" and port.name not in self.signature.pins:
            return None
        expected = self.signature.expected(port)
        return None if expected is None else [expected]


def _first_shapes(port: Port, tensors: Sequence[Sequence[Extent]] | None) -> Shape | Items | None:
    if tensors is None:
        return None
    shapes = tuple(tuple(e[0] if isinstance(e, range) else e for e in tensor) for tensor in tensors)
    return Items(shapes) if port.holds_sequence else shapes[0]
