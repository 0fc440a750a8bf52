"""Runs PyTorch's exporter, and refuses what it would translate into something else."""

from __future__ import annotations

import logging
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

import torch
from torch import fx, nn
from torch.utils._python_dispatch import _disable_current_modes

from tilewright.compiler.errors import ModelError
from tilewright.errors import TilewrightError
from tilewright.torch_export.attention import ExactAttention

_OPSET = 20  # The first with Gelu as one operator. The exporter raises later ones by conversion.
_TRACING = threading.RLock()  # PyTorch's tracers patch process-wide state.
_LEAVE_OUT = "keep that part out of the compiled module, or mark it with @torch.compiler.disable for torch.compile"


def trace(module: nn.Module, args: Sequence[Any], dynamic_shapes: Sequence[Any]) -> torch.export.ExportedProgram:
    with _exporting(), ExactAttention():
        program = torch.export.export(module, tuple(args), dynamic_shapes=tuple(dynamic_shapes), strict=False)
    for part in program.graph_module.modules():
        for node in part.graph.nodes if isinstance(part, fx.GraphModule) else ():
            _require_inference(node)
    return program


def translate(program: torch.export.ExportedProgram, inputs: Sequence[str], outputs: Sequence[str]) -> Any:
    """An `onnx_ir.Model`, with these names for its inputs and outputs. Optimizing it is left to our own passes."""
    if find_spec("onnxscript") is None:
        raise TilewrightError("PyTorch's exporter needs ONNX Script, which is not installed", 'pip install ".[torch]"')
    with _exporting():
        translated = torch.onnx.export(
            program, input_names=inputs, output_names=outputs, opset_version=_OPSET, optimize=False, verbose=False
        )
    assert translated is not None and translated.exported_program is not None
    signature = translated.exported_program.graph_signature
    for name in (*signature.buffers_to_mutate.values(), *signature.parameters_to_mutate.values()):
        raise ModelError(
            f"the module changes its own {name!r} as it runs, and a compiled model keeps no state",
            'make it an input and an output, or use torch.compile(module, backend="tilewright")',
        )
    return translated.model


def serialize(model: Any, name: str) -> Any:
    """The `ModelProto` of what `translate` gave, less the stack traces: they would tie the cache to a file's path."""
    import onnx_ir  # noqa: PLC0415 - it comes with ONNX Script, whose absence `translate` explains
    from onnx_ir.passes import common  # noqa: PLC0415

    model.graph.name = name
    common.RemoveUnusedNodesPass()(model)
    common.ClearMetadataAndDocStringPass()(model)
    return onnx_ir.to_proto(model)


@contextmanager
def _exporting() -> Iterator[None]:
    """Silences what the exporter says of its own internals, and turns its failures into one line."""
    logger = logging.getLogger("torch.onnx")
    with _TRACING, warnings.catch_warnings(), torch.inference_mode(False), torch.no_grad(), _disable_current_modes():
        warnings.simplefilter("ignore")
        level = logger.level
        logger.setLevel(logging.ERROR)
        try:
            yield
        except Exception as error:  # Its errors have no common base, and those of the user's `forward` pass through.
            raise ModelError(f"PyTorch cannot export this to ONNX: {_first_cause(error)}", _LEAVE_OUT) from error
        finally:
            logger.setLevel(level)


def _first_cause(error: BaseException) -> str:
    while error.__cause__ is not None:
        error = error.__cause__
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"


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
