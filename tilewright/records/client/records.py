"""A model's records from a service: one request, and a local copy that serves while the service is down."""

from __future__ import annotations

import atexit
import functools
import hashlib
import os
import shutil
import tempfile
import warnings
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from tilewright.base.files import replacing
from tilewright.db.errors import LogError
from tilewright.db.export_file import is_export, load_export
from tilewright.db.location import Location
from tilewright.records.client.connection import Service, ServiceError, UnavailableError

WAIT_SECONDS = 30.0
WAIT_SECONDS_WITH_A_COPY = 5.0  # A service that hangs should not hold up a start that can do without it.


class StaleRecordsWarning(UserWarning):
    """The service gave no records, so those of an earlier request serve."""


def fetch_records(url: str, structure: str, folder: Path) -> Location:
    """Brings the copy in `folder` up to date. It is an export, which reads like any other log."""
    service = Service(url)
    copy = folder / f"{hashlib.sha256(service.url.encode()).hexdigest()[:16]}-{structure}.jsonl"
    held = _content(copy)
    try:
        wait = WAIT_SECONDS if held is None else WAIT_SECONDS_WITH_A_COPY
        content = service.send("GET", f"/v1/models/{structure}/records", wait=wait).content
        if content != held:  # An untouched file keeps the code that was cached for it valid.
            copy = _keep(service, content, copy)
    except UnavailableError as error:
        if held is None:
            remedy = f"{error.remedy or 'wait for the service'}; to compile untuned, pass records='ignore'"
            raise ServiceError(f"{error.message}. This machine has no copy of the model's records.", remedy) from None
        since = datetime.fromtimestamp(copy.stat().st_mtime, UTC)
        notice = f"{error.message}. The local copy of the records serves, last changed {since:%Y-%m-%d %H:%M} UTC."
        warnings.warn(notice, StaleRecordsWarning, stacklevel=1)
    return Location(copy, named=True, origin=service.url)


def _content(copy: Path) -> bytes | None:
    with suppress(OSError):
        return copy.read_bytes()
    return None


def _keep(service: Service, content: bytes, copy: Path) -> Path:
    """Where the cache cannot be written, the records last as long as the process."""
    try:
        return _replace(service, content, copy)
    except OSError as error:
        notice = f"cannot keep a copy of the records in {copy.parent}: {error.strerror}."
        warnings.warn(f"{notice} Set $TILEWRIGHT_CACHE to outlast a service that is down.", stacklevel=1)
    try:
        return _replace(service, content, _temporary_folder() / copy.name)
    except OSError as error:
        raise LogError(
            f"cannot store the records of {service.url}: {error.strerror}", "set $TILEWRIGHT_CACHE"
        ) from None


def _replace(service: Service, content: bytes, copy: Path) -> Path:
    """Only a whole and valid export takes the place of a copy."""
    copy.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with replacing(copy) as draft:
        draft.write_bytes(content)
        try:
            if not is_export(draft):
                raise service.stranger()
            load_export(draft).close()
        except LogError as error:
            fault = error.message.removeprefix(str(draft)).lstrip(", ")
            raise UnavailableError(f"the records from {service.url} cannot be read: {fault}", error.remedy) from None
    return copy


@functools.cache
def _temporary_folder() -> Path:
    folder, owner = Path(tempfile.mkdtemp(prefix="tilewright-records-")), os.getpid()

    @atexit.register
    def remove() -> None:
        if os.getpid() == owner:  # A forked child leaves it to its parent.
            shutil.rmtree(folder, ignore_errors=True)

    return folder
