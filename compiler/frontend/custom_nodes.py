"""A node that calls one of the users' own operators."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from tilewright.compiler.frontend.model import Attribute, Body, Node
from tilewright.compiler.ir.expr import OperandError
from tilewright.compiler.ir.graph import Tensor, constant
from tilewright.compiler.ports import Port


def fitted(body: Body, node: Node, attributes: Mapping[str, Attribute]) -> Body:
    """An attribute stands in for the input of its name, as a constant. The node's inputs fill the others in order."""
    for name in attributes:
        if name not in body.inputs:
            raise OperandError(f"its attribute {name!r} is no input of its kernel, which has {', '.join(body.inputs)}")
    inputs = tuple(name for name in body.inputs if name not in attributes)
    if len(node.inputs) != len(inputs) or "" in node.inputs:
        raise OperandError(f"it has the inputs {list(node.inputs)}, but its kernel takes {list(inputs)}")
    if len(node.outputs) > len(body.outputs):
        raise OperandError(f"it has {len(node.outputs)} outputs, but its kernel gives {len(body.outputs)}")
    constants = {name: _constant(body.declared[name], value) for name, value in attributes.items()}
    return replace(body, inputs=inputs, constants={**body.constants, **constants})


def _constant(port: Port, value: Attribute) -> Tensor:
    if isinstance(value, Tensor):
        return value
    array = np.asarray(value)
    if array.dtype.kind in "if":
        with np.errstate(all="ignore"):
            converted = array.astype(port.dtype.numpy)
        if port.dtype.is_float or np.array_equal(converted, array):
            return constant(converted)
    raise OperandError(f"its attribute {port.name!r} must hold numbers of the type {port.dtype.value}")
