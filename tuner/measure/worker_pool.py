"""The processes that measure kernels on one machine. All compile an order, then one times it while the rest wait."""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import wait

from tilewright.base.errors import TilewrightError
from tilewright.compiler.ir.kernel import Kernel
from tilewright.compiler.ir.printer import show_loops
from tilewright.compiler.lower.lower import lower
from tilewright.compiler.runtime.limits import default_threads
from tilewright.compiler.schedule.schedule import Schedule
from tilewright.compiler.target import Target
from tilewright.tuner.measure.kernel_bench import KernelBench
from tilewright.tuner.measure.race import RaceResult
from tilewright.tuner.measure.runner import Duplicate, Failure, Order, Outcome, UntimeableError
from tilewright.tuner.measure.worker import LONGEST_WAIT, Worker, WorkerError

# A compile has hung if it takes this long, and a trial if it takes this many times its kernel's time on top.
HANG_SECONDS = 10.0
HANG_LAUNCHES = 200
PREPARING_SECONDS = 60.0  # Takes the place of HANG_SECONDS where a worker has to start, or to make operands.
MOST_WORKERS = 8  # An order is as wide as they are many, and a wider one would learn too little from the last.


def pool_size() -> int:
    return min(default_threads(), MOST_WORKERS)


def longest_seconds(order: Order) -> float:
    """What an order takes if all its steps are about to count as hung."""
    return (len(order.schedules) + 1) * (PREPARING_SECONDS + HANG_SECONDS + 2 * HANG_LAUNCHES * order.seconds)


class WorkerPool:
    def __init__(self, bench: Callable[[Target, int], KernelBench], target: Target, threads: int, workers: int) -> None:
        self._workers = [Worker(bench, target, threads) for _ in range(workers)]
        self._timer, self._target = self._workers[0], target

    def close(self) -> None:
        for worker in self._workers:
            worker.close()

    def precompile(self, kernels: Sequence[Kernel], seconds: float) -> None:
        """Put the code of these kernels' default schedules into the cache."""
        self._compile([(kernel, None) for kernel in kernels], time.monotonic() + seconds)

    def measure(self, order: Order, seconds: float) -> Iterator[Outcome]:
        """An outcome for each schedule, in order, or for as many as finish in time. May raise `UntimeableError`."""
        end, incumbent, seen = time.monotonic() + seconds, order.incumbent, set(order.timed_codes)
        compiled = self._compile([(order.kernel, schedule) for schedule in order.schedules], end)
        is_prepared = False
        for schedule, digest in zip(order.schedules, compiled, strict=False):
            outcome: Outcome
            if isinstance(digest, Failure):
                outcome = digest
            elif digest in seen and schedule != order.default:
                outcome = Duplicate(digest)
            else:
                if not is_prepared and not self._prepare(order, incumbent, end):
                    return
                outcome = self._time(schedule, min(HANG_SECONDS + HANG_LAUNCHES * order.seconds, _until(end)))
                is_prepared = isinstance(outcome, RaceResult)
            if isinstance(outcome, Failure) and outcome.status == "timeout" and not _until(end):
                return  # The time ran out, which says nothing about the schedule.
            if isinstance(outcome, RaceResult):
                loops = show_loops(lower(order.kernel, schedule, self._target).program) if outcome.won else ""
                outcome = dataclasses.replace(outcome, code=str(digest), loops=loops)
                seen.add(outcome.code)
                incumbent = schedule if outcome.won else incumbent
            yield outcome
            if not _until(end):
                return

    def _prepare(self, order: Order, incumbent: Schedule, end: float) -> bool:
        """Whether there was time for it."""
        timeout = min(PREPARING_SECONDS + HANG_LAUNCHES * order.seconds, _until(end))
        try:
            self._timer.call(timeout, KernelBench.prepare, order.kernel, order.default, incumbent, order.weight_bytes)
        except (WorkerError, TilewrightError) as error:
            if _until(end):
                raise UntimeableError(error.message.splitlines()[-1]) from None
            return False
        return True

    def _time(self, schedule: Schedule, timeout: float) -> RaceResult | Failure:
        try:
            return self._timer.call(timeout, KernelBench.time, schedule)
        except (WorkerError, TilewrightError) as error:
            failure = _failure(error)
        if failure.status in ("wrong", "memory"):
            self._timer.close()  # It may have written anywhere, or hold what the next one needs.
        return failure

    def _compile(self, jobs: Sequence[tuple[Kernel, Schedule | None]], end: float) -> list[str | Failure]:
        """The digests of the first jobs: of all, unless the time runs out. Every worker is idle afterwards."""
        done: dict[int, str | Failure] = {}
        running: dict[Worker[KernelBench], tuple[int, float]] = {}
        waiting = list(enumerate(jobs))
        while running or (waiting and _until(end)):
            for worker in self._workers:
                if waiting and worker not in running and _until(end):
                    number, job = waiting.pop(0)
                    allowance = PREPARING_SECONDS if worker.is_new else HANG_SECONDS
                    running[worker] = number, min(time.monotonic() + allowance, end)
                    worker.send(KernelBench.compile, *job)
            patience = min((_until(deadline) for _, deadline in running.values()), default=0)
            answered = wait([worker.fileno() for worker in running], min(patience, LONGEST_WAIT))
            for worker, (number, deadline) in list(running.items()):
                if worker.fileno() in answered or not _until(deadline):
                    del running[worker]
                    try:
                        done[number] = worker.receive(deadline)
                    except (WorkerError, TilewrightError) as error:
                        done[number] = _failure(error)
        return [done[number] for number in range(len(done))]


def _until(deadline: float) -> float:
    return max(deadline - time.monotonic(), 0)


def _failure(error: WorkerError | TilewrightError) -> Failure:
    return Failure(error.status if isinstance(error, WorkerError) else "error", error.message)
