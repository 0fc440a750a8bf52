"""From what users pass as `samples` to a list of inputs."""

from __future__ import annotations

import copy
import itertools
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

from tilewright.base.errors import InputError
from tilewright.compiler.ports import Port
from tilewright.interop import archives

T = TypeVar("T")
SampleSource: TypeAlias = "str | os.PathLike[str] | Iterable[Mapping[str, Any]]"

MOST_SAMPLES = 96  # More take longer, and tell little more.
_REMEDY = "a folder with one .npz file for each input that the model meets in use, or a list of dicts"


def read_samples(ports: Sequence[Port], samples: SampleSource) -> list[Mapping[str, Any]]:
    """Of many, an even spread. Of an iterator, which may never end, the first."""
    if isinstance(samples, str | os.PathLike):
        return [archives.read_inputs(ports, file) for file in sample_files(Path(samples))]
    if isinstance(samples, Mapping | bytes) or not isinstance(samples, Iterable):
        raise InputError(f"`samples` cannot be a {type(samples).__name__}", _REMEDY)
    chosen: Iterable[Any] = (
        _spread(samples) if isinstance(samples, Sequence) else itertools.islice(samples, MOST_SAMPLES)
    )
    return [copy.deepcopy(sample) for sample in chosen]  # A loader may fill the same arrays again.


def sample_files(folder: Path) -> list[Path]:
    try:
        files = [file for file in folder.iterdir() if file.suffix.lower() == ".npz" and not file.name.startswith(".")]
    except OSError as error:
        raise InputError(f"cannot read the samples in {str(folder)!r}: {error.strerror}", _REMEDY) from None
    if not files:
        inner = next((each.parent for each in sorted(folder.glob("*/*.npz"))), None)
        raise InputError(f"{str(folder)!r} has no .npz files", f"--samples {inner}" if inner else _REMEDY)
    return _spread(sorted(files))


def _spread(items: Sequence[T]) -> list[T]:
    count = min(len(items), MOST_SAMPLES)
    return [items[at * len(items) // count] for at in range(count)]
