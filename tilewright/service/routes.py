"""The HTTP API. A route only parses, calls and returns, and its docstring goes into the OpenAPI page."""

from importlib import metadata
from typing import Annotated, Any

from fastapi import APIRouter, Header, Path, Query, Request, Response
from pydantic import BaseModel, ConfigDict, Field

from tilewright.db.answers import Best, Cpu, KernelDetails, KindStats, TimedPlan, TimedTrial, TunedModel, Tuning
from tilewright.db.job_queue import State
from tilewright.service.access import HEALTH, UPLOADS
from tilewright.service.errors import RefusalError
from tilewright.service.fleet import Fleet
from tilewright.service.jobs import Jobs
from tilewright.service.messages import (
    DIGEST,
    LARGEST_COUNT,
    Health,
    JobEvents,
    JobRequest,
    ModelInput,
    Pool,
    QueuedJob,
    Upload,
)
from tilewright.service.metrics import MEDIA_TYPE, Metrics
from tilewright.service.model_inputs import inputs_of
from tilewright.service.served_log import ServedLog
from tilewright.service.uploads import Uploads

VERSION = metadata.version("tilewright")

_JSON_LINES = "application/jsonl"
_BYTES = {"content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}}
_EXPORT: dict[int | str, Any] = {200: {"content": {_JSON_LINES: {}}}, 304: {"description": "Unchanged"}}

Limit = Annotated[int, Field(ge=1, le=10_000)]
Words = Annotated[str, Field(max_length=500)]


class FilterParameters(BaseModel):
    model_config = ConfigDict(extra="forbid")

    model: Words | None = Field(None, description="A name, or the start of a digest.")
    kernel: Words | None = Field(None, description="The start of a digest, or words of a description.")
    kind: Words | None = None
    shape: Words | None = None
    target: Words | None = Field(None, description="A name or a key.")
    threads: int | None = Field(None, ge=1, le=LARGEST_COUNT)
    status: Words | None = None
    since: Words | None = Field(None, description="2025-03-31, 2025-03-31T14:00, today, or an age: 12h, 7d.")
    until: Words | None = None
    limit: Limit = 1000


Where = Annotated[FilterParameters, Query()]


def upload_routes(uploads: Uploads, metrics: Metrics) -> APIRouter:
    router = APIRouter(prefix=UPLOADS, tags=["Uploads"])

    @router.post("", status_code=201, openapi_extra={"requestBody": _BYTES})
    async def upload(request: Request) -> Upload:
        """Store the body: an ONNX file, a file of its external data, or an .npz file of sample inputs."""
        if request.headers.get("content-type", "").startswith("multipart/"):
            raise RefusalError(415, "an upload is the file's own bytes, and not a form", "curl --data-binary @FILE")
        stored = await uploads.store(request.stream())
        metrics.uploaded.inc(stored.bytes)
        return stored

    @router.get("/{digest}")
    def find_upload(digest: Annotated[str, Path(pattern=DIGEST)]) -> Upload:
        """Whether the service has a file already, by its SHA-256."""
        if (found := uploads.find(digest)) is None:
            raise RefusalError(404, f"there is no upload with the digest {digest}")
        return found

    @router.get("/{digest}/inputs")
    def list_inputs(digest: Annotated[str, Path(pattern=DIGEST)]) -> list[ModelInput]:
        """The inputs of an uploaded model, with the sizes that a job must give."""
        return [ModelInput.model_validate(each) for each in inputs_of(uploads.path(find_upload(digest).digest))]

    return router


def job_routes(jobs: Jobs, fleet: Fleet) -> APIRouter:
    router = APIRouter(prefix="/v1", tags=["Jobs"])

    @router.post("/jobs", status_code=201)
    def submit_job(request: JobRequest) -> QueuedJob:
        """Queue the tuning of an uploaded model."""
        return jobs.submit(request)

    @router.get("/jobs")
    def list_jobs(status: State | None = None, limit: Annotated[Limit, Query()] = 100) -> list[QueuedJob]:
        """Newest first."""
        return jobs.list(status, limit)

    @router.get("/jobs/{id}")
    def get_job(id: str) -> QueuedJob:
        """A job, and its reports once it has ended."""
        return jobs.get(id)

    @router.get("/jobs/{id}/events")
    async def follow_job(
        id: str,
        after: Annotated[int, Query(ge=0, le=LARGEST_COUNT, description="The last `sequence` that you have.")] = 0,
        wait: Annotated[float, Query(ge=0, le=30, description="Seconds to wait for an event.")] = 0,
    ) -> JobEvents:
        """A job's progress, up to 1000 events at a time."""
        return await jobs.follow(id, after, wait)

    @router.post("/jobs/{id}/cancel")
    def cancel_job(id: str) -> QueuedJob:
        """A running job stops within seconds, and its trials stay in the log. One that has ended gives 409."""
        return jobs.cancel(id)

    @router.get("/fleet")
    def list_fleet() -> list[Pool]:
        """The targets that can be measured now."""
        return fleet.pools()

    return router


def lookup_routes(log: ServedLog) -> APIRouter:
    router = APIRouter(prefix="/v1", tags=["Records"])

    @router.get("/models/{structure}/records", response_class=Response, responses=_EXPORT)
    def download_records(
        structure: Annotated[str, Path(pattern="^[0-9a-f]{32}$", description="A model's whole digest.")],
        if_none_match: Annotated[str, Header(description="The ETag of a copy that you have.")] = "",
    ) -> Response:
        """A model's best records for every target, as `db export --best` writes them. An untuned model has none."""
        records = log.records_of(structure)
        headers = {"ETag": records.etag, "Cache-Control": "private, no-cache"}
        if records.etag in if_none_match:
            return Response(status_code=304, headers=headers)
        return Response(records.export, headers=headers, media_type=_JSON_LINES)

    return router


def query_routes(log: ServedLog) -> APIRouter:
    router = APIRouter(prefix="/v1", tags=["Records"])

    def answer(path: str, query: Any, rows: Any) -> None:
        def route(where: Where) -> Any:
            return list(query(**where.model_dump()))

        summary = (query.__doc__ or "").partition(". ")[0].rstrip(".") + "."
        router.add_api_route(path, route, response_model=rows, name=f"list_{path[1:]}", description=summary)

    answer("/models", log.models, list[TunedModel])
    answer("/tunings", log.tunings, list[Tuning])
    answer("/records", log.best, list[Best])
    answer("/trials", log.trials, list[TimedTrial])
    answer("/plans", log.plans, list[TimedPlan])
    answer("/targets", log.targets, list[Cpu])
    answer("/stats", log.stats, list[KindStats])

    @router.get("/kernels/{digest}")
    def get_kernel(digest: Annotated[str, Path(max_length=500)], where: Where) -> KernelDetails:
        """One kernel, with its records and its latest trials."""
        return log.show(digest, **where.model_dump())

    return router


def operator_routes(jobs: Jobs, metrics: Metrics) -> APIRouter:
    router = APIRouter(tags=["Operations"])

    @router.head(HEALTH, include_in_schema=False)
    @router.get(HEALTH, openapi_extra={"security": []})
    def health() -> Health:
        """Needs no token. It gives 503 while the log cannot be read."""
        jobs.check_health()
        return Health(status="ok", version=VERSION)

    @router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
    def get_metrics() -> Response:
        """In the text format of Prometheus."""
        return Response(metrics.render(jobs.counts()), media_type=MEDIA_TYPE)

    return router
