"""The service's queue. A submission becomes one of the log's jobs for each of its targets."""

from __future__ import annotations

import json
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from datetime import UTC, datetime, timedelta
from typing import Any, Literal

from sqlalchemy import ColumnElement, Connection, delete, func, insert, literal, select, update

from tilewright.db.dates import now
from tilewright.db.errors import LogError
from tilewright.db.schema import jobs, submission_events, submissions
from tilewright.db.shared import SharedLog
from tilewright.db.statements import storable

State = Literal["queued", "running", "finished", "failed", "cancelled"]
Json = dict[str, Any]

OPEN: tuple[State, ...] = ("queued", "running")


class UnknownJobError(LogError):
    """The queue holds no such job."""


@dataclass(frozen=True)
class Submission:
    """`elapsed` and `trials` count over all `attempts`. A running one that is `cancelling` has yet to stop."""

    uid: str
    request: Json
    status: State
    cancelling: bool
    attempts: int
    elapsed: float
    trials: int
    phase: str | None
    speedup: float | None
    speedup_low: float | None
    speedup_high: float | None
    structure: str | None
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None
    error: str | None
    remedy: str | None
    reports: list[Json]


_COLUMNS = [submissions.c[field.name] for field in fields(Submission)]
_BRIEF_COLUMNS = [*_COLUMNS[:-1], literal("[]").label("reports")]


class JobQueue:
    """Each call is one transaction, so whatever has returned survives a kill."""

    def __init__(self, log: SharedLog) -> None:
        self._log = log

    def add(self, request: Json) -> Submission:
        uid = secrets.token_hex(6)
        blank = {"status": "queued", "cancelling": False, "attempts": 0, "elapsed": 0, "trials": 0, "reports": "[]"}
        with self._log.writing() as connection:
            connection.execute(
                insert(submissions), {"uid": uid, "created_at": now(), "request": json.dumps(request), **blank}
            )
            return _get(connection, uid)

    def get(self, uid: str) -> Submission:
        with self._log.reading() as connection:
            return _get(connection, uid)

    def newest(self, states: Sequence[State], limit: int | None = None) -> list[Submission]:
        """Without their reports, which are large."""
        query = select(*_BRIEF_COLUMNS).where(submissions.c.status.in_(states)).order_by(submissions.c.id.desc())
        with self._log.reading() as connection:
            return [_submission(row) for row in connection.execute(query.limit(limit)).mappings()]

    def counts(self) -> dict[str, int]:
        """By status."""
        with self._log.reading() as connection:
            rows = connection.execute(select(submissions.c.status, func.count()).group_by(submissions.c.status))
            return {status: count for status, count in rows}  # noqa: C416 - `dict` would take a result for a mapping

    def events(self, uid: str, after: int = 0, limit: int | None = None) -> tuple[Submission, list[Json]]:
        """A submission, and as of the same moment its events with a `sequence` above `after`."""
        table = submission_events
        query = select(table.c.sequence, table.c.event).join(submissions).where(_is(uid), table.c.sequence > after)
        with self._log.reading() as connection:
            rows = connection.execute(query.order_by(table.c.sequence).limit(limit))
            events = [{"sequence": sequence, **json.loads(event)} for sequence, event in rows]
            return _get(connection, uid), events

    def start(self, uid: str) -> Submission | None:
        """Its next attempt, unless it has ended or is cancelled. One that is running already was cut short."""
        with self._log.writing() as connection:
            _end_if_cancelled(connection, uid)
            if _get(connection, uid).status not in OPEN:
                return None
            started = func.coalesce(submissions.c.started_at, now())
            _change(connection, uid, status="running", attempts=submissions.c.attempts + 1, started_at=started)
            return _get(connection, uid)

    def require_hold(self) -> None:
        self._log.require_hold()

    def advance(self, uid: str, events: Sequence[Json], **progress: object) -> None:
        """Adds events, and sets the fields of the submission that they change."""
        table = submission_events
        with self._log.writing() as connection:
            _change(connection, uid, **progress)
            if events:
                owner = connection.scalar(select(submissions.c.id).where(_is(uid)))
                last = connection.scalar(select(func.max(table.c.sequence)).where(table.c.submission_id == owner)) or 0
                numbered = enumerate(map(json.dumps, events), last + 1)
                rows = [{"submission_id": owner, "sequence": number, "event": event} for number, event in numbered]
                connection.execute(insert(table), rows)

    def end(self, uid: str, status: State, reports: Sequence[Json] = (), **outcome: object) -> None:
        with self._log.writing() as connection:
            _end(connection, uid, status, reports=json.dumps(reports), **outcome)

    def cancel(self, uid: str) -> Submission:
        """One that waits ends at once, one that runs is marked, and one that has ended stays as it is."""
        with self._log.writing() as connection:
            status = _get(connection, uid).status
            if status in OPEN:
                _change(connection, uid, cancelling=True)
            if status == "queued":
                _end_if_cancelled(connection, uid)
            return _get(connection, uid)

    def forget_events(self, age: timedelta) -> None:
        """Of the submissions that ended longer ago. Their trials stay in the log."""
        old = select(submissions.c.id).where(submissions.c.finished_at < now() - age)
        with self._log.writing() as connection:
            connection.execute(delete(submission_events).where(submission_events.c.submission_id.in_(old)))


def _is(uid: str) -> ColumnElement[bool]:
    return submissions.c.uid == storable(uid)


def _get(connection: Connection, uid: str) -> Submission:
    row = connection.execute(select(*_COLUMNS).where(_is(uid))).mappings().first()
    if row is None:
        raise UnknownJobError(f"there is no job {uid!r}", "GET /v1/jobs lists them")
    return _submission(row)


def _submission(row: Mapping[Any, Any]) -> Submission:
    values = {name: value.replace(tzinfo=UTC) if isinstance(value, datetime) else value for name, value in row.items()}
    parsed: Json = values | {name: json.loads(row[name]) for name in ("request", "reports")}
    return Submission(**parsed)


def _change(connection: Connection, uid: str, **values: object) -> None:
    stored = {name: storable(value) if isinstance(value, str) else value for name, value in values.items()}
    connection.execute(update(submissions).where(_is(uid)).values(stored))


def _end_if_cancelled(connection: Connection, uid: str) -> None:
    submission = _get(connection, uid)
    if submission.cancelling and submission.status in OPEN:
        _end(connection, uid, "cancelled", phase=None, speedup=None)


def _end(connection: Connection, uid: str, status: State, **values: object) -> None:
    """A process that was killed could not tell the log how its jobs ended."""
    _change(connection, uid, status=status, finished_at=now(), **values)
    unfinished = update(jobs).where(jobs.c.uid.startswith(f"{uid}-"), jobs.c.status.in_(("running", "interrupted")))
    connection.execute(unfinished.values(status="failed" if status == "failed" else "interrupted", finished_at=now()))
