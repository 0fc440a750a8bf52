"""Measuring on the workers of one target. Dask places each order, and the whole model stays on one worker."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, wait
from typing import Any, Concatenate, ParamSpec, TypeVar

from tilewright.base.text import show_count
from tilewright.compiler.ir.kernel import Kernel
from tilewright.tuner.budget import Budget
from tilewright.tuner.cluster.connection import POLL_SECONDS, Connection
from tilewright.tuner.cluster.parcel import Parcel
from tilewright.tuner.cluster.roster import Member, resources_for
from tilewright.tuner.cluster.station import Hire, ModelStation, measure
from tilewright.tuner.events import Notice, Progress
from tilewright.tuner.measure.model_bench import ModelBench
from tilewright.tuner.measure.runner import MachineLostError, Order, Outcome, Setup
from tilewright.tuner.measure.worker import WorkerError
from tilewright.tuner.measure.worker_pool import MOST_WORKERS

R = TypeVar("R")
P = ParamSpec("P")

SPARE_ORDERS = 0.25  # For each worker. They wait in Dask's queues while the job is busy proposing.


class RemoteRunner:
    def __init__(self, connection: Connection, setup: Setup, budget: Budget, progress: Progress) -> None:
        self._connection, self._budget, self._progress = connection, budget, progress
        self._hire = Hire(uuid.uuid4().hex, setup.kernel_bench, setup.target, setup.threads)
        self._resources, self._parcel = resources_for(setup.target, setup.threads), Parcel(setup)
        self._addresses: set[str] | None = None
        self._told: set[str] = set()
        self._host: tuple[Member, object] | None = None  # The model's worker, and the handle on its station.
        self._is_fresh = False
        self.width = min(MOST_WORKERS, *(member.cores for member in self._members()))

    def capacity(self) -> int:
        return int(len(self._members()) * (1 + SPARE_ORDERS))

    def submit(self, order: Order, seconds: float) -> Future[Iterable[Outcome]]:
        return self._connection.run(self._resources, measure, self._hire, order, seconds)

    def precompile(self, kernels: Sequence[Kernel], seconds: float) -> None:
        self._at_station(ModelStation.precompile, kernels, seconds)

    def call(
        self, timeout: float, method: Callable[Concatenate[ModelBench, P], R], *args: P.args, **kwargs: P.kwargs
    ) -> R:
        is_fresh, self._is_fresh = self._is_fresh, False
        result: R = self._at_station(ModelStation.call, is_fresh, timeout, method, args, kwargs)
        return result

    def reset(self) -> None:
        self._is_fresh = True

    def close(self) -> None:
        self._host = None

    def _members(self) -> list[Member]:
        """At least one. Whoever has joined, left or been refused since the last time is told of."""
        target, threads = self._hire.target, self._hire.threads
        what = f"{target.name} with {show_count(threads, 'core')}"
        members = self._connection.wait_for(
            lambda roster: roster.serving(target, threads), what, self._budget.left_at_most, self._tell
        )
        for news in sorted({*self._connection.roster.refusals, *self._connection.troubles} - self._told):
            self._told.add(news)
            self._tell(news)
        now, count = {member.address for member in members}, show_count(len(members), "worker")
        if self._addresses is None:
            self._tell(f"Measuring on {count} for {target}")
        elif now != self._addresses:
            changes = [f"{address} has left" for address in sorted(self._addresses - now)]
            changes += [f"{address} has joined" for address in sorted(now - self._addresses)]
            self._tell(f"Measuring on {count}: {', '.join(changes)}")
        self._addresses = now
        return members

    def _at_station(self, method: Callable[..., Any], *arguments: object) -> Any:
        if self._host is None:
            member = max(self._members(), key=lambda member: member.last_seen)
            host = member, self._connection.hold({member.identity: 1}, ModelStation, self._hire)
            for name, piece in self._parcel.pieces():
                self._ask(*host, ModelStation.store, name, piece)
            self._host = host
        try:
            return self._ask(*self._host, method, *arguments)
        except MachineLostError:
            self._host = None
            raise

    def _ask(self, member: Member, station: object, method: Callable[..., Any], *arguments: object) -> Any:
        future = self._connection.run({member.identity: 1}, method, *arguments, held=station)
        try:
            while not wait([future], POLL_SECONDS / 2).done:
                if member.identity not in (other.identity for other in self._members()):
                    raise MachineLostError
                if self._budget.left_at_most <= 0:
                    raise WorkerError("timeout", f"no answer from {member.address} within the budget")
            return future.result()
        finally:
            future.cancel()

    def _tell(self, text: str) -> None:
        self._progress(Notice(self._budget.elapsed, text))
