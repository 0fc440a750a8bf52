"""Lets a module run outside `torch.no_grad()`: as inference, with results that refuse to be differentiated."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch
from torch import fx

from tilewright.base.errors import TilewrightError


def detach_inputs(graph: fx.GraphModule) -> list[int]:
    """Makes sure that no backward graph is traced. Gives the positions of the outputs that would need one."""
    (outputs,) = graph.graph.output_node().args
    assert isinstance(outputs, Sequence)
    differentiable = [at for at, node in enumerate(outputs) if _requires_grad(node)]
    if differentiable:
        inputs = graph.graph.find_nodes(op="placeholder")
        for node in filter(_requires_grad, inputs):
            readers = set(node.users)
            with graph.graph.inserting_after(inputs[-1]):
                node.replace_all_uses_with(graph.graph.call_method("detach", (node,)), readers.__contains__)
        graph.recompile()
    return differentiable


def refusing_backward(run: Callable[..., Any], differentiable: Sequence[int]) -> Callable[..., Any]:
    """Without this, a loss that has other terms too would train on part of its gradient, and nothing would say so."""

    def call(*inputs: Any) -> list[Any]:
        outputs = list(run(*inputs))
        sources = [each for each in inputs if isinstance(each, torch.Tensor) and each.requires_grad]
        marked = _NoBackward.apply([outputs[at] for at in differentiable], *sources)  # type: ignore[no-untyped-call]
        for at, output in zip(differentiable, marked, strict=True):
            outputs[at] = output
        return outputs

    return call


class _NoBackward(torch.autograd.Function):
    @staticmethod
    def forward(_: Any, outputs: list[torch.Tensor], *sources: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple(output.detach() for output in outputs)

    @staticmethod
    def backward(*_: Any) -> NoReturn:
        raise TilewrightError(
            "Tilewright only does inference, and computes no gradients", "train the uncompiled module"
        )


def _requires_grad(node: object) -> bool:
    return isinstance(node, fx.Node) and getattr(node.meta.get("example_value"), "requires_grad", False)
