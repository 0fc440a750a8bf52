"""Starting and stopping the service."""

from __future__ import annotations

import ipaddress
import os
import signal
import socket
import ssl
from collections.abc import Callable, Collection, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import FrameType

import uvicorn
from fastapi import FastAPI

from tilewright.db.job_queue import JobQueue
from tilewright.db.location import Location
from tilewright.db.shared import open_shared
from tilewright.service.access import Tokens, split_authority, tokens_in
from tilewright.service.app import create_app
from tilewright.service.errors import LOGGER, StartupError
from tilewright.service.fleet import Fleet
from tilewright.service.jobs import Jobs
from tilewright.service.metrics import Metrics
from tilewright.service.runner import Runner
from tilewright.service.served_log import ServedLog
from tilewright.service.uploads import open_uploads
from tilewright.tuner.cluster.settings import Cluster, security_of

_DRAINING_SECONDS = 3  # For the requests in flight when the service stops.


@dataclass(frozen=True)
class Settings:
    host: str
    port: int
    log: Location
    largest_upload: int
    data: Path | None = None
    cluster: Cluster | None = None
    hosts: Collection[str] = ()
    certificate: Path | None = None
    key: Path | None = None

    @property
    def folder(self) -> Path:
        if self.data is not None:
            return self.data
        if isinstance(self.log.address, Path):
            return Path(f"{self.log.address}.uploads")
        return Path(os.environ.get("XDG_DATA_HOME") or "~/.local/share", "tilewright", "uploads").expanduser()


def serve(settings: Settings, ready: Callable[[str], None]) -> None:
    """Until SIGINT or SIGTERM. `ready` gets the URL once requests are accepted."""
    family, address = _resolve(settings.host, settings.port)
    is_loopback = ipaddress.ip_address(address[0]).is_loopback
    access = Tokens(is_loopback, *tokens_in(os.environ), frozenset(split_authority(name)[0] for name in settings.hosts))
    _check_certificate(settings)
    if settings.cluster is not None:
        security_of(settings.cluster)  # Without Dask, or with a bad certificate, every job would fail.
    if not is_loopback and settings.certificate is None:
        LOGGER.warning("tokens and models cross the network unencrypted; --https-cert and --https-key change that")
    with _listen(family, address) as listener, assembled(settings, access) as (app, runner):
        server = _Server(_config(app, settings), runner)
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, server.handle_exit)
        LOGGER.info("the log is %s, and uploads go to %s", settings.log, settings.folder)
        runner.start()
        ready(_url(listener, is_secure=settings.certificate is not None))
        server.run([listener])


@contextmanager
def assembled(settings: Settings, access: Tokens) -> Iterator[tuple[FastAPI, Runner]]:
    """Jobs stay queued until the runner is started."""
    with open_shared(settings.log) as log, open_uploads(settings.folder) as uploads:
        queue, fleet, metrics = JobQueue(log), Fleet(settings.cluster), Metrics()
        with closing(Runner(queue, uploads, settings.log, settings.cluster, metrics)) as runner:
            served, jobs = ServedLog(log, metrics), Jobs(queue, uploads, fleet, runner)
            yield create_app(served, jobs, uploads, fleet, metrics, access, settings.largest_upload), runner


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, runner: Runner) -> None:
        super().__init__(config)
        self._runner = runner

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """At once, since a supervisor signals the job's processes too, and their death must not fail the job."""
        if not self.should_exit:
            self.should_exit = True
            self._runner.stop()
        elif sig == signal.SIGINT:
            os._exit(128 + sig)  # The user has lost patience. Jobs resume from this as from a kill.


def _config(app: FastAPI, settings: Settings) -> uvicorn.Config:
    return uvicorn.Config(
        app,
        lifespan="off",
        ws="none",
        log_config=None,
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=_DRAINING_SECONDS,
        ssl_certfile=settings.certificate,
        ssl_keyfile=settings.key,
    )


def _resolve(host: str, port: int) -> tuple[socket.AddressFamily, tuple[str, int]]:
    try:
        found = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        raise StartupError(f"the host {host!r} has no address", "127.0.0.1, or 0.0.0.0 for every network") from None
    family, *_, address = min(found, key=lambda entry: entry[0] != socket.AF_INET)
    return family, (str(address[0]), port)


def _listen(family: socket.AddressFamily, address: tuple[str, int]) -> socket.socket:
    try:
        listener = socket.create_server(address, family=family, backlog=socket.SOMAXCONN)
    except OSError as error:
        problem = f"cannot listen on port {address[1]} of {address[0]}: {os.strerror(error.errno or 0)}"
        raise StartupError(problem, "another --port or --host") from None
    # Connections inherit it. Without it, the body of each answer waits 40 ms for its head to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _check_certificate(settings: Settings) -> None:
    if settings.certificate is None:
        if settings.key is not None:
            raise StartupError("--https-key needs --https-cert")
        return
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(settings.certificate, settings.key, password="")
    except OSError as error:
        remedy = "PEM files for --https-cert and --https-key, the key without a password"
        raise StartupError(f"cannot use the certificate {settings.certificate}: {error.strerror}", remedy) from None


def _url(listener: socket.socket, *, is_secure: bool) -> str:
    host, port = listener.getsockname()[:2]
    return f"{'https' if is_secure else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"
