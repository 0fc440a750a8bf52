"""Tables of measured schedules. They hold no features, which are worked out anew from the layer and the schedules."""

import dataclasses
import json
import lzma
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from search_kernels import Layer

from tilewright.compiler.numerics import Numerics
from tilewright.compiler.schedule.schedule import Schedule, ScheduleError
from tilewright.compiler.schedule.validation import validate
from tilewright.records.setting import read_target
from tilewright.tuner.search.task import Candidate, Task

FOLDER = Path(__file__).parent / "data"
TRAINING, HELD_OUT = "training.jsonl.xz", "held_out.jsonl.xz"


@dataclass(frozen=True)
class Row:
    schedule: str
    settings: dict[str, str]
    relative: float  # Its time over the first row's.


@dataclass(frozen=True)
class Table:
    """The first row is the schedule that was the default when they were measured. It took `seconds`."""

    layer: Layer
    target: str
    threads: int
    seconds: float
    rows: list[Row]

    @property
    def best(self) -> Row:
        return min(self.rows, key=lambda row: row.relative)

    def restore(self) -> tuple[Task, list[Candidate]] | None:
        """The kernel with that default, and a candidate for each row. None if the layer compiles differently now."""
        target, precision = read_target(self.target)
        task = Task(self.layer.kernel(target, Numerics(precision)), target, self.threads)
        try:
            schedules = [Schedule.from_json(row.schedule) for row in self.rows]
            for schedule in (schedules[0], schedules[-1]):
                validate(task.kernel, schedule, target)
        except ScheduleError:
            return None
        points = [task.moved((0,) * len(task.sizes), row.settings) for row in self.rows]
        task.default = task.as_default(points[0], schedules[0])
        task.seconds, task.share = self.seconds, 1.0
        return task, list(map(task.candidate, points, schedules))


def save(path: Path, tables: Iterable[Table]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    lines = "".join(json.dumps(dataclasses.asdict(table)) + "\n" for table in tables)
    path.write_bytes(lzma.compress(lines.encode()))


def read(path: Path) -> list[Table]:
    entries = map(json.loads, lzma.decompress(path.read_bytes()).splitlines())
    return [
        Table(**entry | {"layer": Layer(**entry["layer"]), "rows": [Row(**row) for row in entry["rows"]]})
        for entry in entries
    ]


def fingerprint(tables: Iterable[Table]) -> list[float]:
    """The mean of each feature over the first table of each family. It moves if a feature changes its meaning."""
    first = {table.layer.family: table for table in reversed(list(tables))}
    restored = filter(None, (dataclasses.replace(table, rows=table.rows[:12]).restore() for table in first.values()))
    return np.mean([candidate.features for _, candidates in restored for candidate in candidates], axis=0).tolist()
