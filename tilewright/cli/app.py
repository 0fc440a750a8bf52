"""The table of commands, and what becomes of their errors."""

from __future__ import annotations

import importlib
import io
import sys
import warnings
from collections.abc import Sequence
from typing import Annotated

import typer

from tilewright.base.errors import TilewrightError
from tilewright.base.system import require_supported_system
from tilewright.cli.output import tell

BAD_INPUT = 2

# Each is a module here, with a function of its name or else a group of commands named `app`.
_COMMANDS = ("tune", "run", "generate", "bench", "explain", "export", "db", "serve", "worker", "submit")
_COMPLETE_ALONE = ("serve",)  # Without arguments, the others print their help.


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib import metadata  # noqa: PLC0415 - slow to import, and only this option needs it

        print(f"tilewright {metadata.version('tilewright')}")
        raise typer.Exit


def _root(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Compile ONNX models to tuned CPU code."""


def _program(arguments: Sequence[str]) -> typer.Typer:
    """Only the command that is called gets imported, so that a question to the log does not wait for the compiler."""
    app = typer.Typer(callback=_root, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    for name in [name for name in _COMMANDS if name in arguments[:1]] or _COMMANDS:
        module = importlib.import_module(f"tilewright.cli.{name}")
        if hasattr(module, "app"):
            app.add_typer(module.app, name=name)
        else:
            app.command(no_args_is_help=name not in _COMPLETE_ALONE)(getattr(module, name))
    return app


def main(arguments: Sequence[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # Names come in any script, and terminals do not.
    try:
        require_supported_system()
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: tell(f"warning: {message}")
            _program(arguments)(arguments, prog_name="tilewright")
    except TilewrightError as error:
        tell(f"error: {error}")
        sys.exit(BAD_INPUT)
    except MemoryError:
        tell("error: this process has run out of memory")
        sys.exit(BAD_INPUT)
