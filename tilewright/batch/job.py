"""What a job file asks for, once flags and defaults have had their say."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tilewright.base.errors import TilewrightError
from tilewright.base.options import Precision, SearchOptions
from tilewright.base.text import show_count
from tilewright.batch.job_file import JobFileError, read_job_file
from tilewright.batch.schema import ModelEntry, Shape
from tilewright.compiler.arguments import budget_seconds, target_named, thread_count
from tilewright.compiler.frontend.load import OnnxModel, load
from tilewright.compiler.numerics import Numerics
from tilewright.compiler.runtime.host import require_runnable
from tilewright.compiler.runtime.limits import MAX_THREADS
from tilewright.compiler.target import Target
from tilewright.db.rows import Shapes
from tilewright.interop import archives
from tilewright.interop.samples import read_samples
from tilewright.interop.sources import locate
from tilewright.tuner.cluster.roster import TargetPool
from tilewright.tuner.samples import Samples, with_samples
from tilewright.tuner.sizes import sizes_to_tune


@dataclass(frozen=True)
class LoadedItem:
    model: OnnxModel
    shapes: Mapping[str, Any]
    inputs: Mapping[str, Any]
    sizes: list[Shapes]
    target: Target
    numerics: Numerics
    samples: list[Mapping[str, Any]] | None


@dataclass(frozen=True, eq=False)
class Item:
    """One model at one thread count. A model's weight is split evenly among its thread counts.

    On a cluster, it is also for one `pool` of workers.
    """

    name: str  # The path as the job file has it.
    path: Path | str
    shapes: Mapping[str, list[Shape]]
    inputs: Path | None
    threads: int
    target: str | None
    precision: Precision
    weight: float
    has_default_threads: bool = False
    pool: TargetPool | None = None
    log_name: str | None = None
    max_error: float | None = None
    samples: Path | None = None

    def on(self, pool: TargetPool) -> Item:
        threads = min(pool.cores, MAX_THREADS) if self.has_default_threads else self.threads
        return dataclasses.replace(self, target=pool.key, threads=threads, pool=pool)

    def load(self) -> LoadedItem:
        """Raises whatever can be known to be wrong without compiling."""
        if self.pool is None:
            require_runnable(target := target_named(self.target))
        else:
            target = self.pool.target
        model = load(locate(self.path))
        inputs = {} if self.inputs is None else archives.read_inputs(model.inputs, self.inputs)
        numerics = Numerics(self.precision, self.max_error)
        samples = None if self.samples is None else read_samples(model.inputs, self.samples)
        Samples.under(numerics, model, samples)
        shapes, timed = with_samples(model, self.shapes, inputs, samples)
        return LoadedItem(model, shapes, timed, sizes_to_tune(model, shapes, timed), target, numerics, samples)

    def as_dict(self) -> dict[str, Any]:
        setting = {
            "threads": self.threads,
            "precision": self.precision,
            "max_error": self.max_error,
            "weight": self.weight,
        }
        return {"path": str(self.path), **setting, **({"target": self.target} if self.pool else {})}

    def __str__(self) -> str:
        return f"{self.name}, {show_count(self.threads, 'thread')}"


@dataclass(frozen=True)
class BatchJob:
    items: tuple[Item, ...]
    budget: float
    db: str | None
    search: SearchOptions


def read_job(path: Path, *, on_cluster: bool = False, **flags: Any) -> BatchJob:
    """`flags` are keywords of `tilewright.tune`. Each overrides the file, even where a model has that key itself."""
    file = read_job_file(path)
    budget = flags.get("budget", file.budget)
    if budget is None:
        raise JobFileError(f"{path} has no budget", 'budget = "30m" at the top of the file, or --budget 30m')
    forced: dict[str, Any] = {key: flags[key] for key in ("target", "precision", "max_error") if key in flags}
    if "threads" in flags:
        forced["threads"] = (thread_count(flags["threads"]),)
    if not on_cluster:
        target_named(forced.get("target"))
    common = {key: getattr(file, key) for key in ("threads", "target", "precision", "max_error")}
    options = {field.name: flags[field.name] for field in dataclasses.fields(SearchOptions) if field.name in flags}
    search = SearchOptions(**file.search.model_dump() | options)
    if search.objective == "throughput":
        common["threads"] = common["threads"] or (1,)
    items = []
    for entry in file.models:
        inherited = {key: value for key, value in common.items() if key not in entry.model_fields_set}
        items += _items(entry.model_copy(update=inherited | forced), path.absolute().parent)
    return BatchJob(tuple(items), budget_seconds(budget), flags.get("db", file.db), search)


def _items(entry: ModelEntry, folder: Path) -> list[Item]:
    counts = entry.threads or (thread_count(None),)
    rest = entry.target, entry.precision or "f32", entry.weight / len(counts), entry.threads is None
    path = entry.path
    name = path.relative_to(folder) if isinstance(path, Path) and path.is_relative_to(folder) else path
    more: dict[str, Any] = {"log_name": entry.name, "max_error": entry.max_error, "samples": entry.samples}
    return [Item(str(name), path, entry.shapes, entry.inputs, threads, *rest, **more) for threads in counts]


def explain_failure(error: Exception) -> str:
    """Where a remedy names a flag for one model, a job file needs a key."""
    if not isinstance(error, TilewrightError):
        return f"a fault in Tilewright: {error!r}"
    remedy = re.sub(r"--shape (.+)=(\w+)", r'shapes = { "\1" = "\2" }', error.remedy)
    remedy = re.sub(r"--(inputs|samples) ([^\s,]+)", r'\1 = "\2"', remedy.replace("--max-error ", "max_error = "))
    return str(TilewrightError(error.message, remedy))
