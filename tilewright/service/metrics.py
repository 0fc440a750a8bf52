"""What Prometheus scrapes. No label holds a client's text, so the number of series is bounded."""

from __future__ import annotations

import time
from collections.abc import Mapping
from http import HTTPMethod
from typing import get_args

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, generate_latest
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tilewright.db.job_queue import State

MEDIA_TYPE = "text/plain; version=0.0.4"


class Metrics:
    def __init__(self) -> None:
        self._registry = own = CollectorRegistry()
        ProcessCollector(registry=own)
        by_answer = ["method", "route", "status"]
        self.requests = Counter("tilewright_http_requests", "Requests answered.", by_answer, registry=own)
        self.latency = Histogram("tilewright_http_request_seconds", "Time to answer.", ["route"], registry=own)
        self.trials = Counter("tilewright_trials", "Trials of this service's jobs.", ["status"], registry=own)
        self.uploaded = Counter("tilewright_uploaded_bytes", "Bytes of whole uploads.", registry=own)
        self.lookups = Counter("tilewright_lookups", "Lookups of a model's records.", ["result"], registry=own)
        self._jobs = Gauge("tilewright_jobs", "Jobs in the queue.", ["status"], registry=own)

    def render(self, jobs: Mapping[str, int]) -> bytes:
        for status in get_args(State):
            self._jobs.labels(status).set(jobs.get(status, 0))
        return generate_latest(self._registry)


class Counting:
    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app, self._metrics = app, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        started, status = time.perf_counter(), 500

        async def noting(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self._app(scope, receive, noting)
        finally:
            route = getattr(scope.get("route"), "path", "none")
            method = scope["method"] if scope["method"] in HTTPMethod.__members__ else "other"
            self._metrics.requests.labels(method, route, status).inc()
            self._metrics.latency.labels(route).observe(time.perf_counter() - started)
