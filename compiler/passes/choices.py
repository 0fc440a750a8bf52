"""Decisions between algorithms, which the tuner makes by timing and the log keeps."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Choice:
    options: tuple[str, ...]
    default: str
    origins: tuple[str, ...]  # The nodes that the decision applies to.


class Choices:
    """Answers a pass's questions from `picked`, and remembers in `offered` what was asked.

    A site is described by its computation and sizes, so equal layers share one decision.
    """

    def __init__(self, picked: Mapping[str, str] | None = None) -> None:
        self.picked = dict(picked or {})
        self.offered: dict[str, Choice] = {}

    def pick(self, site: str, options: tuple[str, ...], default: str, origins: Iterable[str]) -> str:
        earlier = self.offered[site].origins if site in self.offered else ()
        self.offered[site] = Choice(options, default, (*earlier, *origins))
        return self.picked[site] if self.picked.get(site) in options else default
