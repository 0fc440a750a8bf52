"""Runs PyTorch's exporter, and refuses what it would translate into something else."""

from __future__ import annotations

import functools
import logging
import threading
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import fx, nn
from torch.utils._python_dispatch import _disable_current_modes

from tilewright.base.errors import ModelError, TilewrightError
from tilewright.compiler.frontend.load import ModelSource
from tilewright.compiler.ir.dtype import Array
from tilewright.interop.torch_export.attention import ExactAttention

try:
    import onnx_ir
    from onnx_ir.passes import common as passes
    from torch.onnx._internal.exporter import _core, _registration
except ImportError as error:
    raise TilewrightError(
        f"PyTorch's exporter needs {error.name}, which is missing", 'pip install ".[torch]"'
    ) from None

_OPSET = 20  # The first with Gelu as one operator.
_TRACING = threading.RLock()  # PyTorch's tracers patch process-wide state.
_LEAVE_OUT = "keep that part out of the compiled module, or mark it with @torch.compiler.disable for torch.compile"


def trace(module: nn.Module, args: Sequence[Any], dynamic_shapes: Sequence[Any]) -> torch.export.ExportedProgram:
    with _exporting(), ExactAttention():
        program = torch.export.export(module, tuple(args), dynamic_shapes=tuple(dynamic_shapes), strict=False)
    for part in program.graph_module.modules():
        for node in part.graph.nodes if isinstance(part, fx.GraphModule) else ():
            _require_inference(node)
    return program


def translate(program: torch.export.ExportedProgram, inputs: Sequence[str], outputs: Sequence[str]) -> onnx_ir.Model:
    """With these names for its inputs and outputs. Optimizing it is left to our own passes."""
    with _exporting():
        translated = _core.export(
            program, registry=_translations(), opset_version=_OPSET, optimize=False, verbose=False
        )
    assert translated.exported_program is not None
    signature = translated.exported_program.graph_signature
    for name in (*signature.buffers_to_mutate.values(), *signature.parameters_to_mutate.values()):
        raise ModelError(
            f"the module changes its own {name!r} as it runs, and a compiled model keeps no state",
            'make it an input and an output, or use torch.compile(module, backend="tilewright")',
        )
    model: onnx_ir.Model = translated.model
    passes.OutputFixPass()(model)  # Gives an output that is also an input, or another output, a value of its own.
    for value, name in zip((*model.graph.inputs, *model.graph.outputs), (*inputs, *outputs), strict=True):
        value.name = name
    passes.NameFixPass()(model)
    passes.RemoveUnusedNodesPass()(model)
    passes.ClearMetadataAndDocStringPass()(model)  # Stack traces would tie the code cache to the path of a script.
    return model


def as_proto(model: onnx_ir.Model, name: str, constants: Mapping[str, Array]) -> ModelSource:
    """The inputs that `constants` names become weights with those values."""
    model = model.clone()
    model.graph.name = name
    for value in list(model.graph.inputs):
        if (array := constants.get(value.name or "")) is not None:
            model.graph.inputs.remove(value)
            value.const_value = onnx_ir.Tensor(array, name=value.name)
            model.graph.register_initializer(value)
    return onnx_ir.to_proto(model)


@functools.cache
def _translations() -> _registration.ONNXRegistry:
    """`torch.onnx.export` builds this table anew in each call, which is half the time that a small graph takes."""
    return _registration.ONNXRegistry.from_torchlib(opset_version=_OPSET)


@contextmanager
def _exporting() -> Iterator[None]:
    """Leaves the caller's modes, silences what the exporter says of its internals, and puts a failure in one line."""
    logger = logging.getLogger("torch.onnx")
    with _TRACING, warnings.catch_warnings(), torch.inference_mode(False), torch.no_grad(), _disable_current_modes():
        warnings.simplefilter("ignore")
        level = logger.level
        logger.setLevel(logging.ERROR)
        try:
            yield
        except TilewrightError:
            raise
        except Exception as error:  # Its errors have no common base, and those of the user's `forward` pass through.
            raise ModelError(f"PyTorch cannot export this to ONNX: {_first_cause(error)}", _LEAVE_OUT) from error
        finally:
            logger.setLevel(level)


def _first_cause(error: BaseException) -> str:
    while error.__cause__ is not None:
        error = error.__cause__
    return f"{type(error).__name__}: {error}".splitlines()[0]


def _require_inference(node: fx.Node) -> None:
    if not isinstance(node.target, torch._ops.OpOverload):
        return
    parameters = node.target._schema.arguments
    given = {each.name: each.default_value for each in parameters if each.has_default_value()}
    given |= dict(zip((each.name for each in parameters), node.args, strict=False)) | dict(node.kwargs)
    is_training = any(given.get(flag) for flag in ("train", "training", "use_input_stats"))
    if is_training and given.get("running_mean") is not None:
        raise ModelError(f"{node.target} is in training mode, and Tilewright only does inference", "module.eval()")
    is_off = any(given.get(name) == 0 for name in ("train", "training", "p", "dropout", "dropout_p"))
    if torch.Tag.nondeterministic_seeded in node.target.tags and not is_off:
        raise ModelError(
            f"{node.target} draws random numbers, and compiled code cannot follow PyTorch's generator",
            "module.eval()" if is_training else "draw them outside, and pass them as an input",
        )
