"""What the service can measure on: a cluster's workers, or else this machine."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, replace

from tilewright.base.errors import TilewrightError
from tilewright.compiler.runtime.host import runnable_targets
from tilewright.service.errors import RefusalError
from tilewright.service.messages import EVERY_TARGET, Pool
from tilewright.tuner.cluster.settings import Cluster, ClusterError

_CONNECTING_SECONDS = 3.0


@dataclass(frozen=True)
class Fleet:
    cluster: Cluster | None

    def pools(self) -> list[Pool]:
        if self.cluster is None:
            return [Pool(target=target.name, key=target.key, workers=1) for target in runnable_targets()]
        from tilewright.tuner.cluster.connection import connect  # noqa: PLC0415 - slow to import

        try:
            with connect(replace(self.cluster, wait=_CONNECTING_SECONDS)) as connection:
                return [Pool(target=pool.name, key=pool.key, workers=pool.workers) for pool in connection.targets()]
        except ClusterError as error:
            raise RefusalError(503, error.message, error.remedy) from None

    def target_for(self, asked: str | None) -> str | None:
        """A cluster may have other workers by the time that a job runs, so there the job itself finds out."""
        if self.cluster is not None:
            return asked
        if asked in (None, "native", EVERY_TARGET):
            return None
        for pool in (pools := self.pools()):
            if asked in (pool.target, pool.key):
                return pool.target
        names = ", ".join(pool.target for pool in pools)
        raise RefusalError(422, f"this service cannot measure for the target {asked!r}", f"one of: {names}")

    def claim(self, target: str | None) -> str:
        """The workers that a job for this target would use: a name, a key, or all. This machine counts as one."""
        if self.cluster is None:
            return EVERY_TARGET
        if target not in (None, "native"):
            return str(target)
        with suppress(TilewrightError, IndexError):
            native = runnable_targets()[0].key
            if target == "native" or any(pool.key == native for pool in self.pools()):
                return native
        return EVERY_TARGET


def share_workers(one: str, other: str) -> bool:
    """Of two claims. A key starts with its target's name."""
    return EVERY_TARGET in (one, other) or f"{one}-".startswith(f"{other}-") or f"{other}-".startswith(f"{one}-")
