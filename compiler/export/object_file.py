"""One object for a whole model: its kernels, its scripts, the driver, and the entry points that the header declares."""

from __future__ import annotations

import hashlib
import time
from collections.abc import Mapping, Sequence
from itertools import zip_longest

import numpy as np

from tilewright.compiler.backend import jit
from tilewright.compiler.build.ahead import AheadOfTime
from tilewright.compiler.build.driver import CLOCK_MONOTONIC_COARSE, machine_ir
from tilewright.compiler.build.executable import Executable
from tilewright.compiler.build.outcomes import shared_legs
from tilewright.compiler.export.cpu_check import baseline, cpu_check_ir
from tilewright.compiler.export.scripts import Notes, Scripts, scripts_of
from tilewright.compiler.export.template import fill
from tilewright.compiler.export.weights import WeightsFile
from tilewright.compiler.runtime.draws import DRAWS
from tilewright.compiler.runtime.exported.abi import MESSAGES, Status, entry_points
from tilewright.compiler.runtime.exported.manifest import Manifest
from tilewright.compiler.runtime.memory import ALIGNMENT, HUGE_PAGE, IDLE_SECONDS
from tilewright.compiler.runtime.script import PAUSED, Listing
from tilewright.compiler.runtime.variant import Variant

_IDLE_ARENAS = 64  # More callers than these at once allocate for each run.
_MADV_HUGEPAGE = 14
_NO_STATUS = "that is no status of this model"


def object_file(model: AheadOfTime, manifest: Manifest, weights: WeightsFile) -> tuple[bytes, bytes]:
    """The object, and the header of its weights file, which holds a digest of all that went into the object."""
    target, executables = model.target, model.executables
    kernels = {name: source for each in executables for name, source in each.kernel_modules().items()}
    tables = _Tables(weights.offsets)
    scripts = [own for outcomes in model.outcomes.values() for own in tables.add_outcomes(outcomes, manifest)]
    parts = [
        machine_ir() if manifest.freestanding else machine_ir(target.architecture, "pool"),
        cpu_check_ir(target, manifest.freestanding),
        _entry_points(model, manifest, weights, scripts, statuses=len(tables.messages)),
        tables.finish(),
        *(f"declare i32 @{name}(ptr, ptr, i64, i64, ptr)" for name in kernels),
    ]
    header = weights.header(hashlib.sha256(ascii((parts, target.key, weights.offsets)).encode()).digest())
    parts.append(f"@weights_header = private constant {_bytes(header)}")
    modules = ["\n".join(parts), *(source() for source in kernels.values())]
    return jit.compile_together(modules, target, entry_points(manifest.name, manifest.freestanding).values()), header


def _entry_points(
    model: AheadOfTime, manifest: Manifest, weights: WeightsFile, scripts: Sequence[Scripts], statuses: int
) -> str:
    notes, (plain_sum, running_sum) = Notes(len(manifest.inputs) + len(manifest.outputs)), weights.checksum()
    values = {status.name: status.value for status in Status} | {
        "name": manifest.name,
        "baseline": baseline(model.target),
        "draws": int(any(name in DRAWS for executable in model.executables for name in executable.symbols)),
        "draws_note": notes.draws,
        "inputs": len(manifest.inputs),
        "tensors": notes.tensors,
        "variants": len(model.outcomes),
        "arena_note": notes.arena,
        "held_note": notes.held,
        "stop_note": notes.stop,
        "PAUSED": PAUSED,
        "coarse_clock": CLOCK_MONOTONIC_COARSE,
        "statuses": statuses,
        "frame_bytes": max(s.frame_bytes for own in scripts for s in (own.admit, own.plan, own.bind, own.echo)),
        "note_words": max(own.note_words for own in scripts),
        "spans_note": notes.spans,
        "weights_note": notes.weights,
        "header_bytes": weights.header_bytes,
        "weights_bytes": weights.size,
        "plain_sum": plain_sum,
        "running_sum": running_sum,
        "alignment": ALIGNMENT,
        "alignment_mask": ALIGNMENT - 1,
        "huge_page": HUGE_PAGE,
        "madv_hugepage": _MADV_HUGEPAGE,
        "idle_nanoseconds": int(IDLE_SECONDS * 1e9),
        "clock": time.CLOCK_MONOTONIC,
        "idle_arenas": _IDLE_ARENAS,
    }
    return fill("common.ll", **values) + fill("freestanding.ll" if manifest.freestanding else "hosted.ll", **values)


class _Tables:
    """The constants `@steps`, `@variants` and `@messages`, and all that they point to."""

    def __init__(self, offsets: Mapping[str, int]) -> None:
        self._offsets = offsets
        self._constants: dict[str, str] = {}
        self._steps: list[str] = []
        self._firsts: list[int] = []
        self._before_faults: dict[tuple[str, ...], int] = {}
        known: dict[int, str] = {status: text for status, text in MESSAGES.items() if status < Status.BAD_VALUE}
        self.messages = [known.get(status, _NO_STATUS) for status in range(Status.BAD_VALUE)]

    def add_outcomes(self, variants: Sequence[Variant], manifest: Manifest) -> list[Scripts]:
        """A step that does not serve what was read leads to the next variant, after the regions that they share."""
        self._firsts.append(len(self._steps))
        added = []
        for variant, other in zip_longest(variants, variants[1:]):
            others_first = len(self._steps) + len(variant.legs)
            for number, leg in enumerate(variant.legs):
                then = None if leg is variant.legs[-1] else len(self._steps) + 1
                otherwise = None if other is None else others_first + min(number, shared_legs(variant, other))
                added.append(scripts_of(variant, manifest, number))
                self._add_step(added[-1], leg.region.executable, then, otherwise)
        return added

    def _add_step(self, scripts: Scripts, executable: Executable, *successors: int | None) -> None:
        listings = (scripts.admit, scripts.plan, scripts.bind, scripts.run, scripts.echo)
        faults = _array("i32", [self._status_before(launch.faults) for launch in executable.launches])
        fields = [*map(self._pointer, (*map(self._script, listings), faults)), *map(_step, successors)]
        self._steps.append(f"{{ {', '.join(f'ptr {field}' for field in fields)} }}")

    def finish(self) -> str:
        texts = [text.replace("\0", r"\0").encode(errors="backslashreplace") for text in (*self.messages, _NO_STATUS)]
        messages = [self._pointer(_bytes(text + b"\0")) for text in texts]
        return "\n".join(
            [
                f"@steps = private constant {_array('%step', self._steps)}",
                f"@variants = private constant {_array('ptr', [*map(_step, self._firsts)])}",
                f"@messages = private constant {_array('ptr', messages)}",
                *(f"{name} = private constant {constant}, align 8" for constant, name in self._constants.items()),
            ]
        )

    def _status_before(self, faults: tuple[str, ...]) -> int:
        """A kernel counts its faults from 1."""
        if faults not in self._before_faults:
            self._before_faults[faults] = len(self.messages) - 1
            self.messages += faults
        return self._before_faults[faults]

    def _script(self, listing: Listing) -> str:
        """A weight is its offset, and the linker fills in a kernel. Alignment pads a narrow pointer to a word."""
        words, fields, start = np.frombuffer(listing.words, np.int64).copy(), list[tuple[str, str]](), 0
        for place, name in zip(listing.places, listing.imports, strict=True):
            if name in self._offsets:
                words[place] = self._offsets[name]
            else:
                fields += [_words(words[start:place].tolist()), ("ptr", f"@{name}")]
                start = place + 1
        fields.append(_words(words[start:].tolist()))
        return f"{{ {', '.join(kind for kind, _ in fields)} }} {{ {', '.join(map(' '.join, fields))} }}"

    def _pointer(self, constant: str) -> str:
        return self._constants.setdefault(constant, f"@constant{len(self._constants)}")


def _step(number: int | None) -> str:
    return "null" if number is None else f"getelementptr (%step, ptr @steps, i64 {number})"


def _words(values: Sequence[int]) -> tuple[str, str]:
    return f"[{len(values)} x i64]", f"[{', '.join(f'i64 {value}' for value in values)}]"


def _array(kind: str, items: Sequence[object]) -> str:
    return f"[{len(items)} x {kind}] [{', '.join(f'{kind} {item}' for item in items)}]"


def _bytes(content: bytes) -> str:
    return _array("i8", list(content))
