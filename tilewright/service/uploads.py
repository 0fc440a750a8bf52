"""Uploaded files, stored by the hash of their content."""

from __future__ import annotations

import hashlib
import os
import shutil
import tempfile
import time
from collections.abc import AsyncIterable, Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from pathlib import Path, PurePosixPath
from typing import IO

from starlette.concurrency import run_in_threadpool

from tilewright.db.shared import lock_file
from tilewright.service.errors import RefusalError, StartupError
from tilewright.service.messages import Upload

_LOCK = "tilewright.lock"


@contextmanager
def open_uploads(folder: Path) -> Iterator[Uploads]:
    """The folder must be new or ours, since old files are removed from it."""
    with ExitStack() as stack:
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not (folder / _LOCK).exists() and set(os.listdir(folder)) - {"lost+found"}:
                raise StartupError(f"{folder} holds other files than uploads", "name a new folder with --data")
            if not lock_file(lock := stack.enter_context(open(folder / _LOCK, "ab"))):
                raise StartupError(f"another service is using {folder}", "stop it, or name another with --db or --data")
            uploads = Uploads(folder.resolve(), lock.fileno())
        except OSError as error:
            raise StartupError(f"cannot keep uploads in {folder}: {error.strerror}", "--data FOLDER") from None
        yield uploads


class Uploads:
    """Whoever holds a copy of the descriptor `lock` keeps other services out of the folder."""

    def __init__(self, folder: Path, lock: int) -> None:
        self.lock, self._stored, self._scratch = lock, folder / "sha256", folder / "scratch"
        shutil.rmtree(self._scratch, ignore_errors=True)  # What a killed service left.
        self._stored.mkdir(exist_ok=True)
        self._scratch.mkdir(exist_ok=True)

    def path(self, digest: str) -> Path:
        return self._stored / digest

    async def store(self, chunks: AsyncIterable[bytes]) -> Upload:
        """Whole or not at all."""
        hashed = hashlib.sha256()
        try:
            with self._scratch_folder() as folder, open(folder / "upload", "wb") as file:
                async for chunk in chunks:
                    hashed.update(chunk)
                    await run_in_threadpool(file.write, chunk)
                await run_in_threadpool(self._keep, file, hashed.hexdigest())
                return Upload(digest=hashed.hexdigest(), bytes=file.tell())
        except OSError as error:
            raise RefusalError(507, f"the service cannot store the upload: {error.strerror}") from None

    def find(self, digest: str) -> Upload | None:
        """One that is found counts as new, so it is still there for the job that follows."""
        try:
            os.utime(self.path(digest))
            return Upload(digest=digest, bytes=self.path(digest).stat().st_size)
        except FileNotFoundError:
            return None

    @contextmanager
    def laid_out(self, files: Mapping[PurePosixPath, str]) -> Iterator[Path]:
        """A folder of just these uploads. Symbolic links would let a model name any other upload as its data."""
        with self._scratch_folder() as folder:
            for place, digest in files.items():
                (folder / place).parent.mkdir(parents=True, exist_ok=True)
                try:
                    os.link(self.path(digest), folder / place)
                except OSError:
                    shutil.copyfile(self.path(digest), folder / place)
            yield folder

    def forget(self, age: timedelta, needed: Collection[str]) -> None:
        for path in self._stored.iterdir():
            if path.name not in needed and path.stat().st_mtime < time.time() - age.total_seconds():
                path.unlink()

    def _keep(self, file: IO[bytes], digest: str) -> None:
        file.flush()
        os.fsync(file.fileno())
        os.replace(file.name, self.path(digest))

    @contextmanager
    def _scratch_folder(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(dir=self._scratch, ignore_cleanup_errors=True) as folder:
            yield Path(folder)
