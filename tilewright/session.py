"""Tilewright behind ONNX Runtime's interface, so that code written for it changes one import.

import tilewright.session as ort

outputs = ort.InferenceSession("model.onnx", providers=["CPUExecutionProvider"]).run(None, {"x": x})
"""

from __future__ import annotations

import copy
import enum
import functools
import inspect
import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NoReturn

from tilewright import api
from tilewright.base.errors import InputError, TilewrightError
from tilewright.compiler.frontend.description import Metadata as ModelMetadata
from tilewright.compiler.frontend.description import ValueInfo as NodeArg
from tilewright.compiler.frontend.description import describe
from tilewright.compiler.frontend.element_types import CODES, type_name
from tilewright.compiler.frontend.load import OnnxModel, outline
from tilewright.compiler.frontend.trace import TensorType, trace
from tilewright.compiler.ir import guards
from tilewright.compiler.ir.dim import Dim, Symbol
from tilewright.compiler.ir.graph import Tensor
from tilewright.compiler.model import compiling
from tilewright.compiler.runtime.inputs import require_known
from tilewright.interop import sources

__all__ = [
    "ExecutionMode",
    "GraphOptimizationLevel",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "RunOptions",
    "SessionOptions",
    "disable_telemetry_events",
    "get_available_providers",
    "get_device",
    "set_default_logger_severity",
]

_CPU = "CPUExecutionProvider"
_UNTYPED = "tensor(undefined)"
_SOME_SIZE = 64
_KEYWORDS = inspect.signature(api.compile).parameters.keys() - {"model"}
_IDLE_KEYWORDS = ("disabled_optimizers", "enable_fallback", "read_config_from_model")
_WRITING_OPTIONS = ("enable_profiling", "optimized_model_filepath")  # Whoever sets one waits for a file.

_Provider = str | tuple[str, Mapping[str, Any]]


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


@dataclass
class SessionOptions:
    """Any of ONNX Runtime's options may be set. Only `intra_op_num_threads` has an effect, and 0 means every core."""

    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    log_severity_level: int = -1

    def add_session_config_entry(self, key: str, value: str) -> None:
        """The entries steer parts of ONNX Runtime that have no counterpart here."""


@dataclass
class RunOptions:
    """Any of ONNX Runtime's options may be set, and none has an effect."""

    log_severity_level: int = -1

    def add_run_config_entry(self, key: str, value: str) -> None:
        """The entries steer parts of ONNX Runtime that have no counterpart here."""


class InferenceSession:
    """A compiled model. Further keywords are those of `tilewright.compile`, such as `db` and `shapes`.

    `sess_options` may be ONNX Runtime's own object too.
    """

    def __init__(
        self,
        path_or_bytes: sources.Source,
        sess_options: Any = None,
        providers: Sequence[_Provider] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **keywords: Any,
    ) -> None:
        self._options = SessionOptions() if sess_options is None else sess_options
        _check_options(self._options)
        _check_providers(providers)
        keywords = _for_compile(keywords)
        keywords.setdefault("threads", self._options.intra_op_num_threads or None)
        source, keywords["inputs"] = sources.resolve(path_or_bytes, keywords.get("inputs"), keywords.get("shapes"))
        self._model = api.compile(source, **keywords)
        self._description = describe(outline(source))

    def run(
        self, output_names: Iterable[str] | None, input_feed: Mapping[str, Any], run_options: Any = None
    ) -> list[Any]:
        """The named outputs as new arrays, or all of them in the model's order if none is named."""
        if isinstance(output_names, str | Mapping):
            given = type(output_names).__name__
            raise InputError(f"`output_names` must be a list or None, not a {given}", "session.run(None, inputs)")
        names = [] if output_names is None else list(output_names)
        require_known(names, self._description.outputs, "output")
        outputs = self._model.run(input_feed)
        return [outputs[name] for name in names or outputs]

    def get_inputs(self) -> list[NodeArg]:
        """Those without an initializer."""
        return self._inputs(has_default=False)

    def get_overridable_initializers(self) -> list[NodeArg]:
        return self._inputs(has_default=True)

    def get_outputs(self) -> list[NodeArg]:
        return list(map(_fresh, self._outputs))

    def get_modelmeta(self) -> ModelMetadata:
        return copy.deepcopy(self._description.metadata)

    def get_session_options(self) -> Any:
        return self._options

    def get_providers(self) -> list[str]:
        return [_CPU]

    def get_provider_options(self) -> dict[str, dict[str, Any]]:
        return {_CPU: {}}

    def set_providers(
        self, providers: Sequence[_Provider] | None = None, provider_options: Sequence[Mapping[str, Any]] | None = None
    ) -> None:
        _check_providers(providers)

    @functools.cached_property
    def _outputs(self) -> list[NodeArg]:
        """ONNX cannot infer what users' own kernels give."""
        described = self._description.outputs.values()
        traced = _traced_outputs(self._model.model) if any(each.type == _UNTYPED for each in described) else {}
        return [traced.get(each.name, each) if each.type == _UNTYPED else each for each in described]

    def _inputs(self, has_default: bool) -> list[NodeArg]:
        ports = [port for port in self._model.model.inputs if port.has_default == has_default]
        return [_fresh(self._description.inputs[port.name]) for port in ports]


def get_available_providers() -> list[str]:
    return [_CPU]


def get_device() -> str:
    return "CPU"


def disable_telemetry_events() -> None:
    """Tilewright sends none."""


def set_default_logger_severity(level: int) -> None:
    """Tilewright logs nothing."""


def _fresh(value: NodeArg) -> NodeArg:
    """Callers fill in the free dimensions of the shapes that they get."""
    return NodeArg(value.name, value.type, list(value.shape))


def _traced_outputs(model: OnnxModel) -> dict[str, NodeArg]:
    """Empty if the trace needs data. An input of unknown rank gets one axis, and the outputs then get no shapes."""
    ports = [port for port in model.inputs if port.kind == "tensor" and not port.has_default]
    has_ranks = all(port.shape is not None for port in ports)
    names = {extent for port in ports for extent in port.shape or ()}

    def size(extent: int | str | None, place: str) -> Dim:
        return extent if isinstance(extent, int) else guards.free_size(extent or place, _SOME_SIZE)

    def spelled(extent: Dim) -> int | str | None:
        name = extent.name if isinstance(extent, Symbol) and extent.name in names else None
        return extent if isinstance(extent, int) else name

    def refuse(_: object) -> NoReturn:
        raise InputError("there is no data")

    with suppress(TilewrightError, guards.UndecidableError), compiling(), guards.recording():
        inputs = {}
        for port in ports:
            shape = enumerate((None,) if port.shape is None else port.shape)
            inputs[port.name] = TensorType(port.dtype, tuple(size(e, f"{port.name}.{axis}") for axis, e in shape))
        return {
            name: NodeArg(name, f"tensor({type_name(CODES[y.dtype])})", [*map(spelled, y.shape)] if has_ranks else [])
            for name, y in trace(model, inputs, refuse).outputs.items()
            if isinstance(y, Tensor)
        }
    return {}


def _for_compile(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """ONNX Runtime passes over keywords that it does not know, so working code has some."""
    for name in sorted(keywords.keys() - _KEYWORDS - set(_IDLE_KEYWORDS)):
        warnings.warn(f"Tilewright has no keyword {name!r}, and ignores it", stacklevel=3)
    return {name: value for name, value in keywords.items() if name in _KEYWORDS}


def _check_options(options: Any) -> None:
    if not hasattr(options, "intra_op_num_threads"):
        raise InputError(f"`sess_options` must be a SessionOptions, not a {type(options).__name__}")
    for name in _WRITING_OPTIONS:
        if getattr(options, name, None):
            warnings.warn(f"Tilewright ignores the option {name}, and writes no file for it", stacklevel=3)


def _check_providers(providers: Sequence[_Provider] | None) -> None:
    """ONNX Runtime too warns of those that it lacks, and then takes the CPU."""
    listed = [providers] if isinstance(providers, str) else providers or ()
    for name in [provider[0] if isinstance(provider, tuple | list) else provider for provider in listed]:
        if name != _CPU:
            warnings.warn(f"Tilewright has no provider {name!r}, and runs the model on the CPU", stacklevel=3)
