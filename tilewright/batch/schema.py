"""The keys of a job file. People keep these files, so a key may be added, but never removed or given a new meaning."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, cast
from urllib.parse import unquote

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationInfo

from tilewright.base.errors import InputError, TilewrightError
from tilewright.base.options import LARGEST_SEED, Objective, Precision, Strategy
from tilewright.base.text import read_shapes
from tilewright.compiler.arguments import budget_seconds, thread_count
from tilewright.compiler.numerics import Numerics
from tilewright.compiler.target import INSTRUCTION_SETS
from tilewright.db.location import Location
from tilewright.interop.sources import is_remote
from tilewright.tuner.cluster.roster import is_target_key
from tilewright.tuner.sizes import MOST_SIZES

FORMAT = 1

Shape = tuple[int, ...]


def _explained(check: Callable[[object], object]) -> BeforeValidator:
    """Pydantic knows the place of a `ValueError` only."""

    def validate(value: object) -> object:
        try:
            return check(value)
        except TilewrightError as error:
            raise ValueError(error) from None

    return BeforeValidator(validate)


def _thread_counts(value: object) -> tuple[int, ...]:
    if value == []:
        raise InputError("the list of thread counts is empty", "2, or [1, 4] for several")
    return tuple(dict.fromkeys(map(thread_count, value if isinstance(value, list) else [value])))


def _target_name(value: object) -> object:
    """Whether this CPU has it is a matter of each model, since one file may serve many machines."""
    names = ("native", *INSTRUCTION_SETS, "all")
    if value not in names and not (isinstance(value, str) and is_target_key(value)):
        raise InputError(f"there is no target named {value!r}", f"one of: {', '.join(names)}")
    return value


def _is_size(value: object) -> bool:
    return type(value) is int and value >= 0


def _shapes(value: object) -> list[Shape]:
    """`"1x128"` and `[1, 128]` are one shape. `"1x16,64"`, `[1, [16, 64]]` and a list of shapes are several."""
    found: list[Shape] = []
    if isinstance(value, str):
        if re.fullmatch(r"[\d\s]+,[\d\s,]+", value):
            remedy = '"1x128" for one shape, or [[16], [128]] for two sizes of one axis'
            raise InputError(f"{value!r} could be one shape or several", remedy)
        found = read_shapes(value)
    elif isinstance(value, list) and value and all(isinstance(item, str | list) for item in value):
        found = [shape for item in value for shape in _shapes(item)]
    elif isinstance(value, list):
        axes = [item if isinstance(item, list) else [item] for item in value]
        if all(_is_size(size) for axis in axes for size in axis):
            found = list(itertools.islice(itertools.product(*axes), MOST_SIZES + 1))
    if not found:
        raise InputError(f"{value!r} is no shape", '"1x128" or [1, 128], or "1x16,128" for two sizes')
    return found


def _by_input_name(table: object) -> object:
    """Exporters name inputs like `input.1`, which TOML takes for a table unless it is quoted."""

    def entries(prefix: str, inner: dict[str, Any]) -> Iterator[tuple[str, object]]:
        for key, value in inner.items():
            yield from entries(f"{prefix}{key}.", value) if isinstance(value, dict) else [(prefix + key, value)]

    return dict(entries("", table)) if isinstance(table, dict) else table


def _path(value: object, info: ValidationInfo) -> Path:
    """From the job file's folder, with either kind of slash."""
    if not isinstance(value, str) or not value:
        raise ValueError("must be a path, in quotes")
    if any(character < " " for character in value):
        remedy = "forward slashes, or 'single quotes', in which a backslash is no escape"
        raise ValueError(InputError(f"the path {value!r} holds a control character", remedy))
    assert info.context is not None
    return Path(info.context["folder"], os.path.expanduser(value.replace("\\", "/")))


def _model_path(value: object, info: ValidationInfo) -> Path | str:
    """An address stays text, since a path would lose one of its slashes."""
    return value if isinstance(value, str) and (is_remote(value) or "://" in value) else _path(value, info)


def _log(value: str, info: ValidationInfo) -> str:
    """A SQLite file is relative to the job file, also where a URL names it."""
    try:
        if Location.of(value).is_server:
            return value
    except TilewrightError as error:  # Behind a folder's name, a mistyped URL and its password would pass for a file.
        raise ValueError(error) from None
    if sqlite := re.fullmatch(r"sqlite(?:\+\w+)?:///([^?]*).*", value):
        return str(_path(unquote(sqlite[1]), info))
    return str(_path(value, info))


FilePath = Annotated[Path, BeforeValidator(_path)]
ThreadCounts = Annotated[tuple[int, ...], _explained(_thread_counts)]
TargetName = Annotated[str, _explained(_target_name)]
Shapes = Annotated[dict[str, Annotated[list[Shape], _explained(_shapes)]], BeforeValidator(_by_input_name)]


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, hide_input_in_errors=True)


class SettingKeys(Table):
    """At the top of the file these hold for every model that does not name its own."""

    threads: ThreadCounts | None = None
    target: TargetName | None = None
    precision: Precision | None = None
    max_error: Annotated[float, _explained(lambda value: Numerics(max_error=cast(float, value)).max_error)] | None = (
        None
    )


class SearchOptions(Table):
    strategy: Strategy = "model"
    seed: int = Field(default=0, ge=0, le=LARGEST_SEED)
    trials: int | None = Field(default=None, ge=1)
    early_stop: bool = True
    objective: Objective = "latency"


class ModelEntry(SettingKeys):
    path: Annotated[Path | str, BeforeValidator(_model_path)]
    name: str | None = Field(default=None, pattern=r"\S")
    shapes: Shapes = {}
    inputs: FilePath | None = None
    samples: FilePath | None = None
    weight: float = Field(default=1, ge=1e-6, le=1e6)


class JobFile(SettingKeys):
    format: Literal[1] = 1
    budget: Annotated[float, _explained(budget_seconds)] | None = None
    db: Annotated[str, AfterValidator(_log)] | None = Field(default=None, repr=False)
    search: SearchOptions = SearchOptions()
    models: list[ModelEntry] = Field(min_length=1)


# By the key that leads to each, with how the file announces it.
TABLES: dict[str, tuple[type[Table], str]] = {
    "": (JobFile, "at the top of the file, above the first table"),
    "search": (SearchOptions, "under [search]"),
    "models": (ModelEntry, "under [[models]]"),
}
