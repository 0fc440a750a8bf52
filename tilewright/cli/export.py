"""`tilewright export`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

from typer import Option

from tilewright.base.errors import InputError
from tilewright.base.text import Extent, read_extents, read_named_shapes
from tilewright.cli.options import Db, Inputs, Json, MaxError, ModelPath, Precision, RecordsUse, Threads
from tilewright.cli.output import print_json, print_table, tell
from tilewright.cli.samples import read_inputs
from tilewright.interop import exporting as api


def export(
    model: ModelPath,
    output: Annotated[Path, Option("--output", "-o", metavar="DIR", help="The folder to write.", show_default=False)],
    name: Annotated[
        str | None, Option(metavar="PREFIX", help="Of the files and the C names. Left out, the model's.")
    ] = None,
    shared: Annotated[bool, Option("--shared", help="Also link a shared library, or a WebAssembly module.")] = False,
    freestanding: Annotated[
        bool, Option("--freestanding", help="No C library: one thread, and memory from the caller.")
    ] = False,
    shape: Annotated[
        list[str] | None,
        Option(
            metavar="NAME=1x1..512",
            help="An input's shape: numbers, LOW..HIGH or `any`. Left out, free sizes stay free. Repeatable.",
        ),
    ] = None,
    inputs: Inputs = None,
    db: Db = None,
    records: RecordsUse = "prefer",
    threads: Threads = None,
    target: Annotated[
        str | None,
        Option(metavar="NAME|FILE", help="A preset such as x86-64-v3 or wasm32-simd128. Left out, this CPU."),
    ] = None,
    precision: Precision = "f32",
    max_error: MaxError = None,
    json: Json = False,
) -> None:
    """Write a model as an object file, a C header and weights, to run without Python."""
    done = api.export(
        model,
        output,
        name=name,
        db=db,
        shapes=_parse_shapes(shape or []),
        inputs=read_inputs(model, inputs),
        threads=threads,
        target=target,
        precision=precision,
        max_error=max_error,
        records=records,
        shared=shared,
        freestanding=freestanding,
    )
    tell(done.summary)
    sizes = {str(file): file.stat().st_size for file in done.files}
    if json:
        print_json({"folder": str(done.folder), "name": done.name, "files": sizes, "summary": done.summary})
    else:
        print_table(["file", ">bytes"], [(file, f"{size:,}") for file, size in sizes.items()])


def _parse_shapes(options: list[str]) -> dict[str, tuple[Extent, ...]]:
    shapes = read_named_shapes(options, read_extents, "--shape ids=1x128, 1x1..512 or 1xany")
    for name, own in shapes.items():
        if len(own) > 1:
            raise InputError(f"export takes one shape for the input {name!r}.", f"a range, as in {name}=1x16..128")
    return {name: own[0] for name, own in shapes.items()}
