"""The folder of an export. Only an earlier export of the same name is replaced, and only by a finished one."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from tilewright.base.errors import InputError
from tilewright.compiler.runtime.exported.manifest import FILE, Manifest

_ELSEWHERE = "another folder"


def check_folder(folder: Path, name: str, files: Collection[str]) -> Collection[str]:
    """Refuses it if writing these files would lose anything. Gives those of the export that it holds."""
    with _reporting(folder):
        nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
        if not nearest.is_dir():
            raise InputError(f"{nearest} exists and is not a folder", _ELSEWHERE)
        manifest = _earlier_manifest(folder, name)
        earlier = (
            {file: checksum for file, checksum in manifest.files.items() if Path(file).name == file} if manifest else {}
        )
        for file in files:
            if os.path.lexists(folder / file) and (file not in earlier or not (folder / file).is_file()):
                raise InputError(f"{folder / file} exists and is not from an export, so it stays as it is", _ELSEWHERE)
        for file, written in earlier.items():
            path = folder / file
            if manifest and path.stem == "example" and path.is_file() and manifest.checksum(path) != written:
                raise InputError(f"{path} has been edited, so it stays as it is", "rename it, or use another folder")
    return earlier.keys()


@contextmanager
def staged(folder: Path, name: str) -> Iterator[Path]:
    """An empty folder to write in. Its files take their places if the block ends well."""
    with _reporting(folder):
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".tilewright-", dir=folder) as draft:
            yield Path(draft)
            files = sorted(set(os.listdir(draft)) - {FILE})
            stale = set(check_folder(folder, name, files)) - set(files)
            # The manifest goes first, so that all which an interruption leaves is known to be an export's.
            for file in (FILE, *files):
                os.replace(Path(draft, file), folder / file)
            for file in stale:
                (folder / file).unlink(missing_ok=True)


def _earlier_manifest(folder: Path, name: str) -> Manifest | None:
    if not os.path.lexists(folder / FILE):
        return None
    try:
        earlier = Manifest.read(folder)
    except InputError as error:
        raise InputError(f"{error.message}, so the folder stays as it is", "empty it, or use another") from None
    if earlier.name != name:
        raise InputError(f"{folder} holds the export of {earlier.name!r}", "a folder for each model")
    return earlier


@contextmanager
def _reporting(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror or error}", _ELSEWHERE) from None
