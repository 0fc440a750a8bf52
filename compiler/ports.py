"""A model's inputs and outputs, as it declares them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

from tilewright.compiler.ir.dtype import DType

Kind: TypeAlias = Literal["tensor", "sequence", "optional"]


@dataclass(frozen=True)
class Declaration:
    """An input or output as the model declares it. What it leaves open is None, and a free dimension may have a name.

    An optional holds a tensor, or a sequence if `holds_sequence` is set. Type and shape are those of the tensors in it.
    """

    name: str
    dtype: DType | None
    shape: tuple[int | str | None, ...] | None
    has_default: bool = False
    kind: Kind = "tensor"
    holds_sequence: bool = False


@dataclass(frozen=True)
class Port(Declaration):
    """One that states its type, as every input of a model does."""

    dtype: DType


class Labels(NamedTuple):
    """How an output is formatted: its rows become dicts with these keys, or its elements pick among these strings."""

    values: tuple[int | str, ...]
    is_map: bool


class Header(NamedTuple):
    """What is known of a model without its nodes. `structure` is a digest of the graph without its weights' values."""

    graph_name: str
    inputs: tuple[Port, ...]
    outputs: tuple[Declaration, ...]
    listed_outputs: tuple[str, ...]  # A graph may list one output several times.
    initializers: tuple[str, ...]
    opsets: dict[str, int]
    structure: str
    labels: dict[str, Labels]  # By output.
