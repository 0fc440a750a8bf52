"""The arithmetic of a graph as an ONNX model, whose inputs and outputs are tensors just as they lie in memory.

A channels-last image crosses as a contiguous array of other axes, and the model permutes them. So nothing is copied.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, fx
from torch.export import Dim
from torch.fx.experimental.symbolic_shapes import is_concrete_int

from tilewright.base.errors import ModelError
from tilewright.compiler.frontend.load import ModelSource
from tilewright.compiler.ir.dtype import Array
from tilewright.interop.torch_backend.replacements import REPLACEMENTS
from tilewright.interop.torch_backend.split import NativePart, value_of
from tilewright.interop.torch_export.assumptions import Assumptions, shape_of
from tilewright.interop.torch_export.exporter import as_proto, trace, translate
from tilewright.interop.torch_export.tensors import as_array, as_tensor, blank, memory_order, require_plain

aten = torch.ops.aten
Order = tuple[int, ...] | None


class Translation:
    """For `inputs`, which are the operands and then the weights. If `is_symbolic`, it may serve other sizes too.

    The weights are inputs of the model too, until `model_with` gives them values.
    """

    def __init__(self, arithmetic: NativePart, inputs: Sequence[Any], is_symbolic: bool) -> None:
        nodes = [*arithmetic.operands, *arithmetic.weights]
        _require_supported(nodes, arithmetic)
        self._orders = [_order(node) for node in nodes]
        self._inverses = [_inverse(_order(node)) for node in arithmetic.results]
        sizes = _sizes(nodes)
        # A size of a tensor that is there anyway is read from it, and the compiler then knows that they are equal.
        fed = [at for at, node in enumerate(nodes) if _is_tensor(node) or (is_symbolic and node not in sizes)]
        self.names = {at: f"input_{number}" for number, at in enumerate(fed)}
        fixed = {node: inputs[at] for at, node in enumerate(nodes) if not _is_tensor(node) and not is_symbolic}
        module = _as_module(arithmetic, [nodes[at] for at in fed], sizes, fixed)
        samples = [_sample(inputs[at], self._orders[at]) for at in fed]
        program = trace(module, samples, [_free(nodes[at], self._orders[at]) if is_symbolic else None for at in fed])
        self._model = translate(program, list(self.names.values()), [f"output_{n}" for n in range(len(self._inverses))])
        shapes = list(map(shape_of, samples))
        places = [(at, axis) for at, shape in enumerate(shapes) for axis in range(len(shape))]
        self._assumptions = Assumptions(program, shapes, places)
        self._fixed = {nodes.index(node): value for node, value in fixed.items()}

    def serves(self, inputs: Sequence[Any]) -> bool:
        shapes = [tuple(_permuted(shape_of(inputs[at]), self._orders[at])) for at in self.names]
        return all(inputs[at] == value for at, value in self._fixed.items()) and self._assumptions.admit(shapes)

    def array(self, at: int, value: Tensor | int) -> Array:
        if not isinstance(value, Tensor):
            return np.array(value, np.int64)
        order = self._orders[at]
        return as_array(value) if order is None else as_array(value).transpose(order)

    def tensors(self, outputs: Mapping[str, Array]) -> list[Tensor]:
        pairs = zip(outputs.values(), self._inverses, strict=True)
        return [as_tensor(array if inverse is None else array.transpose(inverse)) for array, inverse in pairs]

    def model_with(self, constants: Mapping[int, Tensor]) -> ModelSource:
        """One in which the inputs at these positions are constants."""
        arrays = {self.names[at]: self.array(at, tensor) for at, tensor in constants.items()}
        return as_proto(self._model, "torch.compile", arrays)


def _as_module(
    arithmetic: NativePart,
    inputs: Sequence[fx.Node],
    sizes: Mapping[fx.Node, tuple[fx.Node, int]],
    fixed: Mapping[fx.Node, int],
) -> fx.GraphModule:
    graph = fx.Graph()

    def permuted(node: fx.Node, order: Order) -> fx.Node:
        return node if order is None else graph.call_function(aten.permute.default, (node, order))

    copies: dict[fx.Node, Any] = {node: graph.placeholder(f"input_{at}") for at, node in enumerate(inputs)}
    copies = {node: permuted(copy, _inverse(_order(node))) for node, copy in copies.items()}
    for node, (tensor, axis) in sizes.items():
        copies[node] = graph.call_function(aten.sym_size.int, (copies[tensor], axis))
    copies |= fixed
    for node in arithmetic.nodes:
        copy = copies[node] = graph.node_copy(node, copies.__getitem__)
        copy.target, copy.meta = REPLACEMENTS.get(node.target, node.target), {}
    graph.output([permuted(copies[node], _order(node)) for node in arithmetic.results])
    return fx.GraphModule(arithmetic.module, graph)


def _require_supported(inputs: Sequence[fx.Node], arithmetic: NativePart) -> None:
    for node in filter(_is_tensor, inputs):
        require_plain(value_of(node), "an input or a weight")
    for node in filter(_is_tensor, arithmetic.results):
        require_plain(value_of(node), f"the result of {node.target}")
    for node in arithmetic.nodes:
        if "as_strided" in str(node.target):
            source = value_of(node.all_input_nodes[0])
            if not source.is_contiguous() or source.storage_offset() != 0:
                raise ModelError(f"{node.target} reads by strides, which ONNX does not have", "a contiguous copy")


def _is_tensor(node: fx.Node) -> bool:
    return isinstance(value_of(node), Tensor)


def _order(node: fx.Node) -> Order:
    return memory_order(value_of(node)) if _is_tensor(node) else None


def _permuted(shape: Sequence[Any], order: Order) -> Sequence[Any]:
    return shape if order is None else [shape[axis] for axis in order]


def _inverse(order: Order) -> Order:
    return None if order is None else tuple(map(order.index, range(len(order))))


def _sizes(inputs: Sequence[fx.Node]) -> dict[fx.Node, tuple[fx.Node, int]]:
    """For each integer among the inputs that is a size of a tensor among them: that tensor and the axis."""
    tensors = filter(_is_tensor, inputs)
    places = {str(size): (node, axis) for node in tensors for axis, size in enumerate(value_of(node).shape)}
    return {node: places[name] for node in inputs if not _is_tensor(node) and (name := str(value_of(node))) in places}


def _sample(value: Tensor | int, order: Order) -> Tensor | int:
    if not isinstance(value, Tensor):
        return value
    return blank(_permuted(value.shape, order), value.dtype)


def _free(node: fx.Node, order: Order) -> Any:
    if not _is_tensor(node):
        return Dim.DYNAMIC
    sizes = _permuted(value_of(node).shape, order)
    return {axis: Dim.AUTO for axis, size in enumerate(sizes) if not is_concrete_int(size)}
