"""Deciding between algorithms. One build switches many sites, and each switch is judged by the launches it changed.

An option may merge launches or split them, so the launches of two builds do not pair up. Their nodes do: changed
launches that share a node form a group, which does the same work in both builds. Sites in one group are judged
together, and then tried again apart.
"""

from __future__ import annotations

import itertools
import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from tilewright.compiler.passes.choices import Choice
from tilewright.tuner.measure.race import cautious_ratio
from tilewright.tuner.plan.lineup import Timing

LEAST_GAIN = 0.02  # Of the launches that it changes, for another algorithm to replace the default.

Nodes = frozenset[str]


@dataclass(frozen=True)
class Effect:
    """With these `switches`, the work on `nodes` takes `relative` times as long, which saves so many `seconds`."""

    switches: dict[str, str]
    nodes: Nodes
    relative: float
    seconds: float


class Election:
    """Ask `next_switches`, time a build with them against the one without, and `judge`, until none are left."""

    def __init__(self, offers: Mapping[str, Choice]) -> None:
        self._offers = offers
        self._untried = [(site, o) for site, offer in offers.items() for o in offer.options if o != offer.default]
        self._apart: set[frozenset[str]] = set()
        self._effects: list[Effect] = []

    def next_switches(self) -> dict[str, str]:
        switches: dict[str, str] = {}
        for site, option in self._untried:
            if site not in switches and not any(frozenset((site, other)) in self._apart for other in switches):
                switches[site] = option
        return switches

    def judge(self, switches: Mapping[str, str], before: Timing, after: Timing) -> None:
        self._untried = [pair for pair in self._untried if pair not in switches.items()]
        for effect in effects(switches, self._offers, before, after):
            self._effects.append(effect)
            self._retry_apart(effect.switches)

    def disqualify(self, switches: Mapping[str, str]) -> None:
        """The build failed. Halving finds the option that is to blame."""
        self._untried = [pair for pair in self._untried if pair not in switches.items()]
        self._retry_apart(switches)

    def result(self) -> dict[str, str]:
        """The greatest savings that do not overlap. A site that gained nothing stays out until all its options ran."""
        chosen: dict[str, str] = {}
        taken: set[str] = set()
        for effect in sorted(self._effects, key=lambda effect: -effect.seconds):
            is_free = taken.isdisjoint(effect.nodes) and chosen.keys().isdisjoint(effect.switches)
            if is_free and effect.relative < 1 - LEAST_GAIN:
                chosen |= effect.switches
                taken |= effect.nodes
        unfinished = {site for site, _ in self._untried}
        return {site: offer.default for site, offer in self._offers.items() if site not in unfinished} | chosen

    def _retry_apart(self, switches: Mapping[str, str]) -> None:
        """Sites are in the model's order, so alternate ones are the least likely to meet again."""
        sites = [site for site in self._offers if site in switches]
        if len(sites) > 1:
            self._apart |= set(map(frozenset, itertools.product(sites[::2], sites[1::2])))
            self._untried += switches.items()


def effects(switches: Mapping[str, str], offers: Mapping[str, Choice], before: Timing, after: Timing) -> list[Effect]:
    common = set(before.calls) & set(after.calls)
    changed = [{at: call.nodes for at, call in enumerate(t.calls) if call not in common} for t in (before, after)]
    own = {site: frozenset(offers[site].origins) for site in switches}
    groups = _merged([*own.values(), *changed[0].values(), *changed[1].values()])
    groups = [group for group in groups if any(nodes & group for nodes in own.values())]
    if len(groups) < 2 or not all(own.values()):
        groups, members = [frozenset[str]().union(*groups)], [[list(side)] for side in changed]
    else:
        members = [_assigned(side, groups) for side in changed]
    found = []
    for group, old, new in zip(groups, *members, strict=True):
        held, rival = before.summed(old), after.summed(new)
        relative = cautious_ratio(rival, held)
        switched = {site: option for site, option in switches.items() if own[site] <= group}
        found.append(Effect(switched, group, relative, statistics.median(held) * (1 - relative)))
    return found


def _merged(sets: Iterable[Nodes]) -> list[Nodes]:
    """Sets that share a node become one."""
    groups: list[Nodes] = []
    for nodes in filter(None, sets):
        joined = nodes.union(*(group for group in groups if group & nodes))
        groups = [*(group for group in groups if not group & nodes), joined]
    return groups


def _assigned(launches: Mapping[int, Nodes], groups: Sequence[Nodes]) -> list[list[int]]:
    """Each group's launches. One that is in none, as when a neighbour's layout has changed, goes to the nearest."""
    homes = {at: number for at, nodes in launches.items() for number, group in enumerate(groups) if nodes & group}
    members: list[list[int]] = [[] for _ in groups]
    for at in launches if homes else ():
        _, nearest = min((abs(other - at), other) for other in homes)
        members[homes[nearest]].append(at)
    return members
