"""`tilewright.export`."""

from __future__ import annotations

import dataclasses
import functools
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tilewright.base.errors import InputError
from tilewright.base.options import Precision, Records
from tilewright.base.text import show_count
from tilewright.compiler.arguments import check_by_input_name, thread_count
from tilewright.compiler.build.ahead import AheadOfTime
from tilewright.compiler.export import source_files
from tilewright.compiler.export.describe import example_shapes, manifest_of
from tilewright.compiler.export.folder import check_folder, staged
from tilewright.compiler.export.linker import find_linker, library_name, link
from tilewright.compiler.export.object_file import object_file
from tilewright.compiler.export.weights import WeightsFile
from tilewright.compiler.frontend.load import load
from tilewright.compiler.numerics import Numerics
from tilewright.compiler.runtime.exported.manifest import FILE, Manifest
from tilewright.compiler.target import ARCHITECTURES
from tilewright.db.location import Where
from tilewright.inspect.explanation import census, entries_of
from tilewright.interop import sources
from tilewright.records.deployment import TargetSource, deployment

_LONGEST_NAME = 64
_NAME = re.compile(rf"[A-Za-z][A-Za-z0-9_]{{0,{_LONGEST_NAME - 1}}}")
# The first is the example's. With the others, an entry point would take the place of a function of the C library.
_TAKEN_NAMES = ("example", "sem", "shm", "mq", "iconv", "svc", "fts", "pthread_mutex", "pthread_cond")


@dataclass(frozen=True)
class Export:
    """What `export` has written. `summary` says what it was compiled for, and with whose schedules."""

    folder: Path
    name: str
    files: tuple[Path, ...]
    summary: str


def export(
    model: sources.Source,
    folder: str | os.PathLike[str],
    *,
    name: str | None = None,
    db: Where = None,
    shapes: Mapping[str, Any] | None = None,
    inputs: Any = None,
    threads: int | None = None,
    target: TargetSource = None,
    precision: Precision = "f32",
    max_error: float | None = None,
    records: Records = "prefer",
    shared: bool = False,
    freestanding: bool = False,
) -> Export:
    """Write a model as an object file, a C header, its packed weights and an example program.

    Args:
        name: Of the files, and the prefix of every C name. Left out, it is made from the model's.
        shapes: A size may be a number, a `range`, or None for any. Sizes that nothing fixes are served at any value.
        target: As for `compile`, or a preset for another CPU: its name, or the path of its file.
        shared: Also link a shared library, or a WebAssembly module, with the system's linker.
        freestanding: Code that needs no C library: it has one thread, and the caller brings all memory.

    The other arguments are those of `compile`.
    """
    if not isinstance(folder, str | os.PathLike) or not os.fspath(folder) or "\0" in os.fsdecode(folder):
        raise InputError(f"an export needs the path of a folder, not {folder!r}")
    numerics = Numerics(precision, max_error)
    check_by_input_name(shapes=shapes)
    source, inputs = sources.resolve(model, inputs, shapes)
    check_by_input_name(inputs=inputs)
    loaded, path = load(source), Path(folder)
    name = _name_from(loaded.name) if name is None else _checked(name)
    deploy = functools.partial(deployment, loaded, target=target, numerics=numerics, db=db)
    # Records are kept by thread count, which depends on the architecture.
    architecture = deploy(threads=1, records="ignore").target.architecture
    freestanding = bool(freestanding) or not ARCHITECTURES[architecture].has_system
    count = _threads(threads, freestanding)
    deployed = deploy(threads=count, records=records)
    linker = find_linker(architecture) if shared else None
    files = [f"{name}.o", f"{name}.h", f"{name}.weights", _example_name(architecture)]
    files += [library_name(name, architecture)] if linker else []
    check_folder(path, name, files)
    compiled = AheadOfTime(
        loaded,
        target=deployed.target,
        threads=count,
        numerics=numerics,
        shapes=shapes or {},
        inputs=inputs or {},
        advisor=deployed.advisor,
    )
    manifest = manifest_of(compiled, name, freestanding, deployed.provenance)
    with staged(path, name) as draft:
        _write(compiled, manifest, linker, draft)
    return Export(path, name, tuple(path / file for file in (*files, FILE)), _summary(compiled, manifest))


def _write(model: AheadOfTime, manifest: Manifest, linker: Sequence[str] | None, folder: Path) -> None:
    name, example = manifest.name, _example_name(manifest.architecture)
    weights = WeightsFile(model.executables)
    image, weights_header = object_file(model, manifest, weights)
    write_example = source_files.example_in_c if example.endswith(".c") else source_files.example_in_javascript
    contents = {
        f"{name}.o": image,
        f"{name}.h": source_files.header(manifest, weights.size).encode(),
        example: write_example(manifest, example_shapes(model.variants)).encode(),
    }
    for file, content in contents.items():
        (folder / file).write_bytes(content)
    weights.write(folder / f"{name}.weights", weights_header)
    if linker:
        link(linker, manifest, folder)
    files = {path.name: manifest.checksum(path) for path in sorted(folder.iterdir())}
    dataclasses.replace(manifest, files=files).write(folder)


def _example_name(architecture: str) -> str:
    return "example.c" if ARCHITECTURES[architecture].has_system else "example.mjs"


def _threads(threads: int | None, freestanding: bool) -> int:
    if freestanding and threads is not None and thread_count(threads) != 1:
        raise InputError(f"freestanding code has one thread, not {threads}", "leave out `threads`")
    return 1 if freestanding else thread_count(threads)


def _name_from(text: str) -> str:
    name = "_".join(re.findall(r"[A-Za-z0-9]+", text.removesuffix(".onnx")))
    return (name if name[:1].isalpha() and name not in _TAKEN_NAMES else f"model_{name}")[:_LONGEST_NAME].rstrip("_")


def _checked(name: object) -> str:
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        remedy = f"a letter, and then letters, digits and underscores, {_LONGEST_NAME} at most"
        raise InputError(f"{name!r} cannot be the prefix of names in C", remedy)
    if name in _TAKEN_NAMES:
        raise InputError(f"the name {name!r} is taken, by the example or the C library", f"'{name}_model'")
    return name


def _summary(model: AheadOfTime, manifest: Manifest) -> str:
    form = "freestanding" if manifest.freestanding else f"with {show_count(manifest.threads, 'thread')}"
    contents = f"{show_count(len(model.variants), 'variant')}, {census(entries_of(model))}"
    lines = [f"{manifest.name} for {model.target}, {form}: {contents}.", manifest.provenance]
    if model.floors:
        floors = " and ".join(f"{name!r} from {floor} up" for name, floor in model.floors.items())
        lines.append(f"It serves {floors}. Smaller sizes need many more variants: to have them, give ranges.")
    if model.follows_samples:
        lines.append(
            "Its shapes depend on data in too many places for all. It serves data that takes the samples' branches "
            f"and leaves the same tensors empty: see {FILE}."
        )
    return "\n".join(lines)
