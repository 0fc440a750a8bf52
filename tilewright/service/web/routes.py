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
from tilewright.service.web.layout import Page, Paging, failure
from tilewright.service.web.recap import Recap
from tilewright.tuning_log import TuningLog

_WATCHED_JOBS = 32
_STATIC = {"site.css": "text/css", "icon.svg": "image/svg+xml"} | dict.fromkeys(
    ("site.js", "api.js", "form.js", "live.js"), "text/javascript"
)


def router(log: TuningLog, jobs: Jobs) -> APIRouter:
    recap = functools.lru_cache(_WATCHED_JOBS)(functools.partial(Recap, jobs))

    def one_job(request: Request) -> Page:
        job = jobs.get(request.path_params["id"])
        return job_pages.one_job(job, recap(job.id), log, _url(request))

    def queue(request: Request) -> Page:
        paging = Paging(request.query_params)
        return job_pages.queue(*paging.cut(jobs.list(limit=paging.limit)))

    pages: dict[str, Callable[[Request], Page]] = {
        "/": queue,
        "/jobs/{id}": one_job,
        "/models": lambda request: log_pages.models(log, request.query_params),
        "/models/{structure}": lambda request: log_pages.one_model(
            log, request.path_params["structure"], _url(request)
        ),
        "/kernels": lambda request: log_pages.kernels(log, request.query_params),
        "/kernels/{digest}": lambda request: log_pages.one_kernel(
            log, request.path_params["digest"], request.query_params
        ),
        "/targets": lambda _: log_pages.targets(log),
        "/targets/{key}": lambda request: log_pages.one_target(log, request.path_params["key"], _url(request)),
    }
    routes = APIRouter()
    for path, page in pages.items():
        routes.add_api_route(path, _showing(page))
    for name, media_type in _STATIC.items():
        text = resources.files(__package__).joinpath("static", name).read_text("utf-8")
        routes.add_api_route(f"/static/{name}", _sending(text + report.STYLE * (name == "site.css"), media_type))
    return routes


def _url(request: Request) -> str:
    """As far as the service can tell. Behind a proxy, the page's script knows better."""
    return f"{request.scope['scheme']}://{request.headers.get('host', '')}"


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
