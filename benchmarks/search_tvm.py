"""Tune three kernels for one thread with Tilewright and with TVM's MetaSchedule, for the same wall time each.

Both sides compile on all cores, may pack weights ahead of time, and report their own timings. TVM's clock starts after
its imports. It needs an environment of its own, where a newer apache-tvm-ffi than this one crashes:

    pip install apache-tvm==0.27.0.post1 apache-tvm-ffi==0.1.14.post0 xgboost psutil cloudpickle tornado
"""

import argparse
import json
import os
import signal
import subprocess
import tempfile
import time
from itertools import accumulate
from pathlib import Path

from matplotlib.figure import Figure
from search_kernels import Layer, on_image
from tables import print_machine, print_table

from tilewright.compiler.runtime.host import resolve_target
from tilewright.compiler.runtime.limits import default_threads
from tilewright.tuner.events import Event, TrialFinished
from tilewright.tuner.job import tune

Curve = list[tuple[float, float]]  # For each trial that ran: the time since the start, and the best seconds so far.


def product(rows: int, depth: int, columns: int) -> Layer:
    return Layer("product", "y = MatMul(x, w)", {"x": [rows, depth]}, {"w": [depth, columns]})


def convolution(side: int, channels: int, filters: int, stride: int) -> Layer:
    nodes = f"o = Conv<strides={[stride] * 2}>(i, w)"
    return Layer("convolution", *on_image(nodes, side, channels, {"w": [filters, channels, 3, 3]}))


def depthwise(side: int, channels: int) -> Layer:
    return Layer(
        "depthwise", *on_image(f"o = Conv<group={channels}>(i, w)", side, channels, {"w": [channels, 1, 3, 3]})
    )


KERNELS = {
    "product 128x384x576": (product, (128, 384, 576)),
    "convolution 3x3 s2 64->128 28x28": (convolution, (57, 64, 128, 2)),
    "depthwise 3x3 192ch 28x28": (depthwise, (30, 192)),
}


def ours(layer: Layer, seconds: float, folder: str) -> Curve:
    trials: list[TrialFinished] = []

    def note(event: Event) -> None:
        if isinstance(event, TrialFinished) and event.seconds:
            trials.append(event)

    model, log = layer.model().SerializeToString(), Path(folder, "log.db")
    tune(model, db=log, budget=seconds, target=resolve_target(), threads=1, early_stop=False, progress=note)
    return best_so_far([(trial.elapsed, trial.seconds) for trial in trials])


def theirs(python: Path, kind: str, sizes: tuple[int, ...], seconds: float, folder: str) -> Curve:
    peer = Path(__file__).with_name("search_tvm_peer.py")
    command = [python, peer, json.dumps([kind, sizes, default_threads(), folder])]
    settings, output = os.environ | {"TVM_NUM_THREADS": "1"}, Path(folder, "output")
    with output.open("w") as file:
        process = subprocess.Popen(command, stdout=file, stderr=file, env=settings, start_new_session=True)
    try:
        while process.poll() is None and "start " not in output.read_text():
            time.sleep(0.05)
        process.wait(seconds)
        raise SystemExit(f"MetaSchedule ended early:\n{output.read_text()[-2000:]}")
    except subprocess.TimeoutExpired:
        lines = output.read_text().splitlines()
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
    trials = [json.loads(line.removeprefix("trial ")) for line in lines if line.startswith("trial [")]
    return best_so_far([(elapsed, taken) for elapsed, taken in trials if taken])


def best_so_far(timed: Curve) -> Curve:
    """The same rule for both sides, since the machine's speed drifts: the least time that any trial reported."""
    return list(accumulate(timed, lambda best, trial: (trial[0], min(best[1], trial[1]))))


def plot(curves: dict[str, dict[str, Curve]], path: Path) -> None:
    figure = Figure(figsize=(3.4 * len(curves), 5.2), layout="constrained")
    columns = figure.subplots(2, len(curves), sharey="col", squeeze=False).T
    for (kernel, sides), (by_trials, by_seconds) in zip(curves.items(), columns, strict=True):
        for name, curve in sides.items():
            microseconds = [1e6 * best for _, best in curve]
            by_trials.step(range(1, len(curve) + 1), microseconds, where="post", label=name)
            by_seconds.step([elapsed for elapsed, _ in curve], microseconds, where="post")
        by_trials.set(title=kernel, xlabel="Trials", xscale="log", yscale="log", ylabel="Best so far (µs)")
        by_seconds.set(xlabel="Seconds", ylabel="Best so far (µs)")
    columns[0][0].legend()
    figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", type=Path, help="the interpreter of TVM's environment")
    parser.add_argument("--seconds", type=float, default=30)
    parser.add_argument("--kernels", nargs="+", choices=KERNELS, default=KERNELS)
    parser.add_argument("--plot", type=Path, default=Path(".build/search_tvm.svg"))
    options = parser.parse_args()
    print_machine()
    curves = {}
    for kernel in options.kernels:
        make, sizes = KERNELS[kernel]
        with tempfile.TemporaryDirectory() as folder:
            curves[kernel] = {
                "Tilewright": ours(make(*sizes), options.seconds, folder),
                "MetaSchedule": theirs(options.python, make.__name__, sizes, options.seconds, folder),
            }
        plot(curves, options.plot)
    print_table(
        ("Kernel", "Tuner", "Trials", "First (µs)", "Best (µs)"),
        (
            (kernel, name, len(curve), *(f"{1e6 * curve[at][1]:.0f}" if curve else "none" for at in (0, -1)))
            for kernel, sides in curves.items()
            for name, curve in sides.items()
        ),
    )


if __name__ == "__main__":
    main()
