"""Submitting a job to a service, and following it."""

from __future__ import annotations

import hashlib
import time
from collections.abc import Callable, Iterator, Mapping
from http import HTTPStatus
from pathlib import Path
from typing import Any, BinaryIO

from tilewright.records.client.connection import Service, ServiceError, UnavailableError

Job = dict[str, Any]  # As the API gives it.

ENDINGS = ("finished", "failed", "cancelled")
LONGEST_OUTAGE_SECONDS = 600.0
RETRY_SECONDS = 1.0

_POLL_SECONDS = 20
_CHUNK_BYTES = 1 << 20


def upload(service: Service, path: Path) -> str:
    """The digest by which the service knows this file. What it holds already is not sent again."""
    try:
        with open(path, "rb") as file:
            digest, size = hashlib.file_digest(file, "sha256").hexdigest(), file.tell()
            if service.send("GET", f"/v1/uploads/{digest}", also=HTTPStatus.NOT_FOUND).status == HTTPStatus.NOT_FOUND:
                headers = {"Content-Length": str(size), "Content-Type": "application/octet-stream"}
                service.send("POST", "/v1/uploads", _chunks(file), headers)
    except OSError as error:
        raise ServiceError(f"cannot read '{path}': {error.strerror}") from None
    return digest


def _chunks(file: BinaryIO) -> Iterator[bytes]:
    file.seek(0)
    while chunk := file.read(_CHUNK_BYTES):
        yield chunk


def submit(service: Service, request: Mapping[str, object]) -> Job:
    job = service.ask("POST", "/v1/jobs", request)
    if not isinstance(job, dict) or not {"id", "status", "budget"} <= job.keys():
        raise service.stranger()
    return job


def follow(service: Service, job: Job, show: Callable[[dict[str, Any]], None], tell: Callable[[str], None]) -> Job:
    """Shows each event once, in order, until the job has ended. It outlasts a restart of the service, and tells so."""
    seen, has_told_of_queue = 0, False
    while True:
        news = _patiently(service, f"/v1/jobs/{job['id']}/events?after={seen}&wait={_POLL_SECONDS}", tell)
        for event in news["events"]:
            seen = event["sequence"]
            show(event)
        if news["job"]["status"] in ENDINGS and not news["events"]:
            return dict(news["job"])
        if news["job"]["status"] == "queued" and not has_told_of_queue:
            has_told_of_queue = True
            tell("The job is queued behind others.")


def _patiently(service: Service, path: str, tell: Callable[[str], None]) -> Any:
    deadline = None
    while True:
        try:
            return service.ask("GET", path)
        except UnavailableError as error:
            if deadline is None:
                deadline = time.monotonic() + LONGEST_OUTAGE_SECONDS
                tell(f"{error.message}. Waiting for it to come back.")
            elif time.monotonic() > deadline:
                raise UnavailableError(error.message, "restart the service, and the job will go on") from None
        time.sleep(RETRY_SECONDS)
