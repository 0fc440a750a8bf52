"""Runs a model's nodes on symbolic tensors, which gives its graph for one class of input sizes."""

from __future__ import annotations

import functools
import itertools
from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tilewright.base.errors import InputError, ModelError
from tilewright.compiler.frontend import limits, values
from tilewright.compiler.frontend.load import OnnxModel
from tilewright.compiler.frontend.model import Body, Expansion, Node, Value, tensors_in
from tilewright.compiler.frontend.regions import Cutter, Observer, Region
from tilewright.compiler.frontend.schemas import OperandTypeError
from tilewright.compiler.frontend.subgraph import COUNTERS, Subgraph
from tilewright.compiler.ir.dim import Dims, value_of
from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.expr import Check, OperandError
from tilewright.compiler.ir.graph import Tensor, ancestors, placeholder
from tilewright.compiler.ir.guards import SPECIALIZED
from tilewright.compiler.ir.term import Term, substitute, transform, walk
from tilewright.compiler.ports import Port
from tilewright.compiler.runtime.stopping import stop_if_asked

__all__ = ["Region", "TensorType", "Trace", "trace"]

_Scope = ChainMap[str, Value]

# Operators check what they must. Nonsense that they do not foresee, such as a stride of 0, surfaces as one of these.
_REJECTIONS = (ValueError, LookupError, ArithmeticError, MemoryError)


@dataclass(frozen=True)
class TensorType:
    dtype: DType
    shape: Dims


@dataclass(frozen=True, eq=False)
class Trace:
    """The regions run in order, and the last one gives every output."""

    inputs: dict[str, Value]
    regions: tuple[Region, ...]
    outputs: dict[str, Value]


def trace(
    model: OnnxModel,
    inputs: Mapping[str, TensorType | list[TensorType] | None],
    observe: Observer,
    least_size: int = SPECIALIZED,
) -> Trace:
    """Call this inside `guards.recording()`. An input with a default is a constant unless it is among `inputs`.

    `observe` is given each region but the last, in order. It runs it, and returns the content of its `read`.
    Those elements become free sizes, from `least_size` up.
    """
    given = {port.name: _placeholder(port, inputs.get(port.name)) for port in model.inputs if port.name in inputs}
    for port in model.inputs:
        if port.name not in given and not port.has_default and port.kind != "optional":
            raise InputError(f"the input {port.name!r} is missing")
    cutter = Cutter([tensor for value in given.values() for tensor in tensors_in(value)], observe, least_size)
    tracer = _Tracer(cutter)
    try:
        with values.reading(tracer.read):
            results = dict(zip(model.body.outputs, tracer.inline(model.body, given, ChainMap()), strict=True))
    except _NodeError as error:
        inputs_matter = bool(cutter.regions) or any(_is_free(port) for port in model.inputs if port.name in given)
        if inputs_matter and not isinstance(error.__cause__, OperandTypeError):
            raise InputError(str(error), "give inputs of the sizes and values that the model was made for") from error
        raise ModelError(str(error)) from error
    for output in model.outputs:
        if isinstance(output, Port):
            _check_output(output, results[output.name])
    return Trace(given, cutter.finish(tensor for value in results.values() for tensor in tensors_in(value)), results)


class _NodeError(OperandError):
    """One that names its node already. A loop around that node may still catch it, and try another way."""


class _Tracer:
    def __init__(self, cutter: Cutter) -> None:
        self.cutter = cutter
        self.adopted: dict[Tensor, Tensor] = {}
        self.node: Node | None = None  # The model's node that is being traced. Those of an expansion are not its own.
        self.is_expanding = False
        self.traced = 0
        self.sites = itertools.count()

    def inline(self, body: Body, arguments: Mapping[str, Value], outer: _Scope) -> tuple[Value, ...]:
        self.traced += len(body.nodes) + 1
        if self.traced > 2 * limits.NODES:
            raise ModelError(f"with its loops unrolled, the model is far over the limit of {limits.NODES:,} nodes")
        scope = outer.new_child()
        for name, value in {**dict.fromkeys(body.inputs), **body.constants, **arguments}.items():
            self._bind(scope, body, name, value)
        for name in body.captures:
            self._bind(scope, body, name, outer[name])
        for node in body.nodes:
            stop_if_asked()
            results = self._blamed(node, [scope[name] if name else None for name in node.inputs], scope)
            for name, value in zip(node.outputs, results, strict=False):
                self._bind(scope, body, name, value)
            for name in node.reads:
                self.cutter.pending.subtract(tensors_in(scope[name]))
        return tuple(scope[name] if name else None for name in body.outputs)

    def read(self, tensor: Tensor) -> Dims:
        return self.cutter.read(self._adopt(tensor))

    def _bind(self, scope: _Scope, body: Body, name: str, value: Value) -> None:
        if isinstance(value, Tensor):
            value = self._adopt(value)
        elif value is not None:
            value = [self._adopt(tensor) for tensor in value]
        scope[name] = value
        for tensor in tensors_in(value):
            self.cutter.pending[tensor] += body.uses[name]

    def _blamed(self, node: Node, operands: list[Value], scope: _Scope) -> tuple[Value, ...]:
        if self.is_expanding:
            return self._apply(node, operands, scope)
        outer, self.node = self.node, node
        try:
            return self._apply(node, operands, scope)
        except _NodeError:
            raise
        except _REJECTIONS as error:
            raise _node_error(error, node, operands) from error
        finally:
            self.node = outer

    def _apply(self, node: Node, operands: list[Value], scope: _Scope) -> tuple[Value, ...]:
        node.check_types(operands)
        if isinstance(node.definition, Body):
            return self._call(node.definition, ChainMap(), operands)
        if isinstance(node.definition, Expansion):
            outer, self.is_expanding = self.is_expanding, True
            try:
                return self._call(node.definition.body_for(operands), scope, operands)
            finally:
                self.is_expanding = outer
        attributes: dict[str, Any] = {
            name: self._subgraph(value, scope) if isinstance(value, Body) else value
            for name, value in node.attributes.items()
        }
        if "site" in attributes:
            attributes["site"] = (next(self.sites), *COUNTERS.get())
        returned = node.definition(*operands, **attributes)
        results = (returned if isinstance(returned, tuple) else (returned,))[: len(node.outputs)]
        if any(node.outputs[len(results) :]):
            raise OperandTypeError(f"it has {len(node.outputs)} outputs, but gives {len(results)}")
        return tuple(
            self._finished(value) if name else None for name, value in zip(node.outputs, results, strict=False)
        )

    def _subgraph(self, body: Body, scope: _Scope) -> Subgraph:
        captured = frozenset(tensor for name in body.captures for tensor in tensors_in(scope[name]))
        return Subgraph(body, captured, functools.partial(self._call, body, scope))

    def _call(self, body: Body, scope: _Scope, arguments: Sequence[Value]) -> tuple[Value, ...]:
        return self.inline(body, dict(zip(body.inputs, arguments, strict=False)), scope)

    def _finished(self, value: Value) -> Value:
        if isinstance(value, list):
            return [self._adopt(tensor) for tensor in value]
        if value is None:
            return None
        limits.check_tensor(value.dtype, [value_of(extent) for extent in value.shape])
        return self._adopt(values.simplified(value))

    def _adopt(self, root: Tensor) -> Tensor:
        """The same tensor, in which whatever is new names the current node: as its origin, and in its faults."""
        for tensor in ancestors([root], stop=self.adopted.__contains__):
            changed = {old: new for old in tensor.operands if (new := self.adopted[old]) is not old}
            primitive = substitute(tensor.primitive, changed) if changed else tensor.primitive
            if self.node is not None and walk(primitive, Check):
                primitive = transform(primitive, self._named_fault)
            named = tensor if primitive is tensor.primitive else Tensor(tensor.dtype, tensor.shape, primitive)
            if self.node is not None:
                self.cutter.name(named, self.node.name)
            if named not in self.adopted:
                self.cutter.add(named)
            self.adopted[tensor] = self.adopted[named] = named
        return self.adopted[root]

    def _named_fault(self, term: Term) -> Check | None:
        if isinstance(term, Check) and not str(term.fault).startswith("node "):
            return Check(term.dtype, term.value, term.ok, f"{self.node}: {term.fault}")
        return None


def _node_error(error: Exception, node: Node, operands: list[Value]) -> _NodeError:
    reason = str(error) if isinstance(error, OperandError) else f"its operands or attributes are invalid ({error!r})"
    message = reason if reason.startswith("node ") else f"{node}: {reason}"
    return _NodeError(f"{message}\n  its inputs: {', '.join(map(_describe, operands))}" if operands else message)


def _placeholder(port: Port, given: TensorType | list[TensorType] | None) -> Value:
    if given is None:
        return None
    types = given if isinstance(given, list) else [given]
    try:
        for each in types:
            limits.check_tensor(each.dtype, [value_of(extent) for extent in each.shape])
    except OperandError as error:
        raise InputError(f"the input {port.name!r}: {error}") from None
    if isinstance(given, list):
        return [placeholder(f"{port.name}[{n}]", each.dtype, each.shape) for n, each in enumerate(given)]
    return placeholder(port.name, given.dtype, given.shape)


def _is_free(port: Port) -> bool:
    return port.kind != "tensor" or port.shape is None or not all(isinstance(extent, int) for extent in port.shape)


def _check_output(port: Port, value: Value) -> None:
    fits = port.kind == "optional" if value is None else isinstance(value, list) == port.holds_sequence
    if not fits or any(tensor.dtype is not port.dtype for tensor in tensors_in(value)):
        declared = f"{port.kind} of {port.dtype.value}"
        raise ModelError(f"the output {port.name!r} is declared as a {declared}, but is {_describe(value)}")


def _describe(value: Value) -> str:
    if isinstance(value, Tensor):
        return f"{value.dtype.value}{[value_of(extent) for extent in value.shape]}"
    return "absent" if value is None else f"a sequence of {len(value)}"
