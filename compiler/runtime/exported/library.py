"""An export's object, linked into this process and called as C calls it."""

from __future__ import annotations

import ctypes
import functools
import os
import threading
import weakref
from collections.abc import Iterator
from pathlib import Path

from tilewright.base.errors import InputError, ModelError
from tilewright.compiler.runtime import host
from tilewright.compiler.runtime.exported.abi import Status, entry_points
from tilewright.compiler.runtime.exported.manifest import EXPORT_AGAIN, Manifest, new_hash
from tilewright.compiler.runtime.library import Library, function_address
from tilewright.compiler.runtime.linker import link
from tilewright.compiler.runtime.memory import Arena, address_of, allocate, leave_arena, take_arena
from tilewright.compiler.runtime.script import pool_imports
from tilewright.compiler.runtime.stopping import stop_if_asked

_POINTER, _WORD = ctypes.c_void_p, ctypes.c_int64
_STOP = ctypes.CFUNCTYPE(ctypes.c_int)
_PROTOTYPES = {
    "plan": ctypes.CFUNCTYPE(ctypes.c_int, *[_POINTER] * 4),
    "message": ctypes.CFUNCTYPE(ctypes.c_char_p, ctypes.c_int),
    "open": ctypes.CFUNCTYPE(ctypes.c_int, _POINTER, ctypes.c_char_p),
    "run": ctypes.CFUNCTYPE(ctypes.c_int, *[_POINTER] * 3),
    "run_until": ctypes.CFUNCTYPE(ctypes.c_int, *[_POINTER] * 3, _STOP),
    "close": ctypes.CFUNCTYPE(None, _POINTER),
    "init": ctypes.CFUNCTYPE(ctypes.c_int, _POINTER, _POINTER, _WORD),
    "run_in": ctypes.CFUNCTYPE(ctypes.c_int, *[_POINTER] * 4, _WORD),
}


class _Watch(threading.local):
    """What a long run calls on its thread to ask whether to stop. Python handles its signals then."""

    def __init__(self) -> None:
        self.raised: list[BaseException] = []
        answers = _answers(self.raised)
        next(answers)
        self.callback = _STOP(answers.__next__)


def _answers(raised: list[BaseException]) -> Iterator[bool]:
    """A generator resumes inside its `try`. A function would get a Ctrl-C before that, and ctypes would drop it."""
    while True:
        try:
            while True:
                yield bool(raised)
                stop_if_asked()
        except GeneratorExit:
            return
        except BaseException as error:
            raised.append(error)


_WATCH = _Watch()


class ExportedLibrary:
    """An open model. Its methods take the addresses of arrays of tensors, and return a status."""

    def __init__(self, folder: Path, manifest: Manifest) -> None:
        if manifest.architecture != host.architecture():
            message = f"{folder} was exported for {manifest.architecture}, and this CPU is {host.architecture()}"
            raise InputError(message, "export the model for this CPU")
        self._is_freestanding = manifest.freestanding
        self._arenas: list[Arena] = []
        symbols = entry_points(manifest.name, manifest.freestanding)
        if not manifest.can_stop:
            symbols.pop("run_until", None)
        linked = _link(_object(folder, manifest))
        self._call = {function: _PROTOTYPES[function](linked[symbol]) for function, symbol in symbols.items()}
        weights = folder / f"{manifest.name}.weights"
        status = self._init(weights) if manifest.freestanding else self._open(weights)
        if status == Status.WRONG_CPU:
            raise InputError(f"{folder}: {self.message(status)}", "export the model with a narrower --target")
        if status != Status.OK:
            raise ModelError(f"{weights}: {self.message(status)}", EXPORT_AGAIN)

    def plan(self, inputs: int, outputs: int) -> tuple[int, int]:
        """Also gives the bytes of arena that a run takes."""
        arena_bytes = _WORD()
        return self._call["plan"](self._model, inputs, outputs, ctypes.byref(arena_bytes)), arena_bytes.value

    def run(self, inputs: int, outputs: int, arena_bytes: int) -> int:
        if self._is_freestanding:
            return self._run_in_arena(inputs, outputs, arena_bytes)
        if "run_until" not in self._call:
            return int(self._call["run"](self._model, inputs, outputs))
        status: int = self._call["run_until"](self._model, inputs, outputs, _WATCH.callback)
        if _WATCH.raised:
            raise _WATCH.raised.pop()
        return status

    def _run_in_arena(self, inputs: int, outputs: int, arena_bytes: int) -> int:
        arena = take_arena(self._arenas)
        while True:
            if arena.size < arena_bytes:
                arena.grow(arena_bytes)
            status: int = self._call["run_in"](self._model, inputs, outputs, arena.address, arena.size)
            arena_bytes = _WORD.from_address(arena.address).value
            if status != Status.NO_MEMORY or arena_bytes <= arena.size:
                leave_arena(self._arenas, arena)
                return status

    def message(self, status: int) -> str:
        return bytes(self._call["message"](status)).decode(errors="replace")

    def _open(self, weights: Path) -> int:
        self._model = _POINTER()
        status: int = self._call["open"](ctypes.byref(self._model), os.fsencode(weights))
        # Not when the interpreter exits: other threads may still be running the model then.
        weakref.finalize(self, self._call["close"], self._model).atexit = False
        return status

    def _init(self, weights: Path) -> int:
        try:
            with weights.open("rb") as file:
                self._weights = allocate(os.fstat(file.fileno()).st_size, "the weights")
                size = file.readinto(self._weights.data)
        except OSError:
            return Status.UNREADABLE_WEIGHTS
        self._state = (_WORD * 2)()
        self._model = _POINTER(ctypes.addressof(self._state))
        return int(self._call["init"](self._model, address_of(self._weights), size))


def _object(folder: Path, manifest: Manifest) -> bytes:
    path = folder / f"{manifest.name}.o"
    try:
        image = path.read_bytes()
    except OSError as error:
        raise ModelError(f"cannot read {path}: {error.strerror}", EXPORT_AGAIN) from None
    if new_hash(manifest.version, image).hexdigest() != manifest.files[path.name]:
        raise ModelError(f"{path} is damaged, or belongs to another build of the model", EXPORT_AGAIN)
    return image


def _at_fork(_before: int, _in_parent: int, in_child: int) -> int:
    """Stands in for pthread_atfork, which the GNU C library gives only to a static linker."""
    os.register_at_fork(after_in_child=ctypes.CFUNCTYPE(None)(in_child))
    return 0


_AT_FORK = ctypes.CFUNCTYPE(ctypes.c_int, *[_POINTER] * 3)(_at_fork)


@functools.cache
def _link(image: bytes) -> Library:
    """Each object once, and for good: its pool's workers live in it."""
    return Library(link([image]), pool_imports() | {"pthread_atfork": function_address(_AT_FORK)})
