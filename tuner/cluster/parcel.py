"""A job's setup as named pieces of files, so that a model of any size travels with its external data."""

from __future__ import annotations

import dataclasses
import os
import pickle
from collections.abc import Iterator
from pathlib import Path

from tilewright.compiler.frontend.load import external_files
from tilewright.compiler.frontend.storage import ByteSource, Storage, open_storage
from tilewright.tuner.cluster.settings import ClusterError
from tilewright.tuner.measure.runner import Setup

PIECE_BYTES = 8 << 20  # Each passes through the scheduler's memory.
_SETUP = "setup"
_MODEL = "model"


class Parcel:
    """It holds the model's files open, so a second machine gets what the first did."""

    def __init__(self, setup: Setup) -> None:
        self._files: dict[str, Storage] = {}
        if isinstance(setup.source, str | os.PathLike):
            path = Path(setup.source)
            for location in [path.name, *external_files(path)]:
                if os.pardir in Path(location).parts:
                    problem = f"the external data {location!r} cannot travel, since its path leaves the model's folder"
                    raise ClusterError(problem, "save the model with its data beside it")
                self._files[str(Path(_MODEL, location))] = open_storage(path.parent / location)
            setup = dataclasses.replace(setup, source=Path(_MODEL, path.name))
        self._files[_SETUP] = ByteSource(pickle.dumps(setup))

    def pieces(self) -> Iterator[tuple[str, bytes]]:
        for name, storage in self._files.items():
            for start in range(0, max(storage.size, 1), PIECE_BYTES):
                yield name, storage.read(start, min(PIECE_BYTES, storage.size - start)).tobytes()


def store(folder: Path, name: str, piece: bytes) -> None:
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    with (folder / name).open("ab") as file:
        file.write(piece)


def unpack(folder: Path) -> Setup:
    setup: Setup = pickle.loads((folder / _SETUP).read_bytes())
    return dataclasses.replace(setup, source=folder / setup.source) if isinstance(setup.source, Path) else setup
