"""Joins the traces of one module into a model that picks among them by its inputs' sizes, or refuses.

if SizesSatisfy(first's conditions): first;  elif SizesSatisfy(second's conditions): second;  else: Refuse
"""

from __future__ import annotations

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import onnx_ir
from onnx_ir.passes import common as passes

from tilewright.compiler.frontend.formula import DOMAIN
from tilewright.interop.torch_export.assumptions import Assumptions, Place

_UNTRACED = (
    "the module was not traced for inputs of these sizes, and may take another branch there. Compile it with `shapes` "
    "that name these sizes for every input that has them, or with sample `inputs` of these sizes, or use torch.compile"
)


@dataclass(frozen=True)
class Branch:
    """One trace, and where it is right."""

    model: onnx_ir.Model
    assumptions: Assumptions

    @property
    def results(self) -> list[tuple[str | None, onnx_ir.DataType | None]]:
        return [(value.name, value.dtype) for value in self.model.graph.outputs]


def join(branches: Sequence[Branch], free: Collection[Place], weights: Collection[str]) -> onnx_ir.Model:
    """It uses up the branches' models. They come to share one copy of each of the `weights`."""
    first = branches[0]
    if not first.assumptions.conditions:
        return first.model
    names = [value.name for value in first.model.graph.outputs]
    graph = onnx_ir.Graph(_inputs(first, free), [], nodes=[], opset_imports={DOMAIN: 1})
    model = onnx_ir.Model(graph, ir_version=first.model.ir_version)
    nodes = [onnx_ir.node("Refuse", graph.inputs, {"reason": _UNTRACED}, domain=DOMAIN, num_outputs=len(names))]
    for branch in reversed(branches):
        conditions = {"conditions": json.dumps(branch.assumptions.conditions)}
        test = onnx_ir.node("SizesSatisfy", graph.inputs, conditions, domain=DOMAIN)
        arms = {
            "then_branch": _nested(branch.model, model, weights),
            "else_branch": onnx_ir.Graph([], nodes[-1].outputs, nodes=nodes),
        }
        nodes = [test, onnx_ir.node("If", test.outputs, arms, num_outputs=len(names))]
    graph.extend(nodes)
    for value, name, like in zip(nodes[-1].outputs, names, first.model.graph.outputs, strict=True):
        value.name = name
        value.type = like.type
        value.shape = like.shape if len(branches) == 1 else None
        graph.outputs.append(value)
    passes.NameFixPass()(model)
    return model


def _inputs(branch: Branch, free: Collection[Place]) -> list[onnx_ir.Value]:
    """The branch's, with every size free that was asked to be, even if this trace fixed it. Equal ones share a name."""
    traced = branch.model.graph.inputs
    shapes = [list(value.shape or ()) for value in traced]
    for at, axis in free:
        match branch.assumptions.followers.get((at, axis)):
            case ["Size", leader, leading_axis]:
                name = f"{traced[leader].name}_{leading_axis}"
            case _:
                name = f"{traced[at].name}_{axis}"
        shapes[at][axis] = onnx_ir.SymbolicDim(name)
    return [
        onnx_ir.Value(name=value.name, type=value.type, shape=onnx_ir.Shape(shape))
        for value, shape in zip(traced, shapes, strict=True)
    ]


def _nested(inner: onnx_ir.Model, outer: onnx_ir.Model, weights: Collection[str]) -> onnx_ir.Graph:
    """The inner model's graph, which now reads the outer one's inputs and weights."""
    graph = inner.graph
    for value, given in zip(graph.inputs, outer.graph.inputs, strict=True):
        value.replace_all_uses_with(given)
    graph.inputs.clear()
    for name in [name for name in graph.initializers if name in weights]:
        weight = graph.initializers.pop(name)
        if name in outer.graph.initializers:
            weight.replace_all_uses_with(outer.graph.initializers[name])
        else:
            outer.graph.register_initializer(weight)
    outer.opset_imports.update(inner.opset_imports)
    outer.functions.update(inner.functions)
    return graph
