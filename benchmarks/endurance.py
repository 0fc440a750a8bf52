"""Resident memory over many runs of one model, and over many cycles of compiling a model and dropping it."""

import argparse
import gc
import os
from collections.abc import Callable
from pathlib import Path

from tables import print_machine, print_table

import tilewright
from tilewright.interop import archives

SHARES = (0.1, 0.25, 0.5, 0.75, 1)  # The first tenth lets allocators and caches settle.


def resident_bytes() -> int:
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def watch(label: str, step: Callable[[], object], count: int) -> list[str]:
    readings, done = [], 0
    for share in SHARES:
        while done < share * count:
            step()
            done += 1
        readings.append(resident_bytes() / 2**20)
    return [f"{count:,} {label}", *(f"{reading:.1f}" for reading in readings), f"{readings[-1] - readings[0]:+.1f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("model", type=Path, help="an ONNX file beside its .npz")
    parser.add_argument("--runs", type=int, default=10_000, help="of one compiled model")
    parser.add_argument("--cycles", type=int, default=200, help="of compiling, running once and dropping")
    given = parser.parse_args()
    inputs = archives.read(given.model.with_suffix(".npz"))

    def build() -> tilewright.Model:
        return tilewright.compile(given.model, inputs=inputs, records="ignore")

    model = build()
    rows = [watch("runs", lambda: model.run(inputs), given.runs)]
    rows.append(watch("compiles", lambda: build().run(inputs), given.cycles))
    print_machine()
    print_table([f"{given.model.stem}, MiB resident", *(f"After {share:.0%}" for share in SHARES), "Growth"], rows)


if __name__ == "__main__":
    main()
