"""What the log already knows of a job's kernels: their own trials, and the winners of their relatives."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from tilewright.compiler.ir.kernel import Kernel
from tilewright.compiler.target import Target
from tilewright.db.log import Log
from tilewright.db.rows import KernelPattern, Record, Setting
from tilewright.records.nearness import distance
from tilewright.records.pattern import pattern_of
from tilewright.records.picking import stored_schedule
from tilewright.tuner.search.task import Task

MOST_RELATIVES = 12
# How far another setting is, in the units of `pattern.distance`, where twice the rows of a product count about 2.
OTHER_CPU, OTHER_THREADS, OTHER_CODEGEN = 4.0, 1.5, 0.1


def recalled_tasks(log: Log, kernels: Iterable[Kernel], target: Target, setting: Setting) -> list[Task]:
    tasks = [Task(kernel, target, setting.threads) for kernel in kernels]
    patterns = [pattern_of(task.kernel) for task in tasks]
    records = log.records({pattern.digest for pattern in patterns})
    bests = {record.key: record.schedule for record in records if record.setting == setting}
    for task, pattern in zip(tasks, patterns, strict=True):
        key = task.kernel.key
        is_sound = key in bests and stored_schedule(bests[key], task.kernel, target) is not None
        task.resume(log.trials(key, setting), bests[key] if is_sound else None)
        task.inherit(relatives(pattern, setting, [r for r in records if (r.key, r.setting) != (key, setting)]))
    return tasks


def relatives(pattern: KernelPattern, setting: Setting, records: Sequence[Record]) -> list[str]:
    """The winners of kernels with this pattern, at any size and in any setting, nearest first."""

    def remoteness(record: Record) -> float:
        return (
            distance(record.pattern.extents, pattern.extents)
            + OTHER_CPU * (record.setting.target != setting.target)
            + OTHER_THREADS * (record.setting.threads != setting.threads)
            + OTHER_CODEGEN * (record.setting.codegen != setting.codegen)
        )

    winners = [record for record in records if record.pattern.digest == pattern.digest and record.relative < 1]
    return list(dict.fromkeys(record.schedule for record in sorted(winners, key=remoteness)))[:MOST_RELATIVES]
