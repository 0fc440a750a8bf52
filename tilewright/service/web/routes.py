"""Which page is where."""

from __future__ import annotations

import functools
from collections.abc import Callable
from http import HTTPStatus
from importlib import resources

from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse

from tilewright.base.errors import TilewrightError
from tilewright.db.errors import UnavailableLogError
from tilewright.inspect.report import page as report
from tilewright.service.jobs import Jobs
from tilewright.service.web import job_pages, log_pages
from tilewright.service.web.layout import MOST_ROWS, Page, failure
from tilewright.service.web.recap import Recap
from tilewright.tuning_log import TuningLog

_WATCHED_JOBS = 32
_STATIC = {"site.css": "text/css", "site.js": "text/javascript", "icon.svg": "image/svg+xml"}


def router(log: TuningLog, jobs: Jobs) -> APIRouter:
    recap = functools.lru_cache(_WATCHED_JOBS)(functools.partial(Recap, jobs))

    def one_job(request: Request) -> Page:
        job = jobs.get(request.path_params["id"])
        return job_pages.one_job(job, recap(job.id))

    pages: dict[str, Callable[[Request], Page]] = {
        "/": lambda _: job_pages.queue(jobs.list(limit=MOST_ROWS + 1)),
        "/jobs/{id}": one_job,
        "/models": lambda _: log_pages.models(log),
        "/models/{structure}": lambda request: log_pages.one_model(log, request.path_params["structure"]),
        "/kernels": lambda request: log_pages.kernels(log, request.query_params),
        "/kernels/{digest}": lambda request: log_pages.one_kernel(log, request.path_params["digest"]),
        "/targets": lambda _: log_pages.targets(log),
        "/targets/{key}": lambda request: log_pages.one_target(log, request.path_params["key"]),
    }
    routes = APIRouter()
    for path, page in pages.items():
        routes.add_api_route(path, _showing(page))
    for name, media_type in _STATIC.items():
        text = resources.files(__package__).joinpath("static", name).read_text("utf-8")
        routes.add_api_route(f"/static/{name}", _sending(text + report.STYLE * (name == "site.css"), media_type))
    return routes


def _showing(page: Callable[[Request], Page]) -> Callable[[Request], Response]:
    def show(request: Request) -> Response:
        try:
            return HTMLResponse(page(request).html(), headers={"Cache-Control": "no-store"})
        except UnavailableLogError:
            raise  # The fault is the service's, which answers as its API does.
        except TilewrightError as error:
            missing = Page("", "Nothing to show", [failure(error.message, error.remedy)])
            return HTMLResponse(missing.html(), HTTPStatus.NOT_FOUND)

    return show


def _sending(text: str, media_type: str) -> Callable[[], Response]:
    return lambda: Response(text, media_type=media_type)
