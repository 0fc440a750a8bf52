"""Users' own operators. Each is defined by a small serialized model, so it can be hashed and sent to any process."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import xxhash

from tilewright.compiler.frontend.model import Attribute, Body, Node, Port
from tilewright.compiler.ir.expr import OperandError
from tilewright.compiler.ir.graph import Tensor, constant

Definitions = Mapping[str, bytes]  # By "domain.Name".

_REGISTERED: dict[str, bytes] = {}


def register(domain: str, name: str, definition: bytes) -> None:
    _REGISTERED[f"{domain}.{name}"] = definition


def registered() -> Definitions:
    """As of now. A model keeps the definitions that it was loaded with."""
    return dict(_REGISTERED)


def digest(definitions: Definitions) -> str:
    """Empty if there are none."""
    parts = [(name, xxhash.xxh3_128_hexdigest(content)) for name, content in sorted(definitions.items())]
    return xxhash.xxh3_128_hexdigest(ascii(parts).encode()) if parts else ""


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
