"""The cores that the user gave this process.

With `OMP_PROC_BIND` set, an OpenMP runtime pins the thread that loads it to one core, as on importing PyTorch. Threads
and processes that this one starts would inherit that. The runtime still knows all the cores, as its *places*.
"""

from __future__ import annotations

import ctypes
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_BINDING_VARIABLES = ("OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY")


def openmp_binds() -> bool:
    return any(name in os.environ for name in _BINDING_VARIABLES)


def given_cores() -> set[int]:
    own = os.sched_getaffinity(0)
    if not openmp_binds():
        return own
    libraries = set(re.findall(rb"/.*/lib[gi]?omp[^/\n ]*$", Path("/proc/self/maps").read_bytes(), re.MULTILINE))
    cores = set(own)
    for library in libraries:
        places = _places(ctypes.CDLL(os.fsdecode(library)))
        if own in places:
            cores.update(*places)
    os.sched_setaffinity(0, own)  # LLVM's runtime binds when it is first asked.
    return cores


@contextmanager
def unpinned() -> Iterator[None]:
    """What this thread starts inside may run on all the given cores."""
    own, given = os.sched_getaffinity(0), given_cores()
    if own == given:
        yield
        return
    os.sched_setaffinity(0, given)
    try:
        yield
    finally:
        os.sched_setaffinity(0, own)


@contextmanager
def openmp_unbound() -> Iterator[None]:
    """An OpenMP runtime that is loaded inside pins no thread, then or later."""
    hidden = {name: os.environ.pop(name) for name in _BINDING_VARIABLES if name in os.environ}
    try:
        yield
    finally:
        os.environ.update(hidden)


def _places(runtime: ctypes.CDLL) -> list[set[int]]:
    places = []
    for number in range(runtime.omp_get_num_places()):
        cores = (ctypes.c_int * runtime.omp_get_place_num_procs(number))()
        runtime.omp_get_place_proc_ids(number, cores)
        places.append(set(cores))
    return places
