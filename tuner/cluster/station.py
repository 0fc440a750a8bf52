"""What runs on a worker: the same worker pool and the same model bench as in a local job."""

from __future__ import annotations

import math
import shutil
import tempfile
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tilewright.compiler.ir.kernel import Kernel
from tilewright.compiler.target import Target
from tilewright.tuner.cluster import parcel
from tilewright.tuner.cluster.settings import import_dask
from tilewright.tuner.cluster.turns import machine_turn
from tilewright.tuner.measure.kernel_bench import KernelBench
from tilewright.tuner.measure.model_bench import ModelBench
from tilewright.tuner.measure.runner import NoMachineError, Order, Outcome
from tilewright.tuner.measure.worker import Worker
from tilewright.tuner.measure.worker_pool import WorkerPool, longest_seconds, pool_size

IDLE_SECONDS = 30.0  # A job's pool is dismissed after so long without work, since a killed job says no goodbye.
OVERDUE_SECONDS = 30.0  # Past its own time-out, an errand has hung.


@dataclass(frozen=True)
class Hire:
    """The worker pool that a job has on each machine."""

    job: str
    bench: Callable[[Target, int], KernelBench]
    target: Target
    threads: int


class _Machine:
    def __init__(self) -> None:
        self._lock, self._deadline = threading.Lock(), math.inf
        self._worker_pools: dict[
            Hire, tuple[WorkerPool, float]
        ] = {}  # Those at rest, each with the time of its last work.

    @property
    def has_hung(self) -> bool:
        return time.monotonic() > self._deadline

    @contextmanager
    def turn(self, timeout: float) -> Iterator[None]:
        with machine_turn():
            self._deadline = time.monotonic() + timeout + OVERDUE_SECONDS
            try:
                yield
            finally:
                self._deadline = math.inf

    @contextmanager
    def worker_pool(self, hire: Hire) -> Iterator[WorkerPool]:
        with self._lock:
            pool, _ = self._worker_pools.pop(hire, None) or (
                WorkerPool(hire.bench, hire.target, hire.threads, pool_size()),
                0,
            )
        try:
            yield pool
        finally:
            with self._lock:
                self._worker_pools[hire] = pool, time.monotonic()

    def dismiss_idle_pools(self) -> None:
        with self._lock:
            for hire in [
                hire for hire, (_, used) in self._worker_pools.items() if time.monotonic() - used > IDLE_SECONDS
            ]:
                self._worker_pools.pop(hire)[0].close()


MACHINE = _Machine()


def measure(hire: Hire, order: Order, seconds: float) -> list[Outcome]:
    end = time.monotonic() + seconds
    with MACHINE.turn(min(seconds, longest_seconds(order))), MACHINE.worker_pool(hire) as pool:
        return list(pool.measure(order, end - time.monotonic()))


class ModelStation:
    """One job's model on one worker. Dask holds it, and drops it when the job lets go or is gone."""

    def __init__(self, hire: Hire) -> None:
        self._hire = hire
        self._folder: Path | None = None
        self._bench: Worker[ModelBench] | None = None

    def store(self, name: str, piece: bytes) -> None:
        worker = import_dask().get_worker()
        try:
            if self._folder is None:  # Under Dask's own folder, which the next worker clears if this one is killed.
                self._folder = Path(tempfile.mkdtemp(dir=worker.local_directory))
                weakref.finalize(self, shutil.rmtree, self._folder, ignore_errors=True)
            parcel.store(self._folder, name, piece)
        except OSError as error:
            problem = f"the worker {worker.address} cannot store the model: {error.strerror}"
            raise NoMachineError(problem, "make room in its $TMPDIR") from None

    def precompile(self, kernels: Sequence[Kernel], seconds: float) -> None:
        with MACHINE.turn(seconds), MACHINE.worker_pool(self._hire) as pool:
            pool.precompile(kernels, seconds)

    def call(
        self, is_fresh: bool, timeout: float, method: Any, args: Sequence[object], kwargs: Mapping[str, object]
    ) -> Any:
        with MACHINE.turn(timeout):
            if self._bench is None:
                assert self._folder is not None
                setup = parcel.unpack(self._folder)
                self._bench = Worker(setup.model_bench, *setup.model_arguments)
                weakref.finalize(self, self._bench.close)
            elif is_fresh:
                self._bench.close()
            return self._bench.call(timeout, method, *args, **kwargs)
