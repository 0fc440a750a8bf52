"""Measuring on this machine."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from typing import Concatenate, ParamSpec, TypeVar

from tilewright.compiler.ir.kernel import Kernel
from tilewright.compiler.runtime.host import require_runnable
from tilewright.tuner.measure.model_bench import ModelBench
from tilewright.tuner.measure.runner import Order, Outcome, Setup
from tilewright.tuner.measure.worker import Worker
from tilewright.tuner.measure.worker_pool import WorkerPool, pool_size

R = TypeVar("R")
P = ParamSpec("P")


class LocalRunner:
    def __init__(self, setup: Setup) -> None:
        require_runnable(setup.target)
        self.width = pool_size()
        self._model = Worker(setup.model_bench, *setup.model_arguments)
        self._workers = WorkerPool(setup.kernel_bench, setup.target, setup.threads, self.width)

    def capacity(self) -> int:
        return 1

    def submit(self, order: Order, seconds: float) -> Future[Iterable[Outcome]]:
        """Each trial runs as its outcome is asked for, so the job never computes while something is timed."""
        future: Future[Iterable[Outcome]] = Future()
        future.set_result(self._workers.measure(order, seconds))
        return future

    def precompile(self, kernels: Sequence[Kernel], seconds: float) -> None:
        self._workers.precompile(kernels, seconds)

    def call(
        self, timeout: float, method: Callable[Concatenate[ModelBench, P], R], *args: P.args, **kwargs: P.kwargs
    ) -> R:
        return self._model.call(timeout, method, *args, **kwargs)

    def reset(self) -> None:
        self._model.close()

    def close(self) -> None:
        self._workers.close()
        self._model.close()
