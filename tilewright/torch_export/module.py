"""A `torch.nn.Module` and its sample inputs, as `tune` and `compile` take them."""

from __future__ import annotations

import inspect
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.utils import _pytree as pytree

from tilewright.compiler.errors import InputError, ModelError
from tilewright.compiler.ir.dtype import Array
from tilewright.compiler.runtime.inputs import require_known
from tilewright.torch_export.exporter import serialize, trace, translate
from tilewright.torch_export.tensors import as_array, as_tensor, require_plain


def to_onnx(module: nn.Module, inputs: Any, shapes: Mapping[str, Any] | None = None) -> tuple[Any, dict[str, Array]]:
    """The module as a `ModelProto`, and the tensors among `inputs` as arrays, named after `forward`'s parameters.

    `inputs` is a tensor, a tuple of positional arguments or a dict of keywords. Whatever in it is no tensor is fixed.
    The dimensions for which `shapes` gives anything but the sample's size are free.
    """
    module = getattr(module, "_orig_mod", module)  # What `torch.compile` returned stands for the module in it.
    for name, tensor in (*module.named_parameters(), *module.named_buffers()):
        require_plain(tensor, f"the module's {name!r}")
    arguments = _Arguments(module, inputs)
    free = _free_axes(arguments.tensors, shapes if isinstance(shapes, Mapping) else {})
    outputs: list[str] = []

    class Call(nn.Module):
        """Takes only tensors, and returns only tensors."""

        def __init__(self) -> None:
            super().__init__()
            self.module = module

        def forward(self, tensors: list[torch.Tensor]) -> list[torch.Tensor]:
            args, kwargs = arguments.holding(tensors)
            result = self.module(*args, **kwargs)
            named = _named_tensors(result.items() if isinstance(result, Mapping) else [("output", result)])
            outputs[:] = [f"{name}_out" if name in arguments.tensors else name for name in named]
            return list(named.values())

    samples = [_sample(tensor, free[name]) for name, tensor in arguments.tensors.items()]
    program = trace(Call(), [samples], [[dict.fromkeys(axes, torch.export.Dim.AUTO) for axes in free.values()]])
    if not outputs:
        raise ModelError(f"{type(module).__name__} returns no tensor", "a tensor, or a tuple or dict of tensors")
    model = serialize(translate(program, list(arguments.tensors), outputs), type(module).__name__)
    return model, {name: as_array(tensor) for name, tensor in arguments.tensors.items()}


class _Arguments:
    """Those of one call of `forward`, and the tensors among them by name."""

    def __init__(self, module: nn.Module, inputs: Any) -> None:
        if inputs is None:
            raise InputError("a PyTorch module needs sample inputs to be traced with", "inputs=(torch.randn(1, 3),)")
        inputs = pytree.tree_map_only(np.ndarray, lambda array: as_tensor(np.array(array)), inputs)
        kwargs = dict(inputs) if isinstance(inputs, Mapping) else {}
        args = () if isinstance(inputs, Mapping) else tuple(inputs) if isinstance(inputs, tuple | list) else (inputs,)
        signature = inspect.signature(module.forward)
        try:
            bound = signature.bind(*args, **kwargs)
        except TypeError as error:
            wanted = ", ".join(signature.parameters)
            raise InputError(f"`inputs` does not fit {type(module).__name__}.forward({wanted}): {error}") from None
        self._call = bound.args, bound.kwargs
        names = [each for name, value in bound.arguments.items() for each in _names(signature.parameters[name], value)]
        self.tensors = _named_tensors(zip(names, (*bound.args, *bound.kwargs.values()), strict=True))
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


def _free_axes(tensors: Mapping[str, torch.Tensor], shapes: Mapping[str, Any]) -> dict[str, list[int]]:
    """An entry of `shapes` is a shape, whose sizes may be ranges or lists, or else a list of shapes."""
    require_known(shapes, tensors, "input")
    free: dict[str, list[int]] = {}
    for name, tensor in tensors.items():
        entry = shapes.get(name, tuple(tensor.shape))
        is_several = isinstance(entry, list) and all(isinstance(item, tuple | list) for item in entry)
        options = entry if is_several else [entry]
        if not all(isinstance(shape, tuple | list) and len(shape) == tensor.ndim for shape in options):
            raise InputError(f"{entry!r} is no shape for the input {name!r}, whose sample is {list(tensor.shape)}")
        free[name] = [axis for axis, size in enumerate(tensor.shape) if any(shape[axis] != size for shape in options)]
    return free


def _sample(tensor: torch.Tensor, free: Sequence[int]) -> torch.Tensor:
    """Tracing reads no data. It takes a size of 0 or 1 to be fixed, and a tensor that comes twice to be one input."""
    shape = [max(size, 2) if axis in free else size for axis, size in enumerate(tensor.shape)]
    with torch.inference_mode(False):
        return torch.empty(shape, dtype=tensor.dtype)
