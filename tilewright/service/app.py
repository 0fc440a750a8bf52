"""The routes, the pages and the guard, put together."""

from __future__ import annotations

from typing import Any

from fastapi import FastAPI
from fastapi_offline import FastAPIOffline

from tilewright.service import routes
from tilewright.service.access import API_PAGE, AccessMiddleware, Tokens
from tilewright.service.errors import answer_errors
from tilewright.service.fleet import Fleet
from tilewright.service.jobs import Jobs
from tilewright.service.messages import Problem
from tilewright.service.metrics import Counting, Metrics
from tilewright.service.served_log import ServedLog
from tilewright.service.uploads import Uploads
from tilewright.service.web.routes import router as page_routes

_DESCRIPTION = """Upload a model, submit a job, follow its events, and download the records. Where the service has
tokens, send `Authorization: Bearer TOKEN`: either token for GET, and the write token for POST. A bad request gets a 4xx
status and a `Problem`."""
_PROBLEMS: dict[int | str, Any] = {
    "4XX": {"model": Problem, "description": "The request is refused"},
    "5XX": {"model": Problem, "description": "The log, the cluster or the disk has failed"},
}


def create_app(
    log: ServedLog, jobs: Jobs, uploads: Uploads, fleet: Fleet, metrics: Metrics, access: Tokens, largest_upload: int
) -> FastAPI:
    app = FastAPIOffline(  # FastAPI itself, with the scripts of its page served from here.
        title="Tilewright",
        version=routes.VERSION,
        description=_DESCRIPTION,
        docs_url=API_PAGE,
        swagger_ui_parameters={"validatorUrl": None},
        redoc_url=None,
        redirect_slashes=False,
        responses=_PROBLEMS,
        generate_unique_id_function=lambda route: route.name,
        # Left on, FastAPI would send requests and errors to whatever collector the environment names.
        telemetry={"auto_configure": False, "tracing": False, "metrics": False, "logs": False},
    )
    app.include_router(routes.upload_routes(uploads, metrics))
    app.include_router(routes.job_routes(jobs, fleet))
    app.include_router(routes.lookup_routes(log))
    app.include_router(routes.query_routes(log))
    app.include_router(routes.operator_routes(jobs, metrics))
    app.include_router(page_routes(log, jobs), include_in_schema=False)
    answer_errors(app)
    app.add_middleware(AccessMiddleware, access, largest_upload)
    app.add_middleware(Counting, metrics)
    _declare_tokens(app.openapi(), optional=access.write_token is None)
    return app


def _declare_tokens(document: dict[str, Any], *, optional: bool) -> None:
    """FastAPI cannot see what the guard asks for."""
    document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    document["security"] = [] if optional else [{"token": []}]
