"""Saves a bounded sample of the inputs that a model meets, for `tilewright tune --samples`."""

from __future__ import annotations

import itertools
import logging
import os
import random
import re
import shlex
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tilewright.base.errors import TilewrightError
from tilewright.base.files import replacing
from tilewright.compiler.frontend.load import OnnxModel
from tilewright.compiler.runtime.inputs import read_value
from tilewright.interop import archives

MOST_SAMPLES = 64
MOST_BYTES = 256 * 2**20  # For each model.
_OWNER_ONLY = 0o600  # Inputs are users' data.


class Capture:
    """A reservoir: in the end, each call is as likely as any other to be among the samples."""

    def __init__(self, root: str, model: OnnxModel, source: Any, threads: int | None) -> None:
        name = re.sub(r"[^\w.-]", "_", model.name)[:50]
        self.folder = Path(os.path.abspath(root), f"{name}-{(model.digest or model.structure)[:8]}")
        self._ports, self._threads = model.inputs, threads
        self._source = Path(os.path.abspath(source)) if isinstance(source, Path) else source
        self._calls, self._random = itertools.count(), random.Random()
        self._is_prepared = self._has_failed = False

    def offer(self, inputs: Mapping[str, Any]) -> None:
        """The inputs of a call that has succeeded. A sample that cannot be saved never fails the call."""
        call = next(self._calls)
        slot = call if call < MOST_SAMPLES else self._random.randint(0, call)
        if slot >= MOST_SAMPLES or self._has_failed:
            return
        try:
            self._prepare()
            self._save(self.folder / f"{slot:02}.npz", inputs)
        except (OSError, TilewrightError) as error:
            self._has_failed = True
            logging.getLogger("tilewright").warning("cannot capture inputs in %s: %s", self.folder, error)

    def _prepare(self) -> None:
        if self._is_prepared:
            return
        self._is_prepared = True
        self.folder.mkdir(0o700, parents=True, exist_ok=True)
        if not isinstance(self._source, Path):  # The command needs a file.
            path = self.folder.with_name(f"{self.folder.name}.onnx")
            is_proto = hasattr(self._source, "SerializeToString")
            with replacing(path, mode=_OWNER_ONLY) as draft:
                draft.write_bytes(self._source.SerializeToString() if is_proto else self._source)
            self._source = path
        command = ["tilewright", "tune", str(self._source), "--samples", str(self.folder)]
        command += ["--threads", str(self._threads)] if self._threads else []
        print(f"Tilewright is capturing inputs. To tune for them:\n  {shlex.join(command)}", file=sys.stderr)

    def _save(self, path: Path, inputs: Mapping[str, Any]) -> None:
        values = {}
        for port in self._ports:
            arrays, shapes = read_value(port, inputs.get(port.name))
            values[port.name] = None if shapes is None else arrays if port.holds_sequence else arrays[0]
        sample = archives.flatten(values)
        others = sum(file.stat().st_size for file in self.folder.glob("*.npz") if file != path)
        if others + sum(array.nbytes for array in sample.values()) <= MOST_BYTES:
            archives.write(path, sample, mode=_OWNER_ONLY)
