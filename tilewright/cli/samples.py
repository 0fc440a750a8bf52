"""From `--inputs` and `--shape` to the arrays that a model runs on."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from tilewright.base.errors import InputError
from tilewright.cli.options import parse_shapes
from tilewright.compiler.frontend.load import load
from tilewright.interop import archives
from tilewright.interop.sources import locate
from tilewright.tuner.sizes import sample_inputs, sizes_to_tune


def read_inputs(model: Path, file: Path | None) -> dict[str, Any]:
    return {} if file is None else archives.read_inputs(load(locate(model)).inputs, file)


def complete_inputs(model: Path, file: Path | None, shapes: list[str] | None, command: str) -> dict[str, Any]:
    """An array for every input: the file's where it has one, and else a made-up one."""
    loaded = load(locate(model))
    given = {} if file is None else archives.read_inputs(loaded.inputs, file)
    size, *others = sizes_to_tune(loaded, parse_shapes(shapes), given, purpose=command)
    if others:
        raise InputError(f"{command} takes one shape for each input. Only tune takes several.")
    return sample_inputs(loaded, size, given, integer=1)
