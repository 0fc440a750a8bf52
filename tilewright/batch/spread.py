"""Running a job on a cluster: each target's models take their turns, and the targets work side by side."""

from __future__ import annotations

import dataclasses
import functools
import time
from collections import defaultdict

from tilewright.batch.job import BatchJob, Item, explain_failure
from tilewright.batch.run import BatchOutcome, JobReport, run_job
from tilewright.db.location import Location
from tilewright.tuner.cluster.connection import Connection, connect
from tilewright.tuner.cluster.fleet import find_pools, side_by_side
from tilewright.tuner.cluster.settings import Cluster
from tilewright.tuner.events import Progress
from tilewright.tuner.measure.runner import NoMachineError


def run_on_cluster(job: BatchJob, cluster: Cluster, progress: Progress) -> JobReport:
    started = time.monotonic()
    with connect(cluster) as connection:
        placed, outcomes = _place(job, connection, progress)
        left = job.budget - (time.monotonic() - started)
        parts = {key: dataclasses.replace(job, items=tuple(items), budget=left) for key, items in placed.items()}
        jobs = {key: functools.partial(run_job, part, cluster=connection) for key, part in parts.items()}
        endings, interrupted = side_by_side(connection, jobs, progress)
    for ending in endings.values():
        if isinstance(ending, BaseException):
            raise ending
        outcomes += ending.outcomes
    return JobReport(str(Location.of(job.db)), job.budget, time.monotonic() - started, interrupted, tuple(outcomes))


def _place(
    job: BatchJob, connection: Connection, progress: Progress
) -> tuple[dict[str, list[Item]], list[BatchOutcome]]:
    """The items by their targets' keys, and the failures of those that have no worker."""
    found, errors = {}, {}
    for name in dict.fromkeys(item.target for item in job.items):
        try:
            found[name] = find_pools(connection, name, job.budget, progress)
        except NoMachineError as error:
            errors[name] = explain_failure(error)
    placed = defaultdict(list)
    for item in job.items:
        for pool in found.get(item.target, ()):
            placed[pool.key].append(item.on(pool))
    return placed, [BatchOutcome(item, error=errors[item.target]) for item in job.items if item.target in errors]
