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
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tilewright import api
from tilewright.base.errors import InputError, TilewrightError
from tilewright.compiler.frontend.load import load
from tilewright.compiler.frontend.metadata import Description, description_of
from tilewright.compiler.frontend.metadata import Metadata as ModelMetadata
from tilewright.compiler.frontend.metadata import ValueInfo as NodeArg
from tilewright.compiler.ir.dtype import Array
from tilewright.compiler.runtime.inputs import require_known
from tilewright.compiler.runtime.outputs import in_order
from tilewright.compiler.runtime.stopping import stopped_by
from tilewright.interop import sources

__all__ = [
    "ExecutionMode",
    "GraphOptimizationLevel",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "disable_telemetry_events",
    "get_available_providers",
    "get_device",
    "set_default_logger_severity",
]

_CPU = "CPUExecutionProvider"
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


class TerminatedError(TilewrightError):
    """A run was stopped through its options."""


class OrtValue:
    """A tensor, as `SessionOptions` takes them."""

    def __init__(self, array: Array) -> None:
        self._array = array

    @classmethod
    def ortvalue_from_numpy(cls, numpy_obj: Array, device_type: str = "cpu", device_id: int = 0) -> OrtValue:
        return cls(numpy_obj)

    def numpy(self) -> Array:
        return self._array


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
    _initializers: dict[str, Any] = field(default_factory=dict, init=False, repr=False)
    _external: set[str] = field(default_factory=set, init=False, repr=False)

    def add_initializer(self, name: str, value: Any) -> None:
        """An `OrtValue` or an array, in place of the initializer of this name in each model that has one."""
        self._initializers[name] = value

    def add_external_initializers(self, names: Sequence[str], values: Sequence[Any]) -> None:
        """As `add_initializer`, where the model must have each. Their files of external data need not exist."""
        if len(names) != len(values):
            raise InputError(f"got {len(names)} names of initializers, but {len(values)} values")
        self._initializers.update(zip(names, values, strict=True))
        self._external.update(names)

    def add_session_config_entry(self, key: str, value: str) -> None:
        """The entries steer parts of ONNX Runtime that have no counterpart here."""


@dataclass
class RunOptions:
    """Any of ONNX Runtime's options may be set. Only `terminate` has an effect: it stops the runs that have these."""

    terminate: bool = False
    log_severity_level: int = -1

    def add_run_config_entry(self, key: str, value: str) -> None:
        """The entries steer parts of ONNX Runtime that have no counterpart here."""


class InferenceSession:
    """A compiled model. Further keywords are those of `tilewright.compile`, such as `db` and `shapes`."""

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
        model = load(source, initializers={name: _array(value) for name, value in self._options._initializers.items()})
        require_known(self._options._external, model.initializers, "initializer")
        self._model = api.compile(model, **keywords)
        self._output_names = dict.fromkeys(model.listed_outputs)

    def run(
        self, output_names: Iterable[str] | None, input_feed: Mapping[str, Any], run_options: Any = None
    ) -> list[Any]:
        """The named outputs as new arrays, or all of them in the model's order if none is named."""
        if isinstance(output_names, str | Mapping):
            given = type(output_names).__name__
            raise InputError(f"`output_names` must be a list or None, not a {given}", "session.run(None, inputs)")
        names = [] if output_names is None else list(output_names)
        require_known(names, self._output_names, "output")
        if run_options is None:
            outputs = self._model.run(input_feed)
        else:
            _stop_if_terminated(run_options)
            with stopped_by(functools.partial(_stop_if_terminated, run_options)):
                outputs = self._model.run(input_feed)
        return in_order(outputs, names or self._model.model.listed_outputs)

    def get_inputs(self) -> list[NodeArg]:
        """Those without an initializer."""
        return self._inputs(has_default=False)

    def get_overridable_initializers(self) -> list[NodeArg]:
        return self._inputs(has_default=True)

    def get_outputs(self) -> list[NodeArg]:
        return [_fresh(self._description.outputs[name]) for name in self._model.model.listed_outputs]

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
    def _description(self) -> Description:
        return description_of(self._model.model)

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
    """Tilewright logs through `logging`."""


def _fresh(value: NodeArg) -> NodeArg:
    """Callers fill in the free dimensions of the shapes that they get."""
    return NodeArg(value.name, value.type, list(value.shape))


def _array(value: Any) -> Array:
    """A copy, since weights are read when they are needed."""
    return np.array(value.numpy() if hasattr(value, "numpy") else value)


def _stop_if_terminated(run_options: Any) -> None:
    if getattr(run_options, "terminate", False):
        raise TerminatedError("Exiting due to terminate flag being set to true.")  # Callers look for these words.


def _for_compile(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """ONNX Runtime passes over keywords that it does not know, so working code has some."""
    for name in sorted(keywords.keys() - _KEYWORDS - set(_IDLE_KEYWORDS)):
        warnings.warn(f"Tilewright has no keyword {name!r}, and ignores it", stacklevel=3)
    return {name: value for name, value in keywords.items() if name in _KEYWORDS}


def _check_options(options: Any) -> None:
    if type(options).__module__.startswith("onnxruntime"):
        raise InputError(
            "ONNX Runtime's own SessionOptions may hold weights that cannot be read from it",
            "tilewright.session.SessionOptions(), which takes the same settings",
        )
    if not isinstance(options, SessionOptions):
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
