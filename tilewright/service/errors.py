"""Which status each error has, and the one form that all take in a response."""

from __future__ import annotations

import json
import logging
from collections.abc import Mapping
from http import HTTPStatus

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from tilewright.base.errors import TilewrightError
from tilewright.db.errors import UnavailableLogError
from tilewright.db.filters import UnknownModelError
from tilewright.db.job_queue import UnknownJobError
from tilewright.service.web.layout import refusal_page

LOGGER = logging.getLogger("tilewright.service")

_MOST_PROBLEMS = 5
_LONGEST_PLACE = 100


class StartupError(TilewrightError):
    """The service cannot start."""


class RefusalError(TilewrightError):
    """A request that is answered with this `status`."""

    def __init__(self, status: int, message: str, remedy: str = "") -> None:
        super().__init__(message, remedy)
        self.status = status


def problem(
    request: Request, status: int, error: str, remedy: str = "", headers: Mapping[str, str] | None = None
) -> Response:
    """A page for a browser that has gone to an address, and JSON for all others."""
    if "text/html" in request.headers.get("accept", "") and not request.scope["path"].startswith("/v1/"):
        return HTMLResponse(refusal_page(HTTPStatus(status), error, remedy), status, headers)
    return Response(json.dumps({"error": error, "remedy": remedy}), status, headers, "application/json")


def answer_errors(app: FastAPI) -> None:
    for kind in (TilewrightError, RequestValidationError, HTTPException, ClientDisconnect):
        app.add_exception_handler(kind, _answer)


async def _answer(request: Request, error: Exception) -> Response:
    match error:
        case RefusalError():
            if error.status == HTTPStatus.INSUFFICIENT_STORAGE:
                LOGGER.error("%s", error)
            return problem(request, error.status, error.message, error.remedy)
        case UnavailableLogError():
            LOGGER.error("%s", error)  # It names the log's place, which is no client's business.
            return problem(
                request, 503, "the service cannot use its tuning log now", "again later; the service's output says why"
            )
        case UnknownJobError() | UnknownModelError():
            return problem(request, 404, error.message, error.remedy)
        case TilewrightError():
            return problem(request, 400, error.message, error.remedy)
        case RequestValidationError():
            return problem(request, 422, _explained(error), "/docs describes every request")
        case HTTPException():
            return problem(
                request,
                error.status_code,
                f"{request.method} {request.scope['path']}: {error.detail}",
                "",
                error.headers,
            )
    return problem(request, 400, "the request ended before its body did")


def _explained(error: RequestValidationError) -> str:
    found = []
    for each in error.errors()[:_MOST_PROBLEMS]:
        place = ".".join(map(str, each["loc"][1:] or each["loc"]))[:_LONGEST_PLACE]
        if each["type"] == "json_invalid":
            found.append(f"the body is no valid JSON at character {place}")
        elif isinstance(each.get("input"), bytes):
            found.append("the body must be JSON, sent with Content-Type: application/json")
        else:
            found.append(f"{place}: {each['msg'].removeprefix('Value error, ')}")
    return "; ".join(found)
