"""A job's line to the scheduler. Dask's client lives on a thread of its own, so no wait is beyond the job's control."""

from __future__ import annotations

import asyncio
import pickle
import threading
import time
import uuid
from collections.abc import Callable, Coroutine, Iterator, Mapping
from concurrent.futures import CancelledError, Future
from contextlib import closing, contextmanager, suppress
from typing import Any, TypeVar

from tilewright.base.errors import TilewrightError
from tilewright.tuner.cluster import errands
from tilewright.tuner.cluster.roster import ANNOUNCEMENT, Roster, TargetPool
from tilewright.tuner.cluster.settings import Cluster, ClusterError, import_dask, security_of
from tilewright.tuner.measure.runner import MachineLostError, NoMachineError, UntimeableError
from tilewright.tuner.measure.worker import WorkerError

T = TypeVar("T")

POLL_SECONDS = 0.5
# Dask's own limit is five minutes. Polls are counted and not seconds, so that a stalled scheduler condemns nobody.
SILENT_POLLS = 30
ANSWER_SECONDS = 15.0
CLOSING_SECONDS = 2.0
_EXPECTED = (TilewrightError, WorkerError, UntimeableError, OSError)


@contextmanager
def connect(cluster: str | Cluster | Connection) -> Iterator[Connection]:
    """A connection that is open already stays so."""
    if isinstance(cluster, Connection):
        yield cluster
    else:
        with closing(Connection(cluster if isinstance(cluster, Cluster) else Cluster(cluster))) as connection:
            yield connection


class Connection:
    """Any number of threads may share it. `roster` is at most a poll old, and empty while the scheduler is silent."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster, self.roster = cluster, Roster()
        self._dask, security = import_dask(), security_of(cluster)
        self.troubles: frozenset[str] = frozenset()
        self._client: Any = None
        self._is_answering = True
        self._silences: dict[str, tuple[float, int]] = {}  # A worker's last heartbeat, and the polls since.
        self._interrupted, self._loop = threading.Event(), asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="tilewright-cluster", daemon=True)
        self._thread.start()
        try:
            self._start(self._open(security)).result()
        except BaseException:
            self.close()
            raise
        self._start(self._keep_polling())

    def close(self) -> None:
        with suppress(TimeoutError):
            self._start(self._close()).result(2 * CLOSING_SECONDS)
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def targets(self) -> list[TargetPool]:
        return self.roster.pools()

    def interrupt(self) -> None:
        """Ctrl-C reaches only the main thread. This passes it on to the jobs on the others."""
        self._interrupted.set()

    def check_interrupt(self) -> None:
        if self._interrupted.is_set():
            raise KeyboardInterrupt

    def wait_for(
        self, find: Callable[[Roster], list[T]], what: str, most: float, tell: Callable[[str], None]
    ) -> list[T]:
        """What `find` finds, as soon as that is anything. `what` names the workers that it looks for."""
        self.check_interrupt()
        if found := find(self.roster):
            return found
        seconds = max(min(self.cluster.wait, most), 0)
        tell(f"Waiting up to {seconds:.0f} s, since {self._lacking(what)}")
        end = time.monotonic() + seconds
        while not (found := find(self.roster)):
            if time.monotonic() >= end:
                remedy = f"tilewright worker --scheduler {self.cluster.address}, on such a machine and at this version"
                raise NoMachineError(self._lacking(what), remedy if self._is_answering else "start the job again")
            self._interrupted.wait(POLL_SECONDS / 5)
            self.check_interrupt()
        return found

    def hold(self, resources: Mapping[str, float], factory: Callable[..., object], *arguments: object) -> object:
        """A handle on `factory(*arguments)`, which a worker keeps until the handle or this connection is gone."""

        async def submit() -> object:
            return self._submit(resources, errands.hold, pickle.dumps((factory, arguments)))

        return self._start(submit()).result()

    def run(
        self, resources: Mapping[str, float], function: Callable[..., T], *arguments: object, held: object = None
    ) -> Future[T]:
        """Calls `function` on a worker with these resources. The object behind `held` is its first argument.

        If that worker leaves, Dask finds another. Where Dask gives up, the future has a `MachineLostError`.
        """
        errand = pickle.dumps((function, arguments, _EXPECTED))
        return self._start(self._run(resources, errand, *([] if held is None else [held])))

    def _lacking(self, what: str) -> str:
        if not self._is_answering:
            return f"the scheduler at {self.cluster.address} has stopped answering"
        return f"the cluster at {self.cluster.address} has no worker for {what}: {self.roster}"

    def _start(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    def _submit(self, resources: Mapping[str, float], function: Callable[..., object], *arguments: object) -> Any:
        if self._client.status != "running":
            raise MachineLostError
        return self._client.submit(function, *arguments, key=f"tilewright-{uuid.uuid4().hex}", resources=resources)

    async def _run(self, resources: Mapping[str, float], errand: bytes, *held: object) -> Any:
        try:
            future = self._submit(resources, errands.run, errand, *held)
            try:
                result, error, machine = pickle.loads(await future)
            finally:
                future.release()
            if isinstance(error, OSError):  # The machine is to blame, and another may do better.
                self.troubles |= {f"a worker on {machine} has dropped its work: {error}"}
                raise MachineLostError
        except (MachineLostError, self._dask.KilledWorker, CancelledError, OSError):
            await asyncio.sleep(POLL_SECONDS)  # The roster catches up meanwhile.
            raise MachineLostError from None
        if error is not None:
            raise error
        return result

    async def _open(self, security: object) -> None:
        address, wait = self.cluster.address, self.cluster.wait
        options = {"asynchronous": True, "set_as_default": False, "direct_to_workers": False}
        self._client = self._dask.Client(address, security=security, timeout=wait, name="tilewright", **options)
        try:
            await asyncio.wait_for(self._client, wait + CLOSING_SECONDS)
            await self._poll()
        except Exception as error:
            cause = str(error.__cause__ or error) or "no answer"
            remedy = "check that `dask scheduler` runs there" + ", with the same authority" * bool(self.cluster.tls_ca)
            raise ClusterError(f"cannot connect to the scheduler at {address}: {cause}", remedy) from None

    async def _close(self) -> None:
        self._loop.set_exception_handler(lambda *_: None)  # What Dask leaves unfinished is of no more concern.
        if self._client is not None:
            with suppress(Exception):
                await asyncio.wait_for(self._client.close(), CLOSING_SECONDS)
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)

    async def _keep_polling(self) -> None:
        while True:
            await asyncio.sleep(POLL_SECONDS)
            try:
                await self._poll()
            except Exception:  # Dask reconnects by itself, and meanwhile fails in many ways.
                self.roster, self._is_answering = Roster(), False

    async def _poll(self) -> None:
        """A silent worker is struck off, so that Dask hands its orders to others. It rejoins when it can."""
        scheduler = self._client.scheduler
        workers = (await asyncio.wait_for(scheduler.identity(), ANSWER_SECONDS))["workers"]
        beats = {address: worker["last_seen"] for address, worker in workers.items() if ANNOUNCEMENT in worker}
        known, self._silences = self._silences, {}
        for address, beat in beats.items():
            last, polls = known.get(address, (None, 0))
            self._silences[address] = beat, polls + 1 if beat == last else 0
            if self._silences[address][1] >= SILENT_POLLS:
                removal = scheduler.unregister(address=address, stimulus_id=f"tilewright-silent-{time.time()}")
                await asyncio.wait_for(removal, ANSWER_SECONDS)
                del workers[address]
        self.roster, self._is_answering = Roster.of(workers), True
