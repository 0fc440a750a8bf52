"""Divides a functional graph into its arithmetic, which becomes one native call, and what stays with PyTorch.

What stays touches no elements: sizes, assertions, and the views that lead to outputs. So outputs share memory with the
inputs and with each other as they do in eager mode.

    a = relu(x); b = a.t(); c = x[0]; return a, b, c   ->   (a,) = native(x); return a, a.t(), x[0]
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx


@dataclass(frozen=True)
class NativePart:
    """The `nodes` of `module` that compute `results` from `operands`, of which `weights` seldom change."""

    module: fx.GraphModule
    nodes: Sequence[fx.Node]
    operands: Sequence[fx.Node]
    weights: Sequence[fx.Node]
    results: Sequence[fx.Node]


def value_of(node: fx.Node) -> Any:
    """What tracing saw there: a tensor without data, or a symbolic number."""
    return node.meta.get("val")


def split(
    module: fx.GraphModule, weights: Collection[int], compiler: Callable[[NativePart], Callable[..., Any]]
) -> Callable[..., Any]:
    """A function that stands for the module. `weights` are positions among its inputs."""
    graph, host = module.graph, fx.Graph()
    inputs = graph.find_nodes(op="placeholder")
    effects = [node for node in graph.nodes if node.is_impure(impure_random=False) and node.op != "placeholder"]
    kept = reached(effects, lambda node: node in effects or not _computes(node))
    results = [node for node in graph.nodes if node in kept and node not in effects and _computes(node)]
    needed = reached(results, lambda _: True)
    copies = {node: host.placeholder(node.name) for node in inputs}
    attributes = {}
    if results:
        fixed = [node for at, node in enumerate(inputs) if at in weights and node in needed]
        operands = [node for node in inputs if node in needed and node not in fixed]
        nodes = [node for node in graph.nodes if node in needed and node.op != "placeholder"]
        attributes["native"] = compiler(NativePart(module, nodes, operands, fixed, results))
        arguments = [copies[node] for node in operands], [copies[node] for node in fixed]
        call = host.call_function(operator.call, (host.get_attr("native"), *arguments))
        copies |= {node: host.call_function(operator.getitem, (call, at)) for at, node in enumerate(results)}
    for node in graph.nodes:
        if node in kept and node not in copies:
            copies[node] = host.node_copy(node, copies.__getitem__)
    return fx.GraphModule(attributes, host).forward


def reached(roots: Iterable[fx.Node], is_passed: Callable[[fx.Node], bool]) -> set[fx.Node]:
    found, pending = set(), list(roots)
    while pending:
        if (node := pending.pop()) not in found:
            found.add(node)
            pending += node.all_input_nodes if is_passed(node) else []
    return found


def _computes(node: fx.Node) -> bool:
    if node.target is operator.getitem:
        return _computes(node.all_input_nodes[0])
    is_number = isinstance(value_of(node), torch.SymInt | torch.SymFloat | torch.SymBool | int | float)
    return not (node.op == "placeholder" or is_number or getattr(node.target, "is_view", False))
