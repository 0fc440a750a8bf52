"""A loaded model: plain, validated data, with no protobuf in it."""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeAlias

from tilewright.compiler.frontend.registry import Builder
from tilewright.compiler.frontend.values import SMALL
from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.evaluate import evaluate
from tilewright.compiler.ir.graph import Tensor
from tilewright.compiler.ports import Port

Value: TypeAlias = Tensor | list[Tensor] | None  # A tensor, a sequence, or an optional that holds nothing.
Attribute: TypeAlias = "int | float | str | Tensor | Body | tuple[Attribute, ...] | None"


@dataclass(frozen=True)
class Expansion:
    """An operator that is defined by a body of other operators, which may depend on the types of its inputs."""

    body_for: Callable[[Sequence[Value]], Body]


@dataclass(frozen=True, eq=False)
class Node:
    """An empty name among `inputs` or `outputs` marks an absent one."""

    name: str
    op: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, Attribute]
    definition: Builder | Body | Expansion
    check_types: Callable[[Sequence[Value]], None]

    @cached_property
    def reads(self) -> tuple[str, ...]:
        """Its inputs, and what its subgraphs take from the scopes around them."""
        captured = [name for body in self.attributes.values() if isinstance(body, Body) for name in body.captures]
        return tuple(name for name in (*self.inputs, *captured) if name)

    def __str__(self) -> str:
        return f"node {self.name!r} ({self.op})"


@dataclass(frozen=True, eq=False)
class Body:
    """A graph, a subgraph or a function. Each node comes after those that it reads from."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    constants: Mapping[str, Tensor]
    nodes: tuple[Node, ...]
    declared: Mapping[str, Port] = field(default_factory=dict)  # Those inputs and outputs that state their type.

    @cached_property
    def uses(self) -> Counter[str]:
        return Counter([*(name for node in self.nodes for name in node.reads), *filter(None, self.outputs)])

    @cached_property
    def captures(self) -> tuple[str, ...]:
        own = {*self.inputs, *self.constants, *(name for node in self.nodes for name in node.outputs)}
        return tuple(name for name in self.uses if name not in own)

    @cached_property
    def aliases(self) -> dict[str, str]:
        """For each output of an Identity, the name that it goes back to."""
        found: dict[str, str] = {}
        for node in self.nodes:
            if node.op == "Identity" and not isinstance(node.definition, Body):
                found[node.outputs[0]] = found.get(node.inputs[0], node.inputs[0])
        return found

    @cached_property
    def size(self) -> int:
        """The number of nodes, with those of subgraphs and of every call."""
        inner = (part for node in self.nodes for part in (node.definition, *node.attributes.values()))
        return len(self.nodes) + sum(part.size for part in inner if isinstance(part, Body))

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(ascii(list(self._outline())).encode()).hexdigest()

    def _outline(self) -> Iterator[object]:
        yield self.inputs, self.outputs, list(self.declared.values())
        yield sorted((name, _without_weights(tensor)) for name, tensor in self.constants.items())
        for node in self.nodes:
            attributes = sorted((name, _without_weights(value)) for name, value in node.attributes.items())
            called = node.definition.digest if isinstance(node.definition, Body) else None
            yield node.op, node.inputs, node.outputs, attributes, called


def structure_of(body: Body, opsets: Mapping[str, int]) -> str:
    return hashlib.sha256(ascii((sorted(opsets.items()), body.digest)).encode()).hexdigest()[:32]


def tensors_in(value: Value) -> Sequence[Tensor]:
    return (value,) if isinstance(value, Tensor) else value or ()


def _without_weights(value: Attribute) -> object:
    """Small int64 constants are shapes, axes and their kin, so they belong to the structure."""
    match value:
        case Tensor():
            is_structure = value.dtype is DType.I64 and isinstance(value.size, int) and value.size <= SMALL
            return value.dtype.value, value.shape, evaluate(value).tolist() if is_structure else None
        case Body():
            return value.digest
        case (int() | float() | str(), *_):  # A forest has millions.
            return list(value)
        case tuple():
            return [_without_weights(item) for item in value]
    return value
