"""The JSON of /v1. Clients rely on it, so a field may be added, but never removed or given a new meaning."""

from __future__ import annotations

from datetime import datetime
from pathlib import PurePosixPath
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from tilewright.base.options import LARGEST_SEED, Objective, Precision, Strategy
from tilewright.base.text import read_shapes
from tilewright.compiler.arguments import budget_seconds
from tilewright.compiler.runtime.limits import MAX_THREADS
from tilewright.db.account import Account, JobOutcome, Speedup
from tilewright.db.job_queue import State
from tilewright.interop.samples import MOST_SAMPLES
from tilewright.tuner.sizes import MOST_SIZES

LARGEST_COUNT = 2**31 - 1
DIGEST = "^[0-9a-f]{64}$"
EVERY_TARGET = "all"

_LONGEST_NAME = 240  # In bytes. File systems take 255.
_LONGEST_LOCATION = 500


def _check_name(name: str) -> str:
    if "/" in name or not name.isprintable() or not name.strip() or len(name.encode()) > _LONGEST_NAME:
        raise ValueError(f"a name is one line of up to {_LONGEST_NAME} bytes, without a slash")
    return name


def _check_location(location: str) -> str:
    path = PurePosixPath(location)
    if path.is_absolute() or ".." in path.parts or not path.parts:
        raise ValueError("external data must lie within the model's folder")
    for part in path.parts:
        _check_name(part)
    return location


def _check_budget(budget: str | float) -> str | float:
    budget_seconds(budget)
    return budget


def _as_several(shapes: object) -> object:
    if isinstance(shapes, str):
        if not (found := read_shapes(shapes)):
            raise ValueError('a shape is written "1x128", and two sizes "1x16,128"')
        return [list(shape) for shape in found]
    return [shapes] if isinstance(shapes, list) and not any(isinstance(each, list) for each in shapes) else shapes


Digest = Annotated[str, Field(pattern=DIGEST)]
_Location = Annotated[str, Field(max_length=_LONGEST_LOCATION), AfterValidator(_check_location)]
_Shape = Annotated[list[Annotated[int, Field(ge=0, lt=2**53)]], Field(max_length=64)]
_Shapes = Annotated[
    list[_Shape],
    Field(max_length=MOST_SIZES),
    BeforeValidator(_as_several, json_schema_input_type=str | _Shape | list[_Shape]),
]


class JobRequest(BaseModel):
    """What to tune. The options are those of `tilewright.tune`."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True)

    model: Digest = Field(description="The digest of an uploaded ONNX file.")
    name: Annotated[str, AfterValidator(_check_name)] = Field("model", description="The model's name in the log.")
    external_data: dict[_Location, Digest] = Field({}, description="Uploads, by the location that the model names.")
    inputs: Digest | None = Field(None, description="An uploaded .npz file of sample inputs.")
    shapes: dict[Annotated[str, Field(max_length=1000)], _Shapes] = Field(
        {}, description='By input name: a shape, a list of shapes, or text such as "1x16,128".'
    )
    budget: Annotated[str | float, AfterValidator(_check_budget)] = Field("2m", description='"1h30m", or seconds.')
    threads: int | None = Field(None, ge=1, le=MAX_THREADS, description="Left out, all of a measuring machine's cores.")
    target: str | None = Field(
        None, pattern=r"^\w[\w-]{0,99}$", description='A name or a key from /v1/fleet, or "all" for every target.'
    )
    precision: Precision = "f32"
    max_error: float | None = Field(None, ge=0, allow_inf_nan=False, description="Above 0, it needs `samples`.")
    samples: list[Digest] = Field([], max_length=MOST_SAMPLES, description="Uploaded .npz files, one for each sample.")
    trials: int | None = Field(None, ge=1, le=LARGEST_COUNT, description="Stop after so many, on each target.")
    seed: int = Field(0, ge=0, le=LARGEST_SEED)
    strategy: Strategy = "model"
    early_stop: bool = True
    force: bool = False
    objective: Objective = "latency"

    @model_validator(mode="after")
    def _check_files_differ(self) -> Self:
        paths = [PurePosixPath(location) for location in self.external_data]
        if len(self.files) <= len(set(paths)) or any(folder in self.files for path in paths for folder in path.parents):
            raise ValueError("a location of external data clashes with another, or with the model's own file")
        return self

    @property
    def model_file(self) -> PurePosixPath:
        return PurePosixPath(f"{self.name}.onnx")

    @property
    def files(self) -> dict[PurePosixPath, str]:
        """The model's folder: digests by path."""
        return {PurePosixPath(place): d for place, d in self.external_data.items()} | {self.model_file: self.model}

    @property
    def uploads(self) -> set[str]:
        return {*self.files.values(), *filter(None, [self.inputs]), *self.samples}


class QueuedJob(BaseModel):
    id: str
    name: str
    status: State
    cancelling: bool = Field(description="It has been told to stop.")
    request: JobRequest
    budget: float = Field(description="In seconds.")
    elapsed: float = Field(description="Seconds of running, over all attempts.")
    attempts: int = Field(description="One more each time that the job resumes.")
    trials: int
    phase: str | None
    speedup: float | None = Field(description="An estimate while the job runs. Then as measured, if it was.")
    speedup_low: float | None = Field(description="With `speedup_high`, the 95% interval of a measured speed-up.")
    speedup_high: float | None
    outcome: JobOutcome = Field(description='It is "gain" only if the whole interval is above 1.')
    summary: str = Field(description="The outcome in a sentence.")
    structure: str | None = Field(description="The model's digest in the log, once it has been loaded.")
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None
    error: str | None
    remedy: str | None
    reports: list[dict[str, Any]] = Field(description="As `tune --json` prints, one for each target. Not in lists.")

    @property
    def account(self) -> Account:
        speedup = Speedup.of(self.speedup, self.speedup_low, self.speedup_high)
        return Account(self.name, self.status, self.trials, speedup)


class JobEvent(BaseModel):
    """The other fields are those that `tilewright.tune` passes to `progress`."""

    model_config = ConfigDict(extra="allow")

    sequence: int
    type: Literal["phase", "trial", "notice"]
    elapsed: float


class JobEvents(BaseModel):
    """Nothing more will come once the job has ended and `events` is empty."""

    events: list[JobEvent]
    job: QueuedJob


class Upload(BaseModel):
    digest: str = Field(description="SHA-256, in hexadecimal.")
    bytes: int


class ModelInput(BaseModel):
    name: str
    shape: list[int | str | None] | None = Field(description="A free size is its name, or null if it has none.")


class Pool(BaseModel):
    """The machines that measure for one target."""

    target: str
    key: str
    workers: int


class Health(BaseModel):
    status: Literal["ok"]
    version: str


class Problem(BaseModel):
    error: str
    remedy: str = Field(description="May be empty.")
