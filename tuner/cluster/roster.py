"""What workers announce, and which of them a job can use."""

from __future__ import annotations

import functools
import hashlib
import re
import sys
import uuid
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib import metadata
from typing import Any

from tilewright.base.errors import TilewrightError
from tilewright.base.text import show_count
from tilewright.compiler.backend.jit import LLVM_VERSION
from tilewright.compiler.runtime.host import runnable_targets
from tilewright.compiler.runtime.limits import default_threads
from tilewright.compiler.target import CODEGEN_VERSION, INSTRUCTION_SETS, Target
from tilewright.db.rows import Machine
from tilewright.tuner.machine import this_machine

PROTOCOL = 1  # Raise it when anything that travels between a job and its workers changes its form.
ANNOUNCEMENT = "tilewright"  # Its key in what the scheduler tells of a worker.
ALL = "all"
_CORES = "tilewright cores"


@functools.cache
def versions() -> dict[str, str]:
    """What a job and its workers must share: pickles pass between them, and their records count as one compiler's."""
    return {
        "Tilewright": metadata.version("tilewright"),
        "protocol": str(PROTOCOL),
        "code generator": str(CODEGEN_VERSION),
        "LLVM": str(LLVM_VERSION),
        "Python": f"{sys.version_info.major}.{sys.version_info.minor}",
        "Dask": metadata.version("distributed"),
    }


def announce(target: Target) -> tuple[dict[str, Any], dict[str, float]]:
    """A new worker's announcement, and its Dask resources. Every release must keep `versions` and `key` as they are."""
    identity, cores = uuid.uuid4().hex, default_threads()
    told = {"versions": versions(), "key": target.key, "target": target.to_json(), "cores": cores, "id": identity}
    told["machine"] = vars(this_machine())
    return told, resources_for(target, cores) | {identity: 1}


def resources_for(target: Target, threads: int) -> dict[str, float]:
    """By these, Dask gives an order only to workers of this target and these versions, with enough cores."""
    release = hashlib.sha256(repr(versions()).encode()).hexdigest()[:12]
    return {f"tilewright {target.key} {release}": 1, _CORES: threads}


@dataclass(frozen=True)
class Member:
    """A worker. Its `identity` is a resource that it alone has, and that it loses when it leaves."""

    address: str
    identity: str
    target: Target
    cores: int
    last_seen: float
    machine: Machine = field(default_factory=Machine)


@dataclass(frozen=True)
class TargetPool:
    """The workers of one target. `cores` are those of the smallest."""

    target: Target
    workers: int
    cores: int
    machine: Machine = field(default_factory=Machine, compare=False)

    @property
    def key(self) -> str:
        return self.target.key

    @property
    def name(self) -> str:
        return self.target.name

    def as_dict(self) -> dict[str, Any]:
        return {"target": self.name, "key": self.key, "workers": self.workers, "cores": self.cores}

    def __str__(self) -> str:
        return f"{self.key} ({show_count(self.workers, 'worker')}, {show_count(self.cores, 'core')})"


@dataclass(frozen=True)
class Roster:
    """`refusals` say why the other workers of Tilewright are no members. Dask's other workers are left out."""

    members: Sequence[Member] = ()
    refusals: Sequence[str] = ()

    @staticmethod
    def of(workers: Mapping[str, Mapping[str, Any]]) -> Roster:
        members, refusals = [], []
        for address, worker in workers.items():
            if not (told := worker.get(ANNOUNCEMENT)):
                continue
            theirs = {name: told["versions"].get(name, "unknown") for name in versions()}
            if differences := [f"{n} {theirs[n]} (here {own})" for n, own in versions().items() if theirs[n] != own]:
                refusals.append(f"the worker {address} for {told['key']} is refused: it has {', '.join(differences)}")
            else:
                facts = _target(told["target"]), told["cores"], worker["last_seen"], Machine(**told.get("machine", {}))
                members.append(Member(address, told["id"], *facts))
        return Roster(members, refusals)

    def serving(self, target: Target, threads: int) -> list[Member]:
        return [member for member in self.members if member.target == target and member.cores >= threads]

    def pools(self, name: str = ALL) -> list[TargetPool]:
        """Those of an instruction set, the one with a key, this CPU's as "native", or all."""
        groups = defaultdict(list)
        for member in self.members:
            groups[member.target].append(member)
        pools = sorted(map(_pool, groups.values()), key=lambda pool: pool.key)
        if name == "native":
            return [pool for pool in pools if pool.target in _native()]
        return [pool for pool in pools if name in (ALL, pool.name, pool.key)]

    def __str__(self) -> str:
        return "; ".join([f"it has {', '.join(map(str, self.pools())) or 'none to use'}", *self.refusals])


def _pool(members: Sequence[Member]) -> TargetPool:
    cpus = sorted({member.machine.cpu for member in members})
    first, *others = sorted({member.machine.host for member in members})
    machine = Machine(", ".join(cpus), first + (f" and {len(others)} more" if others else ""))
    return TargetPool(members[0].target, len(members), min(member.cores for member in members), machine)


def is_target_key(text: str) -> bool:
    name, _, digest = text.rpartition("-")
    return name in INSTRUCTION_SETS and re.fullmatch(r"[0-9a-f]{12}", digest) is not None


def _native() -> Sequence[Target]:
    """A job may run on a machine that Tilewright generates no code for."""
    try:
        return runnable_targets()[:1]
    except TilewrightError:
        return ()


_target = functools.cache(Target.from_json)
