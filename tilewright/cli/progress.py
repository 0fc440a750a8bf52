"""A tuning job's progress on standard error: one live line on a terminal, plain lines in a pipe."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from tilewright.base.text import printable
from tilewright.cli.output import tell
from tilewright.tuner.events import Event, Notice, PhaseStarted, Progress

INTERRUPTED = 130  # The exit status, as a shell reports a command that Ctrl-C ended.

_REFRESHES_PER_SECOND = 2  # Drawing takes time from the kernels being measured.
_LONGEST_SILENCE = 10.0


@contextmanager
def showing_progress(budget: float, *, queued: bool = False) -> Iterator[Progress]:
    """The clock of a job that is `queued` stands still until its first event."""
    console = Console(stderr=True)
    if sys.stderr.isatty() and console.is_interactive:
        display = _Display(budget, queued)
        with Live(display, console=console, refresh_per_second=_REFRESHES_PER_SECOND, transient=True):
            yield display.update
    else:
        yield _Lines().update


def _describe(event: Event) -> str:
    return printable(f"{event.target}: {_news(event)}" if event.target else _news(event))


def _news(event: Event) -> str:
    if isinstance(event, Notice):
        return event.text
    if isinstance(event, PhaseStarted):
        return f"{event.phase} {event.detail}".rstrip()
    outcome = f"{event.speedup:.2f}x" if event.status == "ok" else event.status
    return f"trial {event.number}: model {event.model_speedup:.2f}x (estimated), kernel {outcome}  {event.kernel}"


class _Lines:
    """Prints phases, gains and failures, and between them just enough to show that the job is alive."""

    def __init__(self) -> None:
        self._printed = 0.0

    def update(self, event: Event) -> None:
        notable = isinstance(event, PhaseStarted | Notice) or event.improved or event.status != "ok"
        if notable or event.elapsed - self._printed >= _LONGEST_SILENCE:
            self._printed = event.elapsed
            tell(f"[{event.elapsed:6.1f} s] {_describe(event)}")


class _Display:
    def __init__(self, budget: float, queued: bool) -> None:
        self._budget, self._start = budget, None if queued else time.monotonic()
        self._phase, self._latest = "waiting" if queued else "loading", ""
        self._follows_events = queued

    def update(self, event: Event) -> None:
        if self._follows_events:
            self._start = time.monotonic() - event.elapsed
        if isinstance(event, PhaseStarted):
            self._phase = event.phase
        if isinstance(event, Notice) or (isinstance(event, PhaseStarted) and event.phase == "tuning"):
            tell(_describe(event))  # It stays on the screen, above the live line.
        self._latest = _describe(event)

    def __rich__(self) -> RenderableType:
        elapsed = 0 if self._start is None else time.monotonic() - self._start
        line = Table.grid(padding=(0, 1))
        bar = ProgressBar(self._budget, elapsed, width=40)
        line.add_row(Text(f"{self._phase:10}", "bold"), bar, Text(f"{elapsed:.0f} of {self._budget:.0f} s"))
        return Group(line, Text(self._latest, no_wrap=True, overflow="ellipsis"))
