"""The options of sessions and runs, and the one provider."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from tilewright.base.errors import InputError

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "RunOptions",
    "SessionOptions",
    "get_all_providers",
    "get_available_providers",
    "get_device",
]

CPU = "CPUExecutionProvider"


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


@dataclass
class SessionOptions:
    """Of the fields, only `intra_op_num_threads` has an effect. Below 1, it means every core."""

    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    optimized_model_filepath: str = ""
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    _initializers: dict[str, Any] = field(default_factory=dict, init=False, repr=False)
    _external: set[str] = field(default_factory=set, init=False, repr=False)
    _entries: dict[str, str] = field(default_factory=dict, init=False, repr=False)
    _named_sizes: dict[str, int] = field(default_factory=dict, init=False, repr=False)
    _denoted_sizes: dict[str, int] = field(default_factory=dict, init=False, repr=False)

    def add_initializer(self, name: str, value: Any) -> None:
        """An `OrtValue` or an array, in place of the initializer of this name in each model that has one."""
        self._initializers[name] = value

    def add_external_initializers(self, names: Sequence[str], values: Sequence[Any]) -> None:
        """As `add_initializer`, where the model must have each. Their files of external data need not exist."""
        if len(names) != len(values):
            raise InputError(f"got {len(names)} names of initializers, but {len(values)} values")
        self._initializers.update(zip(names, values, strict=True))
        self._external.update(names)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self._named_sizes[name] = _size(size)

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        self._denoted_sizes[denotation.lower()] = _size(size)

    def add_session_config_entry(self, key: str, value: str) -> None:
        """All but the folder of external data steer parts of ONNX Runtime that have no counterpart here."""
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)

    def register_custom_ops_library(self, path: str) -> None:
        raise InputError("Tilewright loads no library of custom operators", "define them as in docs/kernels.md")


@dataclass
class RunOptions:
    """Only `terminate` has an effect: it stops the runs that have these."""

    terminate: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    only_execute_path_to_fetches: bool = False
    _entries: dict[str, str] = field(default_factory=dict, init=False, repr=False)

    def add_run_config_entry(self, key: str, value: str) -> None:
        """The entries steer parts of ONNX Runtime that have no counterpart here."""
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)


def get_available_providers() -> list[str]:
    return [CPU]


get_all_providers = get_available_providers


def get_device() -> str:
    return "CPU"


def _size(size: Any) -> int:
    if not hasattr(size, "__index__") or size < 0:
        raise InputError(f"the size of a dimension must be an integer of at least 0, not {size!r}")
    return int(size)


def _entry(entries: dict[str, str], key: str) -> str:
    if key not in entries:
        raise RuntimeError(f"the options have no entry {key!r}")  # As ONNX Runtime's do.
    return entries[key]
