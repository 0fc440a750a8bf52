"""Exports a model for a preset, links it into a program, and runs that natively or on an emulator."""

import json
import struct
import subprocess
from pathlib import Path

import numpy as np
from emulators import SECONDS, call, qemu, require

import tilewright
from tilewright.compiler.presets import typical_target
from tilewright.compiler.runtime import host

HERE = Path(__file__).parent


class RefusalError(Exception):
    """The export returned an error code. This holds its message."""


def c_compiler(target):
    compiler = f"{target.architecture}-linux-gnu-gcc"
    require(compiler)
    return compiler


class Program:
    def __init__(self, model, folder, preset, freestanding=False, **options):
        self.folder, self.target = folder, typical_target(preset)
        self.is_wasm = self.target.architecture == "wasm32"
        if self.is_wasm:
            require("wasm-ld", "node")
        options |= {"freestanding": freestanding, "shared": self.is_wasm}
        tilewright.export(model, folder, name="net", target=preset, **options)
        self.rank = json.loads((folder / "export.json").read_text())["max_rank"]
        if not self.is_wasm:
            form = "-DFREESTANDING" if freestanding else "-pthread"
            call([c_compiler(self.target), "-static", form, "-I.", HERE / "runner.c", "net.o", "-o", "run"], folder)

    def run(self, arrays, dtypes, cpu=None):
        """With `cpu`, on QEMU's model of that name."""
        heads = [struct.pack(f"<{1 + self.rank}q", x.nbytes, *x.shape, *[0] * (self.rank - x.ndim)) for x in arrays]
        (self.folder / "inputs").write_bytes(b"".join(h + x.tobytes() for h, x in zip(heads, arrays, strict=True)))
        done = subprocess.run(self._command(cpu), cwd=self.folder, capture_output=True, text=True, timeout=SECONDS)
        if done.returncode == 1:
            raise RefusalError(done.stderr)
        assert done.returncode == 0, done.stderr
        with (self.folder / "outputs").open("rb") as file:
            return [self._read(file, dtype) for dtype in dtypes]

    def _command(self, cpu):
        if self.is_wasm:
            return ["node", HERE / "runner.mjs"]
        is_native = cpu is None and any(self.target.features <= own.features for own in host.runnable_targets())
        return ["./run"] if is_native else [*qemu(self.target, cpu), "run"]

    def _read(self, file, dtype):
        size, *shape = np.frombuffer(file.read(8 + 8 * self.rank), np.int64)
        return np.frombuffer(file.read(size), dtype).reshape([extent for extent in shape if extent >= 0])
