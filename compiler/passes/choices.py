"""Decisions that any pass may offer, which the tuner makes by timing and a plan keeps."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

from tilewright.compiler.passes.fidelity import Fidelity


@dataclass(frozen=True)
class Site:
    """A place in a model. Equal layers have the same `name`, and share a decision unless a plan names the layer."""

    kind: str
    sizes: str
    layer: str

    @property
    def name(self) -> str:
        return f"{self.kind} {self.sizes}"

    def __str__(self) -> str:
        return f"{self.name} in {self.layer}"


@dataclass(frozen=True)
class Choice:
    """`default` is the option that the estimate prefers, and `origins` are the nodes that the decision applies to."""

    site: Site
    options: tuple[str, ...]
    fidelities: tuple[Fidelity, ...]
    default: str
    origins: tuple[str, ...]

    def option_in(self, picked: Mapping[str, str]) -> str:
        option = picked.get(str(self.site), picked.get(self.site.name))
        return option if option in self.options else self.default


def exact_choice(kind: str, sizes: str, options: tuple[str, ...], origins: tuple[str, ...]) -> Choice:
    """Between options that compute the same bits. The first is the default."""
    site = Site(kind, sizes, origins[0] if origins else "")
    return Choice(site, options, (Fidelity.EXACT,) * len(options), options[0], origins)


class Choices:
    """Answers the passes' questions from `picked`, and remembers in `offered` what was asked, by the sites' names."""

    def __init__(self, picked: Mapping[str, str] | None = None) -> None:
        self.picked = dict(picked or {})
        self.offered: dict[str, Choice] = {}

    def pick(self, choice: Choice) -> str:
        first = self.offered.setdefault(choice.site.name, choice)
        if first is not choice:
            self.offered[choice.site.name] = replace(first, origins=(*first.origins, *choice.origins))
        return choice.option_in(self.picked)
