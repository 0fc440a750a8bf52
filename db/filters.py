"""From the names that people give to conditions on rows. A name is only ever a bound value, never SQL or a pattern."""

from __future__ import annotations

import difflib
from collections.abc import Collection, Sequence
from dataclasses import dataclass, fields
from typing import Any

from sqlalchemy import ColumnElement, Connection, Select, Table, literal, or_, select

from tilewright.db.answers import SHOWN_DIGEST as SHOWN_DIGEST
from tilewright.db.dates import When, span_of
from tilewright.db.errors import LogError
from tilewright.db.schema import jobs, kernels, model_kernels, models, targets
from tilewright.db.statements import storable, storable_name
from tilewright.db.views import KIND

Conditions = list[ColumnElement[bool]]

SHORTEST_DIGEST = 4
_LARGEST_INTEGER = 2**31 - 1
_MOST_LISTED = 8


class UnknownModelError(LogError):
    """The log holds no such model."""


@dataclass(frozen=True)
class Filter:
    """Which rows a query is about. Whatever is None does not narrow it."""

    model: str | None = None
    kernel: str | None = None
    kind: str | None = None
    shape: str | None = None
    target: str | None = None
    threads: int | None = None
    job: int | None = None
    status: str | None = None
    since: When | None = None
    until: When | None = None

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if value is None:
                continue
            if field.name in ("since", "until"):
                span_of(value)
            elif field.name in ("threads", "job"):
                check_count(field.name, value)
            else:
                check_text(field.name, storable(value) if field.name == "model" else value)

    def on_kernels(self, connection: Connection, kernel_id: ColumnElement[int]) -> Conditions:
        found = self._kernels(connection)
        if self.model is not None:
            found.append(kernels.c.id.in_(_kernels_of(model_ids(connection, self.model))))
        return [kernel_id.in_(select(kernels.c.id).where(*found).correlate(None))] if found else []

    def on_models(self, connection: Connection, model_id: ColumnElement[int]) -> Conditions:
        """A model passes the filters on kernels if one of its kernels does."""
        found: Conditions = [] if self.model is None else [model_id.in_(model_ids(connection, self.model))]
        if wanted := self._kernels(connection):
            found.append(model_id.in_(select(model_kernels.c.model_id).join(kernels).where(*wanted).correlate(None)))
        return found

    def on_setting(self, table: Table) -> Conditions:
        found: Conditions = [] if self.threads is None else [table.c.threads == self.threads]
        if self.target is not None:
            found.append(table.c.target_id.in_(targets_named(self.target, targets.c.id).correlate(None)))
        return found

    def on_dates(self, moment: ColumnElement[Any]) -> Conditions:
        earliest = [] if self.since is None else [moment >= span_of(self.since)[0]]
        return earliest if self.until is None else [*earliest, moment <= span_of(self.until)[1]]

    def on_job(self, connection: Connection, job_id: ColumnElement[int]) -> Conditions:
        if self.job is not None and connection.scalar(select(jobs.c.id).where(jobs.c.id == self.job)) is None:
            raise LogError(f"the log holds no job {self.job}", "`tilewright db jobs` lists them")
        return [] if self.job is None else [job_id == self.job]

    def on_status(self, status: ColumnElement[str], choices: Collection[str]) -> Conditions:
        if self.status is not None and self.status not in choices:
            raise LogError(f"there is no status {self.status!r} here", f"one of: {', '.join(choices)}")
        return [] if self.status is None else [status == self.status]

    def _kernels(self, connection: Connection) -> Conditions:
        found = [] if self.shape is None else _having_words(self.shape)
        if self.kind is not None:
            found.append(KIND.in_([self.kind.lower()]))
        if self.kernel is not None:
            found += _naming_kernels(connection, self.kernel)
        return found


def check_count(name: str, value: object) -> None:
    if type(value) is not int or not 1 <= value <= _LARGEST_INTEGER:
        raise LogError(f"{name} must be a whole number from 1 to {_LARGEST_INTEGER}, not {value!r}")


def check_text(name: str, value: object) -> None:
    """No database stores a NUL, or the surrogates that stand for undecodable bytes of a command line."""
    if not isinstance(value, str) or not value.strip() or storable(value) != value:
        raise LogError(f"the {name} must be given as text, not as {value!r}")


def model_ids(connection: Connection, text: str) -> list[int]:
    """The one model of this name, or else the one whose digest starts so."""
    known = connection.execute(select(models).order_by(models.c.name)).all()
    found = [row for row in known if row.name == storable_name(text)]
    found = found or [row for row in known if len(text) >= SHORTEST_DIGEST and row.structure.startswith(text)]
    if len({row.structure for row in found}) > 1:
        raise ambiguous(text, "models", [f"{row.structure} ({row.name})" for row in found])
    if not found:
        names = list(dict.fromkeys(str(row.name) for row in known))
        nearest = difflib.get_close_matches(text, names) or names
        raise UnknownModelError(f"the log holds no model {text!r}", _listed(nearest) or "tune a model into it first")
    return [row.id for row in found]


def kernels_named(connection: Connection, text: str) -> dict[str, str]:
    """Descriptions by key."""
    return _descriptions(connection, _naming_kernels(connection, text))


def _naming_kernels(connection: Connection, text: str) -> Conditions:
    """The kernel whose digest starts so, else those described so, else those with these words."""
    digest = [kernels.c.key.startswith(text.lower(), autoescape=True), literal(len(text) >= SHORTEST_DIGEST)]
    for conditions in (digest, [kernels.c.description == text], _having_words(text)):
        found = _descriptions(connection, conditions)
        if conditions is digest and len(found) > 1:
            raise ambiguous_kernel(text, found)
        if found:
            return conditions
    raise LogError(f"the log holds no kernel {text!r}", "a digest or a description from `tilewright db best`")


def _descriptions(connection: Connection, conditions: Conditions) -> dict[str, str]:
    query = select(kernels.c.key, kernels.c.description).where(*conditions).order_by(kernels.c.key)
    return {row.key: row.description for row in connection.execute(query)}


def targets_named(text: str, column: ColumnElement[Any]) -> Select[Any]:
    """By the name of the instruction set, or by the key, whose digest may be cut short."""
    by_key = targets.c.key.startswith(text, autoescape=True) if "-" in text else targets.c.key == text
    return select(column).where(or_(targets.c.name == text, by_key))


def ambiguous_kernel(text: str, found: dict[str, str]) -> LogError:
    return ambiguous(text, "kernels", [f"{key[:SHOWN_DIGEST]} ({words})" for key, words in found.items()])


def ambiguous(text: str, things: str, candidates: Sequence[str]) -> LogError:
    return LogError(f"{text!r} fits {len(candidates)} {things}", f"one of: {_listed(candidates)}")


def _listed(names: Sequence[str]) -> str:
    return ", ".join([*names[:_MOST_LISTED], *["..."] * (len(names) > _MOST_LISTED)])


def _kernels_of(ids: Sequence[int]) -> Select[Any]:
    return select(model_kernels.c.kernel_id).where(model_kernels.c.model_id.in_(ids)).correlate(None)


def _having_words(text: str) -> Conditions:
    padded = literal(" ") + kernels.c.description + " "
    return [padded.contains(f" {word} ", autoescape=True) for word in text.lower().split()]
