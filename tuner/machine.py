"""What people call the machine that measures. Nothing depends on it."""

from __future__ import annotations

import platform
from pathlib import Path

from tilewright.db.rows import Machine


def this_machine() -> Machine:
    """Linux gives no model name for most Arm CPUs."""
    with Path("/proc/cpuinfo").open(errors="replace") as lines:
        names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
        return Machine(next(names, platform.machine()), platform.node())
