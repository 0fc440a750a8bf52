"""A `torch.nn.Module` and its sample inputs, as `tune` and `compile` take them."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.utils import _pytree as pytree

from tilewright.base.errors import InputError, ModelError
from tilewright.compiler.frontend.load import ModelSource
from tilewright.compiler.ir.dtype import Array
from tilewright.interop.torch_export.assumptions import Assumptions, Shapes, guarding_small_sizes
from tilewright.interop.torch_export.branches import Branch, join
from tilewright.interop.torch_export.exporter import as_proto, trace, translate
from tilewright.interop.torch_export.sizes import Free, free_sizes, probes
from tilewright.interop.torch_export.tensors import as_array, as_tensor, blank, require_plain

_MOST_BRANCHES = 8  # Each takes a run of the exporter.
_MOST_FAILURES = 8


def to_onnx(module: nn.Module, inputs: Any, shapes: Any = None) -> tuple[ModelSource, dict[str, Array]]:
    """The module as a `ModelProto`, and the tensors among `inputs` as arrays, named after `forward`'s parameters.

    `inputs` is a tensor, a tuple of positional arguments or a dict of keywords. Whatever in it is no tensor is fixed.
    The dimensions for which `shapes` gives anything but the sample's size are free.
    """
    if isinstance(module, torch.jit.ScriptModule):
        raise ModelError("a TorchScript module cannot be traced again", "the module that it was made from")
    module = getattr(module, "_orig_mod", module)  # What `torch.compile` returned stands for the module in it.
    for name, tensor in (*module.named_parameters(), *module.named_buffers()):
        require_plain(tensor, f"the module's {name!r}")
    arguments = _ModuleArguments(module, inputs)
    free = free_sizes(arguments.tensors, shapes)
    branches = _trace_branches(module, arguments, free)
    weights = module.state_dict(prefix="module.").keys()
    model = as_proto(join(branches, free, weights), type(module).__name__, {})
    return model, {name: as_array(tensor) for name, tensor in arguments.tensors.items()}


def _trace_branches(module: nn.Module, arguments: _ModuleArguments, free: Free) -> list[Branch]:
    """A trace for the samples, and one more wherever those so far do not hold at sizes that were asked for."""
    samples = [
        tuple(max(size, 2) if (at, axis) in free else size for axis, size in enumerate(tensor.shape))
        for at, tensor in enumerate(arguments.tensors.values())
    ]
    branches = [_trace_branch(module, arguments, samples, free)]
    failures = 0
    for shapes in probes(samples, free, branches[0].assumptions.followers):
        if any(branch.assumptions.admit(shapes) for branch in branches):
            continue
        if len(branches) == _MOST_BRANCHES:
            where = ", ".join(f"{name!r} {list(shape)}" for name, shape in zip(arguments.tensors, shapes, strict=True))
            raise ModelError(
                f"the module needs more than {_MOST_BRANCHES} traces for these `shapes`, and none holds for {where}",
                "fewer sizes; or x.shape[0] in place of len(x) or int(x.shape[0]), which fix a size; or torch.compile",
            )
        try:
            branch = _trace_branch(module, arguments, shapes, free)
        except ModelError:  # Mostly the module itself rejects these sizes, and so will the model.
            branch = None
        if branch is not None and branch.results == branches[0].results:
            branches.append(branch)
        elif (failures := failures + 1) == _MOST_FAILURES:
            break
    return branches


def _trace_branch(module: nn.Module, arguments: _ModuleArguments, shapes: Shapes, free: Free) -> Branch:
    """A size of 0 or 1 is fixed in the trace."""
    tensors, outputs = arguments.tensors, list[str]()
    samples = [blank(shape, tensor.dtype) for shape, tensor in zip(shapes, tensors.values(), strict=True)]
    dynamic = [
        {axis: torch.export.Dim.AUTO for axis, size in enumerate(shape) if (at, axis) in free and size >= 2}
        for at, shape in enumerate(shapes)
    ]
    with guarding_small_sizes():
        program = trace(_Call(module, arguments, outputs.append), [samples], [dynamic])
    if not outputs:
        raise ModelError(f"{type(module).__name__} returns no tensor", "a tensor, or a tuple or dict of tensors")
    model = translate(program, list(tensors), [f"{name}_out" if name in tensors else name for name in outputs])
    return Branch(model, Assumptions(program, shapes, free))


class _Call(nn.Module):
    """Takes only tensors and returns only tensors. It reports their names, since tracing undoes what a module keeps."""

    def __init__(self, module: nn.Module, arguments: _ModuleArguments, report: Callable[[str], None]) -> None:
        super().__init__()
        self.module, self._arguments, self._report = module, arguments, report

    def forward(self, tensors: list[torch.Tensor]) -> list[torch.Tensor]:
        args, kwargs = self._arguments.holding(tensors)
        result = self.module(*args, **kwargs)
        named = _named_tensors(result.items() if isinstance(result, Mapping) else [("output", result)])
        for name in named:
            self._report(name)
        return list(named.values())


class _ModuleArguments:
    """Those of one call of `forward`, and the tensors among them by name."""

    def __init__(self, module: nn.Module, inputs: Any) -> None:
        if inputs is None:
            raise InputError("a PyTorch module needs sample inputs to be traced with", "inputs=(torch.randn(1, 3),)")
        kwargs = dict(inputs) if isinstance(inputs, Mapping) else {}
        args = () if isinstance(inputs, Mapping) else tuple(inputs) if isinstance(inputs, tuple | list) else (inputs,)
        args, kwargs = pytree.tree_map_only(np.ndarray, lambda array: as_tensor(np.array(array)), (args, kwargs))
        signature = inspect.signature(module.forward)
        try:
            bound = signature.bind(*args, **kwargs)
        except TypeError as error:
            wanted = ", ".join(signature.parameters)
            raise InputError(f"`inputs` does not fit {type(module).__name__}.forward({wanted}): {error}") from None
        self._call = bound.args, bound.kwargs
        names = [each for name, value in bound.arguments.items() for each in _names(signature.parameters[name], value)]
        self.tensors = _named_tensors(zip(names, (*bound.args, *bound.kwargs.values()), strict=True))
        if not self.tensors:
            raise InputError("there is no tensor among the sample `inputs`", "torch.tensor(...) in place of a list")
        for name, tensor in self.tensors.items():
            require_plain(tensor, f"the input {name!r}")

    def holding(self, tensors: Iterable[torch.Tensor]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The same call with other tensors."""
        remaining = iter(tensors)
        args, kwargs = pytree.tree_map_only(torch.Tensor, lambda _: next(remaining), self._call)
        return args, kwargs


def _names(parameter: inspect.Parameter, value: Any) -> list[str]:
    if parameter.kind is parameter.VAR_POSITIONAL:
        return [f"{parameter.name}_{number}" for number in range(len(value))]
    return list(value) if parameter.kind is parameter.VAR_KEYWORD else [parameter.name]


def _named_tensors(values: Iterable[tuple[object, Any]]) -> dict[str, torch.Tensor]:
    """Those in containers are named by their paths: the second of the tuple `state` is `state_1`."""
    named: dict[str, torch.Tensor] = {}
    for name, value in values:
        for path, leaf in pytree.tree_leaves_with_path(value):
            if isinstance(leaf, torch.Tensor):
                full = "_".join([str(name), *(str(step).strip(".[]'") for step in path)])
                if full in named:
                    raise InputError(f"two of the module's tensors would both be named {full!r}", "rename one")
                named[full] = leaf
    return named
