"""Jobs on a cluster: for one of its targets, or for several side by side."""

from __future__ import annotations

import dataclasses
import functools
import queue
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from tilewright.base.errors import InputError, TilewrightError
from tilewright.compiler.arguments import thread_count
from tilewright.compiler.frontend.load import ModelSource
from tilewright.compiler.runtime.limits import MAX_THREADS
from tilewright.compiler.target import INSTRUCTION_SETS
from tilewright.tuner import job
from tilewright.tuner.cluster.connection import Connection, connect
from tilewright.tuner.cluster.remote_runner import RemoteRunner
from tilewright.tuner.cluster.roster import ALL, Roster, TargetPool, is_target_key
from tilewright.tuner.cluster.settings import Cluster
from tilewright.tuner.events import Event, Notice, Progress
from tilewright.tuner.report import FleetInterrupted, FleetReport, Interrupted, Report

T = TypeVar("T")


def find_pools(connection: Connection, name: object, seconds: float, progress: Progress | None) -> list[TargetPool]:
    """One or more, waited for if need be. Without a name: this CPU's target if it is there, or else the only one."""
    names = ["native", *INSTRUCTION_SETS, ALL]
    if name is not None and not (isinstance(name, str) and (name in names or is_target_key(name))):
        raise InputError(f"a cluster has no target named {name!r}", f"a target's key, or one of: {', '.join(names)}")

    def find(roster: Roster) -> list[TargetPool]:
        return roster.pools("native") or roster.pools() if name is None else roster.pools(str(name))

    def tell(text: str) -> None:
        if progress is not None:
            progress(Notice(0, text))

    pools = connection.wait_for(find, "any target" if name in (None, ALL) else str(name), seconds, tell)
    return [_only(pools)] if name is None else pools


def tune(
    source: ModelSource,
    cluster: str | Cluster | Connection,
    *,
    target: object,
    threads: object,
    **options: Any,
) -> Report:
    """`options` are those of `job.tune`. Without `threads`, a kernel gets the cores of the target's smallest worker."""
    if target == ALL:
        raise InputError("`tune` returns the report of one target", "tilewright.tune_targets(model, cluster=...)")
    count = None if threads is None else thread_count(threads)
    with connect(cluster) as connection:
        pool = _only(find_pools(connection, target, options["budget"], options["progress"]))
        return job.tune(
            source,
            target=pool.target,
            threads=count or min(pool.cores, MAX_THREADS),
            machine=pool.machine,
            open_runner=functools.partial(RemoteRunner, connection),
            **options,
        )


def tune_targets(
    tune_one: Callable[..., Report],
    cluster: str | Cluster,
    targets: str | Sequence[str],
    budget: float,
    progress: Progress | None,
) -> FleetReport:
    """`tune_one` is `tilewright.tune` with its model and its other keywords."""
    started, names = time.monotonic(), list(targets) if isinstance(targets, list | tuple) else [targets]
    if not names:
        raise InputError("the list of targets is empty", f"targets={ALL!r}")
    with connect(cluster) as connection:
        keys = dict.fromkeys(key for name in names for key in _keys_of(connection, name, budget, progress))
        left = max(budget - (time.monotonic() - started), budget / 100)
        jobs = {key: functools.partial(tune_one, cluster=connection, target=key, budget=left) for key in keys}
        endings, interrupted = side_by_side(connection, jobs, progress)
    reports = {key: each.report if isinstance(each, Interrupted) else each for key, each in endings.items()}
    errors = {key: each for key, each in reports.items() if isinstance(each, Exception)}
    for error in errors.values():
        if len(errors) == len(endings) or not isinstance(error, TilewrightError):
            raise error
    found = {key: report for key, report in reports.items() if isinstance(report, Report)}
    result = FleetReport(found, {key: str(error) for key, error in errors.items()}, interrupted)
    if interrupted:
        raise FleetInterrupted(result)
    return result


def side_by_side(
    connection: Connection, jobs: Mapping[str, Callable[..., T]], progress: Progress | None
) -> tuple[dict[str, T | BaseException], bool]:
    """What each target's job returned or raised, and whether Ctrl-C ended them.

    Each job has a thread, and is called with a `progress` of its own. The caller's is called on the caller's thread.
    """
    events, endings = queue.SimpleQueue[Event | None](), dict[str, T | BaseException]()

    def run(key: str) -> None:
        try:
            endings[key] = jobs[key](progress=lambda event: events.put(dataclasses.replace(event, target=key)))
        except BaseException as error:
            endings[key] = error
        events.put(None)

    threads, interrupted = [threading.Thread(target=run, args=[key], daemon=True) for key in jobs], False
    for thread in threads:
        thread.start()
    try:
        for _ in threads:
            for event in iter(events.get, None):
                if progress is not None:
                    progress(event)
    except KeyboardInterrupt:
        interrupted = True
    finally:
        connection.interrupt()
        for thread in threads:
            thread.join()
    return {key: endings[key] for key in jobs}, interrupted


def _keys_of(connection: Connection, name: object, seconds: float, progress: Progress | None) -> list[str]:
    """A key is left for its own job to find, so that one without a worker holds up no other."""
    if isinstance(name, str) and is_target_key(name):
        return [name]
    return [pool.key for pool in find_pools(connection, name, seconds, progress)]


def _only(pools: Sequence[TargetPool]) -> TargetPool:
    if len(pools) > 1:
        problem = f"the cluster has several targets that fit: {', '.join(map(str, pools))}"
        raise InputError(problem, f"--target {pools[0].key}, or --target {ALL}")
    return pools[0]
