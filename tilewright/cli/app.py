"""The table of commands, and what becomes of their errors."""

from __future__ import annotations

import io
import sys
from collections.abc import Sequence
from importlib import metadata
from typing import Annotated

import typer

from tilewright.cli import bench, db, explain, run, tune
from tilewright.cli.output import tell
from tilewright.errors import TilewrightError

BAD_INPUT = 2

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for command in (tune.tune, run.run, bench.bench, explain.explain):
    app.command(no_args_is_help=True)(command)
app.add_typer(db.app, name="db")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"tilewright {metadata.version('tilewright')}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Compile ONNX models to tuned CPU code."""


def main(arguments: Sequence[str] | None = None) -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # Names come in any script, and terminals do not.
    try:
        app(arguments, prog_name="tilewright")
    except TilewrightError as error:
        tell(f"error: {error}")
        sys.exit(BAD_INPUT)
