"""The engines that can be measured. Each imports its libraries on request, so that their cost can be told apart."""

from __future__ import annotations

import importlib
import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import tilewright

if TYPE_CHECKING:
    from tilewright.base.options import Precision, Records

Values = Mapping[str, Any]
Run = Callable[[Values], Values]


@dataclass(frozen=True)
class BenchCase:
    model: str
    inputs: Values
    threads: int


class Engine(ABC):
    name: str

    def interpreter(self) -> tuple[str, dict[str, str]]:
        """The Python that it runs in, and what it adds to the environment."""
        return sys.executable, {}

    @abstractmethod
    def import_libraries(self) -> None: ...

    @abstractmethod
    def open(self, workload: BenchCase) -> Run:
        """The call that a user makes, from NumPy inputs to NumPy outputs."""

    def settle(self, run: Run, workload: BenchCase) -> None:  # noqa: B027 - most have nothing to wait for
        """Wait for what a start has left to the background."""

    def load(self, workload: BenchCase) -> Callable[[], Values]:
        """That call on the workload's own inputs."""
        return partial(self.open(workload), workload.inputs)


@dataclass(frozen=True)
class Tilewright(Engine):
    name: str = "tilewright"
    db: str | None = None
    target: str | None = None
    records: Records = "prefer"
    precision: Precision = "f32"
    max_error: float | None = None
    free: bool = False  # Compile without shapes, not for those of the workload's inputs.
    cache: str | None = None  # A code cache in place of the user's.

    def interpreter(self) -> tuple[str, dict[str, str]]:
        return sys.executable, {} if self.cache is None else {"TILEWRIGHT_CACHE": self.cache}

    def import_libraries(self) -> None:
        importlib.import_module("tilewright.api")

    def compile(self, workload: BenchCase) -> tilewright.Model:
        return tilewright.compile(
            workload.model,
            db=self.db,
            inputs=None if self.free else workload.inputs,
            threads=workload.threads,
            target=self.target,
            records=self.records,
            precision=self.precision,
            max_error=self.max_error,
        )

    def open(self, workload: BenchCase) -> Run:
        return self.compile(workload).run

    def settle(self, run: Run, workload: BenchCase) -> None:
        if self.free and isinstance(model := getattr(run, "__self__", None), tilewright.Model):
            model.settle(workload.inputs)
        importlib.import_module("tilewright.compiler.runtime.store").finish_writes()
        importlib.import_module("tilewright.compiler.runtime.mapping").finish_moves()


@dataclass(frozen=True)
class OnnxRuntime(Engine):
    name: str = "onnxruntime"

    def import_libraries(self) -> None:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        try:
            importlib.import_module("onnxruntime")
        except ImportError as error:
            raise tilewright.TilewrightError("ONNX Runtime is not installed.", "pip install onnxruntime") from error

    def open(self, workload: BenchCase) -> Run:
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
        return lambda inputs: dict(zip(names, session.run(names, inputs), strict=True))
