"""Models that are another one with a changed graph."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from tilewright.compiler.frontend.load import OnnxModel
from tilewright.compiler.ir.term import cached
from tilewright.compiler.ports import Declaration, Header, Port
from tilewright.compiler.runtime import cache
from tilewright.compiler.runtime.inputs import require_known

if TYPE_CHECKING:
    from tilewright.compiler.frontend.model import Body


class DerivedModel(OnnxModel):
    """It has the original's weights and tuning records. In the cache, its `purpose` and ports tell it from others."""

    def __init__(
        self,
        original: OnnxModel,
        purpose: str,
        inputs: Sequence[Port],
        outputs: Sequence[Declaration],
        change: Callable[[Body], Body] = lambda body: body,
    ) -> None:
        names = tuple(output.name for output in outputs)
        ports = tuple(inputs), tuple(outputs), names
        labels = {name: each for name, each in original.labels.items() if name in names}
        header = Header(original.name, *ports, original.initializers, original.opsets, original.structure, labels)
        digest = original.digest and cache.digest(original.digest, purpose, ascii(ports))
        super().__init__(original.name, header, digest, original._source)
        self._original, self._change = original, change

    @property
    def body(self) -> Body:
        return self._changed

    @cached
    def _changed(self) -> Body:
        return replace(self._change(self._original.body), outputs=self.listed_outputs)


def with_outputs(model: OnnxModel, names: Sequence[str]) -> OnnxModel:
    """The model that computes only what these outputs need."""
    require_known(names, [output.name for output in model.outputs], "output")
    kept = [output for output in model.outputs if output.name in names]
    return model if len(kept) == len(model.outputs) else DerivedModel(model, "some outputs", model.inputs, kept)
