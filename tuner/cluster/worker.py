"""A worker's life: join the scheduler, measure, and join again whenever the line breaks."""

from __future__ import annotations

import asyncio
import importlib
import ipaddress
import logging
import os
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from tilewright.compiler.target import Target
from tilewright.tuner.cluster.roster import ANNOUNCEMENT, announce
from tilewright.tuner.cluster.settings import (
    Cluster,
    ClusterError,
    host_and_port,
    import_dask,
    require_protected,
    security_of,
)
from tilewright.tuner.cluster.station import MACHINE
from tilewright.tuner.cluster.turns import machine_turn

CHECK_SECONDS = 0.5
JOINING_SECONDS = 10.0
CLOSING_SECONDS = 3.0

DASK_CONFIGURATION = {
    "distributed.worker.profile.enabled": False,  # It would sample the stacks every 10 ms, while kernels are timed.
    "distributed.admin.tick.interval": "500ms",
    "distributed.worker.http.routes": [],  # Dask always opens an HTTP port, with no TLS. It serves nothing.
}


def work(cluster: Cluster, target: Target, host: str | None, port: int, tell: Callable[[str], None]) -> None:
    """Until SIGINT or SIGTERM. The scheduler reaches this worker at `host`, which by default is the way to it."""
    security = security_of(cluster)
    if host is not None:
        require_protected(cluster, host)
    _check_machine(host, port)
    logging.getLogger("distributed").setLevel(logging.CRITICAL)  # A broken line would fill the terminal with stacks.
    with importlib.import_module("dask.config").set(DASK_CONFIGURATION), suppress(asyncio.CancelledError):
        asyncio.run(_Life(cluster, security, target, host, port, tell).run())


class _Life:
    def __init__(
        self, cluster: Cluster, security: Any, target: Target, host: str | None, port: int, tell: Callable[[str], None]
    ) -> None:
        self._cluster, self._security, self._target = cluster, security, target
        self._host, self._port, self._tell = host, port, tell

    async def run(self) -> None:
        task, loop, complaint = asyncio.current_task(), asyncio.get_running_loop(), ""
        assert task is not None
        for number in (signal.SIGINT, signal.SIGTERM):
            loop.add_signal_handler(number, task.cancel)
        while True:
            try:
                await self._serve()
                complaint = ""
            except OSError as error:
                if complaint != (complaint := str(error)):
                    self._tell(f"waiting for the scheduler at {self._cluster.address}: {complaint}")
            await self._pause()

    async def _serve(self) -> None:
        """Dask's workers do not reconnect, so each visit is a new one."""
        await self._knock()
        worker = self._new_worker()
        try:
            try:
                await worker
            except (RuntimeError, TimeoutError) as error:
                raise OSError(error.__cause__ or error) from None
            self._tell(f"joined {self._cluster.address} as {worker.address}, for {self._target.key}: {self._target}")
            while worker.status.name not in ("closing", "closed", "failed"):
                await self._pause()
            self._tell("lost the scheduler")
        finally:
            with suppress(TimeoutError):
                await asyncio.wait_for(worker.close(timeout=1, executor_wait=False), CLOSING_SECONDS)

    async def _knock(self) -> None:
        """Dask's worker would try again and again in silence, whatever is wrong."""
        arguments = self._security.get_connection_args("worker")
        try:
            line = await import_dask().comm.connect(self._cluster.address, timeout=JOINING_SECONDS / 5, **arguments)
        except OSError as error:
            raise OSError(str(error.__cause__ or error).rpartition(">: ")[2] or "no answer") from None
        await line.close()

    def _new_worker(self) -> Any:
        told, resources = announce(self._target)
        scheme, host = urlsplit(self._cluster.address).scheme, self._host or _own_address(self._cluster)
        return import_dask().Worker(
            self._cluster.address,
            host=f"{scheme}://{host_and_port(host, self._port)}",
            security=self._security,
            dashboard_address="127.0.0.1:0",
            nthreads=1,
            memory_limit=0,  # Its memory is in child processes, and nothing that it holds can be spilled.
            resources=resources,
            startup_information={ANNOUNCEMENT: lambda _: told},
            death_timeout=JOINING_SECONDS,
        )

    async def _pause(self) -> None:
        await asyncio.sleep(CHECK_SECONDS)
        MACHINE.dismiss_idle_pools()
        if MACHINE.has_hung:  # No thread can be killed. This ends the children, frees the turn and breaks the line.
            self._tell("an errand has hung, so the worker starts afresh")
            os.execv(sys.executable, sys.orig_argv)


def _own_address(cluster: Cluster) -> str:
    """Of the interface that leads to the scheduler. Connecting a datagram socket sends nothing."""
    url = urlsplit(cluster.address)
    family, kind, _, _, address = min(socket.getaddrinfo(url.hostname, url.port, type=socket.SOCK_DGRAM))
    with socket.socket(family, kind) as probe:
        probe.connect(address)
        return str(probe.getsockname()[0])


def _check_machine(host: str | None, port: int) -> None:
    """What no later attempt would mend."""
    try:
        with machine_turn():
            pass
    except OSError as error:
        raise ClusterError(
            f"cannot use the lock file '{error.filename}': {error.strerror}", "another $TMPDIR"
        ) from None
    if host is None:
        return
    try:
        family, _, _, _, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
        if ipaddress.ip_address(address[0]).is_unspecified:
            raise ClusterError(
                f"the scheduler cannot reach a worker at {host}", "--host with one address of this machine"
            )
        socket.create_server((str(address[0]), port), family=family).close()
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise ClusterError(
            f"cannot listen on {host_and_port(host, port)}: {cause}", "another --host or --port"
        ) from None
