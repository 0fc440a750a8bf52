"""The other callers of a loaded server. They share caches and bandwidth with whatever is being timed."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from tilewright.base.options import Objective
from tilewright.compiler.runtime.limits import default_threads


def neighbour_count(objective: Objective) -> int:
    return default_threads() - 1 if objective == "throughput" else 0


@contextmanager
def beside(calls: Sequence[Callable[[], object]]) -> Iterator[None]:
    """Each is called again and again, on a thread of its own."""
    is_over = threading.Event()

    def repeat(call: Callable[[], object]) -> None:
        while not is_over.is_set():
            call()

    with ThreadPoolExecutor(max(len(calls), 1)) as threads:
        running = [threads.submit(repeat, call) for call in calls]
        try:
            yield
        finally:
            is_over.set()
        for each in running:
            each.result()
