"""Questions to a tuning log, and its upkeep."""

# Whoever only asks a question should not wait for the compiler or Alembic to load, nor `coverage` for SQLAlchemy.
# ruff: noqa: PLC0415

from __future__ import annotations

import functools
import itertools
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields
from typing import TYPE_CHECKING, Any, TextIO, TypeAlias, TypedDict, TypeVar, Unpack

from tilewright.base.options import Precision
from tilewright.db.answers import (
    Best,
    Cpu,
    Difference,
    Job,
    KernelDetails,
    KernelTime,
    KindStats,
    SqlResult,
    TimedPlan,
    TimedTrial,
    TunedModel,
    Tuning,
)
from tilewright.db.dates import When
from tilewright.db.errors import LogError
from tilewright.db.location import Location, Where

if TYPE_CHECKING:
    from sqlalchemy import Connection

    from tilewright.coverage import Coverage
    from tilewright.db.filters import Filter
    from tilewright.db.merge import Counts
    from tilewright.db.upgrade import Upgrade
    from tilewright.interop.sources import Source

T = TypeVar("T")
File: TypeAlias = str | os.PathLike[str]


class Filters(TypedDict, total=False):
    """What narrows a query. `docs/queries.md` says what each means for each kind of row."""

    model: Source | None
    kernel: str | None
    kind: str | None
    shape: str | None
    target: str | None
    threads: int | None
    job: int | None
    status: str | None
    since: When | None
    until: When | None


class TuningLog:
    """A log, by its path or URL. Left out, it is `$TILEWRIGHT_DB` or else a per-user file.

    Each call opens the log anew, so there is nothing to close, and threads may share one object. Queries never write.
    """

    def __init__(self, db: Where = None) -> None:
        self.location = Location.of(db)

    def __repr__(self) -> str:
        return f"TuningLog({str(self.location)!r})"

    def best(self, *, limit: int | None = None, **filters: Unpack[Filters]) -> list[Best]:
        """The best schedule of each kernel, by CPU and thread count, slowest kernel first."""
        from tilewright.db import queries

        return list(self._ask(queries.best, filters, limit))

    def trials(self, *, limit: int | None = None, **filters: Unpack[Filters]) -> Iterator[TimedTrial]:
        """Every timed schedule, newest first. Rows are fetched as they are iterated, so millions take no memory."""
        from tilewright.db import queries

        rows = self._ask(queries.trials, filters, limit)
        first = list(itertools.islice(rows, 1))  # A bad filter fails here, not wherever the rows are used.
        return itertools.chain(first, rows)

    def jobs(self, *, limit: int | None = None, **filters: Unpack[Filters]) -> list[Job]:
        """Tuning jobs, newest first."""
        from tilewright.db import queries

        return list(self._ask(queries.jobs, filters, limit))

    def models(self, *, limit: int | None = None, **filters: Unpack[Filters]) -> list[TunedModel]:
        """The models that jobs have tuned, most recent first."""
        from tilewright.db import queries

        return list(self._ask(queries.models, filters, limit))

    def tunings(self, *, limit: int | None = None, **filters: Unpack[Filters]) -> list[Tuning]:
        """Each model, where it is tuned, what that gained, and what has gone stale."""
        from tilewright.compiler.target import CODEGEN_VERSION
        from tilewright.db import queries

        return list(self._ask(functools.partial(queries.tunings, codegen=CODEGEN_VERSION), filters, limit))

    def targets(self, *, limit: int | None = None, **filters: Unpack[Filters]) -> list[Cpu]:
        """The CPUs that jobs have run on, most recent first."""
        from tilewright.db import queries

        return list(self._ask(queries.targets, filters, limit))

    def stats(self, *, limit: int | None = None, **filters: Unpack[Filters]) -> list[KindStats]:
        """Trials, their outcomes and the gains, for each kind of kernel."""
        from tilewright.db import queries

        return list(self._ask(queries.stats, filters, limit))

    def plans(self, *, limit: int | None = None, **filters: Unpack[Filters]) -> list[TimedPlan]:
        """Whole models before and after tuning: the newest result for each size, CPU and thread count."""
        from tilewright.db import queries

        return list(self._ask(queries.plans, filters, limit))

    def show(self, name: str, /, *, limit: int | None = None, **filters: Unpack[Filters]) -> KernelDetails:
        """One kernel, by the start of its digest or by its description. `limit` keeps only the latest trials."""
        from tilewright.db import queries
        from tilewright.db.filters import check_text

        check_text("kernel", name)
        with self._reading(filters, limit) as (connection, where):
            return queries.show(connection, name, where, limit)

    def diff(self, left: int | str, right: int | str, **filters: Unpack[Filters]) -> list[Difference]:
        """Two jobs by number, or two targets by name or key."""
        from tilewright.db import comparison

        with self._reading(filters) as (connection, where):
            return comparison.diff(connection, _target_key(left), _target_key(right), where)

    def sql(self, query: str) -> SqlResult:
        """Run one SELECT. Anything that would write is refused."""
        rows = self._sql(query)
        return SqlResult(next(rows), rows)

    def coverage(
        self,
        model: Source,
        *,
        shapes: Mapping[str, Any] | None = None,
        inputs: Any = None,
        threads: int | None = None,
        target: str | None = None,
        precision: Precision = "f32",
    ) -> Coverage:
        """Compile and profile a model, to see what share of its time is tuned. The arguments are those of `compile`."""
        from tilewright.coverage import coverage

        return coverage(model, self.location, shapes or {}, inputs, threads, target, precision)

    def export(self, file: File | TextIO, *, best: bool = False, model: Source | None = None) -> Counts:
        """Write JSON Lines, and count the rows by table. With `best`, only what `compile` uses, in a stable order."""
        from tilewright.db.exchange import export_log

        with _naming(model) as key:
            return export_log(self.location, file, best=best, model=key)

    def import_(self, source: File) -> Counts:
        """Add an export or another log, all of it or nothing, and count the new rows by table."""
        from tilewright.db.exchange import import_log

        return import_log(self.location, source)

    def prune(self, *, before: When | None = None, dry_run: bool = False) -> Counts:
        """Remove losing trials and replaced plans, and count them by table. Every best record stays."""
        from tilewright.db.prune import prune

        return prune(self.location, before=before, dry_run=dry_run)

    def check(self) -> list[str]:
        """Read the whole log, and list what is damaged."""
        from tilewright.db.check import check

        return check(self.location, is_schedule=lambda text: readable_schedule(text) is not None)

    def upgrade(self) -> Upgrade:
        """Bring the log to this release's format. A SQLite file is backed up first."""
        from tilewright.db.upgrade import upgrade

        return upgrade(self.location)

    def _ask(
        self, query: Callable[[Connection, Filter, int | None], Iterator[T]], filters: Filters, limit: int | None
    ) -> Iterator[T]:
        with self._reading(filters, limit) as (connection, where):
            yield from query(connection, where, limit)

    def _sql(self, query: str) -> Iterator[tuple[Any, ...]]:
        from tilewright.db import user_sql
        from tilewright.db.filters import check_text

        check_text("query", query)
        with self._reading({}) as (connection, _):
            yield from user_sql.run(connection, query)

    @contextmanager
    def _reading(self, filters: Filters, limit: int | None = None) -> Iterator[tuple[Connection, Filter]]:
        from tilewright.db.database import open_database
        from tilewright.db.filters import Filter, check_count

        if limit is not None:
            check_count("limit", limit)
        known = [field.name for field in fields(Filter)]
        if unknown := filters.keys() - known:
            raise LogError(f"there is no filter named {min(unknown)!r}", f"one of: {', '.join(known)}")
        with _naming(filters.get("model")) as model:
            values: dict[str, Any] = {**filters, "model": model, "target": _target_key(filters.get("target"))}
            where = Filter(**values)
            with open_database(self.location) as database, database.transaction() as connection:
                yield connection, where


def readable_schedule(text: str) -> str | None:
    """A row's schedule as `explain` prints it, or None if the text is damaged."""
    from tilewright.compiler.schedule.schedule import Schedule, ScheduleError

    try:
        return str(Schedule.from_json(text))
    except ScheduleError:
        return None


def schedule_in_use(kernel: KernelTime) -> str:
    """What `compile` runs for a kernel of a plan."""
    if kernel.schedule is None:
        return "the default schedule, unless another job has tuned the kernel"
    if kernel.outcome not in (None, "tuned"):
        return "the default schedule"
    return readable_schedule(kernel.schedule) or "(unreadable)"


@contextmanager
def _naming(model: Source | None) -> Iterator[str | None]:
    """A name or a digest as it is, and a model or its file as the digest of its structure."""
    if model is None or (isinstance(model, str) and not (os.path.isfile(model) or model.endswith(".onnx"))):
        yield model
        return
    from tilewright.compiler.frontend.load import load
    from tilewright.db.filters import UnknownModelError
    from tilewright.interop.sources import resolve

    try:
        yield load(resolve(model)[0]).structure
    except UnknownModelError as error:
        given = os.fspath(model) if isinstance(model, str | os.PathLike) else "the given one"
        raise UnknownModelError(f"the log holds no model with the structure of {given}", error.remedy) from None


def _target_key(target: T) -> T | str:
    if target != "native":
        return target
    from tilewright.compiler.runtime.host import runnable_targets

    return runnable_targets()[0].key
