"""Stopping a call. Native code pauses now and then, so that Python handles its signals and asks here."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_CHECKS: ContextVar[tuple[Callable[[], None], ...]] = ContextVar("checks", default=())


@contextmanager
def stopped_by(check: Callable[[], None]) -> Iterator[None]:
    """Long work inside calls `check` a few times a second. It raises to stop the work."""
    token = _CHECKS.set((*_CHECKS.get(), check))
    try:
        yield
    finally:
        _CHECKS.reset(token)


def stop_if_asked() -> None:
    for check in _CHECKS.get():
        check()
