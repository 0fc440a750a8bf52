"""The options that commands share, so that each is spelled and explained once."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tilewright.base import options as choices
from tilewright.base.options import Records
from tilewright.base.text import read_named_shapes, read_shapes

MODEL_HELP = "An ONNX file, or hf://OWNER/REPOSITORY/FILE.onnx."

ModelPath = Annotated[Path, Argument(metavar="MODEL", help=MODEL_HELP, show_default=False)]
Db = Annotated[
    str | None,
    Option(
        metavar="PATH|URL",
        help="The tuning log, or to compile a service's URL. Left out, $TILEWRIGHT_DB, else a per-user file.",
    ),
]
Shape = Annotated[
    list[str] | None, Option(metavar="NAME=1x128", help="An input's shape, for its free dimensions. Repeatable.")
]
Inputs = Annotated[Path | None, Option(metavar="FILE.npz", help="Arrays by input name, as numpy.savez writes them.")]
Threads = Annotated[int | None, Option(metavar="N", help="Left out, as many as this process has physical cores.")]
Target = Annotated[
    str | None,
    Option(metavar="NAME", help="avx512, avx2, sse, neon, or a preset such as x86-64-v3. Left out, this CPU's widest."),
]
Precision = Annotated[
    choices.Precision, Option(help="bf16 rounds the operands of products: faster on some CPUs, and less exact.")
]
MaxError = Annotated[
    float | None,
    Option(metavar="X", help="The relative error that a tuned plan may have. 0 allows the plain algorithms alone."),
]
RecordsUse = Annotated[Records, Option(help="Whether to use the log's records, insist on them, or do without.")]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]


def parse_shapes(options: Iterable[str] | None) -> dict[str, list[tuple[int, ...]]]:
    """Each input's shapes. `x=1x16,64` is short for `x=1x16` and `x=1x64`."""
    return read_named_shapes(options or (), read_shapes, "--shape input_ids=1x128")
