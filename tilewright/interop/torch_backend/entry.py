"""Takes a graph from Dynamo, and gives back the function that runs in its place.

AOTAutograd first makes the graph functional: it returns what it would have changed in place, and PyTorch writes that
back. Nothing compiles before the first call, so that errors reach the user as they are, and not wrapped by Dynamo.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NoReturn

from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch._functorch._aot_autograd.utils import make_boxed_func
from torch._guards import TracingContext

from tilewright.base.errors import TilewrightError
from tilewright.interop.torch_backend.gradients import detach_inputs, refusing_backward
from tilewright.interop.torch_backend.native import Native
from tilewright.interop.torch_backend.options import Options
from tilewright.interop.torch_backend.split import split


def backend(
    graph: fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    try:
        chosen = Options.of(options, mode)
    except TilewrightError as error:
        return partial(_refuse, error)
    differentiable = detach_inputs(graph)
    run = aot_autograd(fw_compiler=partial(_compile_functional, chosen))(graph, example_inputs)
    return refusing_backward(run, differentiable) if differentiable else run


def _compile_functional(options: Options, graph: fx.GraphModule, _: Sequence[Any]) -> Callable[..., Any]:
    """The weights are the parameters and buffers that the graph does not change."""
    known = TracingContext.get().fw_metadata
    assert known is not None
    weights = set(known.static_input_indices) - set(known.mutated_inp_runtime_indices)
    host = split(graph, weights, partial(Native, options=options))
    return make_boxed_func(host)


def _refuse(error: TilewrightError, *_: object) -> NoReturn:
    raise error
