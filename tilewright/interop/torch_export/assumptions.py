"""What the exporter took for granted of the free sizes. The ONNX model is wrong elsewhere, and does not say so."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import sympy  # type: ignore[import-untyped]
import torch

Place = tuple[int, int]  # The position of an input, and an axis. An integer counts as a shape with one axis.


def shape_of(value: Any) -> tuple[Any, ...]:
    return tuple(value.shape) if isinstance(value, torch.Tensor) else (value,)


class Assumptions:
    """They come from each `if` on a size, in the module or in a decomposition. Take them after `translate`."""

    def __init__(self, program: torch.export.ExportedProgram) -> None:
        values = {node.name: node.meta["val"] for node in program.graph.find_nodes(op="placeholder")}
        self._sizes: dict[Place, Any] = {
            (at, axis): size
            for at, name in enumerate(program.graph_signature.user_inputs)
            for axis, size in enumerate(shape_of(values[name]))
        }
        free = [size.node for size in self._sizes.values() if isinstance(size, torch.SymInt)]
        self._conditions = [guard.expr for guard in free[0].shape_env.guards] if free else []

    def admit(self, sizes: Mapping[Place, int]) -> bool:
        """False if these sizes break one, whatever the others are."""
        symbols = {}
        for place, size in sizes.items():
            traced = self._sizes[place]
            if isinstance(traced, int):
                if traced != size:
                    return False
            elif size in traced.node.shape_env.bound_sympy(traced.node.expr):
                symbols[traced.node._expr] = sympy.Integer(size)  # `expr` has lost what makes two symbols equal.
            else:
                return False
        return not any(condition.xreplace(symbols) is sympy.false for condition in self._conditions)
