"""The engines that can be measured. Each imports its libraries on request, so that their cost can be told apart."""

from __future__ import annotations

import importlib
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, Protocol

import tilewright

Values = Mapping[str, Any]


@dataclass(frozen=True)
class Workload:
    model: str
    inputs: Values
    threads: int


class Engine(Protocol):
    @property
    def name(self) -> str: ...

    def import_libraries(self) -> None: ...

    def load(self, workload: Workload) -> Callable[[], Values]:
        """The call that a user makes, from NumPy inputs to NumPy outputs."""


@dataclass(frozen=True)
class Tilewright:
    name: str = "tilewright"
    db: str | None = None
    target: str | None = None
    records: Literal["prefer", "require", "ignore"] = "prefer"

    def import_libraries(self) -> None:
        importlib.import_module("tilewright.api")
        if self.records != "ignore":
            importlib.import_module("tilewright.db.log")

    def compile(self, workload: Workload) -> tilewright.Model:
        model, inputs, threads = workload.model, workload.inputs, workload.threads
        return tilewright.compile(
            model, db=self.db, inputs=inputs, threads=threads, target=self.target, records=self.records
        )

    def load(self, workload: Workload) -> Callable[[], Values]:
        return partial(self.compile(workload).run, workload.inputs)


@dataclass(frozen=True)
class OnnxRuntime:
    name: str = "onnxruntime"

    def import_libraries(self) -> None:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        try:
            importlib.import_module("onnxruntime")
        except ImportError as error:
            raise tilewright.TilewrightError("ONNX Runtime is not installed.", "pip install onnxruntime") from error

    def load(self, workload: Workload) -> Callable[[], Values]:
        import onnxruntime  # noqa: PLC0415

        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
        options.intra_op_num_threads, options.inter_op_num_threads = workload.threads, 1
        options.log_severity_level = 4  # Errors arrive as exceptions.
        try:
            session = onnxruntime.InferenceSession(workload.model, options, providers=["CPUExecutionProvider"])
        except Exception as error:  # Its errors have no common base.
            raise tilewright.TilewrightError(f"ONNX Runtime cannot load the model: {error}") from error
        names = [output.name for output in session.get_outputs()]
        return lambda: dict(zip(names, session.run(names, workload.inputs), strict=True))
