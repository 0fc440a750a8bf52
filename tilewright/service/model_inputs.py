"""The inputs of an uploaded model. A process of its own reads them, so that no file can crash or stall the service."""

from __future__ import annotations

import functools
import json
import os
import subprocess
import sys
from pathlib import Path

from tilewright.base import processes
from tilewright.base.errors import ModelError, TilewrightError
from tilewright.compiler.frontend.parse import outline
from tilewright.compiler.frontend.storage import open_storage

_LONGEST_SECONDS = 60
_REMEMBERED = 256

Inputs = list[dict[str, object]]


def inputs_of(path: Path) -> Inputs:
    answer = json.loads(_ask(path))
    if "error" in answer:
        raise ModelError(answer["error"].replace(f"'{path}'", "the file"), answer["remedy"])
    return list(answer["inputs"])


@functools.lru_cache(_REMEMBERED)  # An upload never changes.
def _ask(path: Path) -> bytes:
    with processes.launch(main) as process:
        try:
            answer, _ = process.communicate(os.fsencode(path), _LONGEST_SECONDS)
        except subprocess.TimeoutExpired:
            process.kill()
            raise ModelError("reading the model takes too long") from None
    if process.returncode:
        raise ModelError(f"the process that reads the model failed: {processes.show_ending(process.returncode)}")
    return answer


def main() -> None:
    processes.become_expendable(1000)
    try:
        print(json.dumps({"inputs": _read(Path(os.fsdecode(sys.stdin.buffer.read())))}))
    except TilewrightError as error:
        print(json.dumps({"error": error.message, "remedy": error.remedy}))


def _read(path: Path) -> Inputs:
    """Those that a caller must feed. The model's external data need not be here."""
    graph = outline(open_storage(path), path).graph
    constants = {tensor.name for tensor in graph.initializer}
    inputs: Inputs = []
    for value in graph.input:
        if value.name not in constants:
            tensor = value.type.tensor_type
            sizes = [d.dim_value if d.dim_value > 0 else _text(d.dim_param) or None for d in tensor.shape.dim]
            inputs.append({"name": _text(value.name), "shape": sizes if tensor.HasField("shape") else None})
    return inputs


def _text(name: str | bytes) -> str:
    """Protobuf hands over a name that is no UTF-8 as bytes."""
    return name if isinstance(name, str) else name.decode(errors="backslashreplace")
