"""Measure schedules: large tables of held-out kernels to replay, then small ones of many kernels to train the prior.

No cost model has a say in what is measured. A table is part uniform draws from the kernel's space, and part neighbours
of the fastest schedules so far. Run it on a quiet machine, and then run search_train.py.
"""

import argparse
import itertools
import math
import multiprocessing
import os
import random
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor
from pathlib import Path

import numpy as np
from search_kernels import FAMILIES, Layer, draw
from search_tables import FOLDER, HELD_OUT, TRAINING, Row, Table, read, save

from tilewright.compiler.build.code import compile_kernel
from tilewright.compiler.build.kernel import CompiledKernel
from tilewright.compiler.ir.dtype import Array
from tilewright.compiler.ir.kernel import Kernel
from tilewright.compiler.numerics import Numerics
from tilewright.compiler.runtime.host import runnable_targets
from tilewright.compiler.runtime.limits import default_threads
from tilewright.compiler.schedule.schedule import Schedule
from tilewright.compiler.target import Target
from tilewright.records.setting import target_row
from tilewright.tuner.measure import operands
from tilewright.tuner.measure.kernel_bench import ColdWeights
from tilewright.tuner.search.task import Point, Task

TRAINING_ROWS = 49
SCREENED = 3  # Kernels for each that is held out.
UNIFORM_IN_TRAINING, UNIFORM_HELD_OUT = 0.2, 0.5
HELD_OUT_SHARE = 0.65  # Of the time, at most.
BATCH, PARENTS = 16, 4
ROUNDS, FINAL_ROUNDS = 6, 16
FINALISTS = 0.08  # The share of a table that is timed again, so that its best is no lucky sample.
CLEAR_LOSS = 1.4
DRIFT = 1.15  # A batch is timed again if the default took this much longer than it usually does.
SAMPLE_SECONDS = 2e-4
MOST_FLOPS_PER_VECTOR_BYTE = 5e6  # About 2 ms.
FEWEST_FLOPS, FEWEST_BYTES = 8e6, 600e3
MODEL_WEIGHT_BYTES = 64 << 20


class Collector:
    """One kernel's table as it grows. Every batch takes turns with the default, so a drift in speed cancels."""

    def __init__(self, layer: Layer, task: Task, pool: Executor, cold: ColdWeights) -> None:
        self.layer, self.task, self._pool, self._cold = layer, task, pool, cold
        self._dice = random.Random(task.kernel.key)
        self._arrays = operands.make_operands(task.kernel, range(1))
        self._points = {task.default.schedule: task.default.point}
        self._relative = {task.default.schedule: 1.0}
        self._launches, self._usual = 1, []
        self._default = self._runner(task.default.schedule)
        self._launches = min(math.ceil(SAMPLE_SECONDS / min(self._default() for _ in range(3))), 16)

    def grow(self, rows: int, uniform: float, deadline: float) -> Table:
        task = self.task
        while len(self._relative) < rows and time.monotonic() < deadline:
            batch = self._draw(min(BATCH, rows - len(self._relative)), uniform)
            if not batch:
                break
            list(self._pool.map(_compile, *zip(*((task.kernel, s, task.target) for s in batch), strict=True)))
            self._time(batch, ROUNDS)
        for _ in range(2):  # The second time, for those that the first has moved up.
            self._time(self._fastest(math.ceil(FINALISTS * len(self._relative))), FINAL_ROUNDS)
        measured = [Row(s.to_json(), task.settings(self._points[s]), round(t, 3)) for s, t in self._relative.items()]
        best = min(self._relative.values())
        print(f"{task.description}, {task.target.name} x{task.threads}: best of {len(measured)} {best:.2f}", flush=True)
        precision = "bf16" if "bf16" in task.kernel.text else "f32"
        description = target_row(task.target, precision).description
        return Table(self.layer, description, task.threads, float(np.median(self._usual)), measured)

    def _fastest(self, count: int) -> list[Schedule]:
        return sorted(self._relative, key=self._relative.__getitem__)[:count]

    def _draw(self, count: int, uniform: float) -> list[Schedule]:
        parents = [self.task.default.point, *(self._points[schedule] for schedule in self._fastest(PARENTS))]
        batch: list[Schedule] = []
        for _ in range(50 * count):
            point: Point = self.task.anywhere(self._dice)
            if len(batch) >= uniform * count:
                point = self.task.neighbour(self._dice.choice(parents), self._dice)
            if len(batch) < count and (schedule := self.task.schedule(point)) not in self._points:
                self._points[schedule] = point
                batch.append(schedule)
        return batch

    def _time(self, schedules: Sequence[Schedule], rounds: int) -> None:
        default = self.task.default.schedule
        runners = {default: self._default} | {s: self._runner(s) for s in schedules if s != default}
        for _ in range(3):
            samples: dict[Schedule, list[float]] = {schedule: [] for schedule in runners}
            for number in range(rounds):
                for schedule in self._dice.sample(list(runners), len(runners)):
                    if number < 2 or min(samples[schedule]) < CLEAR_LOSS * min(samples[default]):
                        samples[schedule].append(runners[schedule]())
            # Disturbances only ever add time.
            times = {schedule: float(np.quantile(own, 0.25)) for schedule, own in samples.items()}
            self._usual.append(times[default])
            if times[default] < DRIFT * np.median(self._usual):
                break
        self._relative |= {schedule: seconds / times[default] for schedule, seconds in times.items()}

    def _runner(self, schedule: Schedule) -> Callable[[], float]:
        kernel = self.task.kernel
        code = CompiledKernel(kernel, schedule, self.task.target, self.task.threads)
        packed = list(zip(code.pack(self._arrays), kernel.buffers, strict=True))

        def arrays() -> list[Array]:
            return [self._cold.like(array) if buffer.role == "constant" else array for array, buffer in packed]

        def sample() -> float:
            code.launch(arrays())  # Wakes the threads, and leaves the activations where this schedule has them.
            return code.time([arrays() for _ in range(self._launches)])

        return sample


def _compile(kernel: Kernel, schedule: Schedule, target: Target) -> None:
    """Into the code cache, where the timing process finds it."""
    compile_kernel(kernel, schedule, target)


def collectors(taken: list[Layer], pool: Executor) -> Iterator[Collector]:
    """Families and settings in turn, without end, and never the sizes of a layer in `taken`, which grows."""
    dice, cold, (native, *others) = random.Random(len(taken)), ColdWeights(MODEL_WEIGHT_BYTES), runnable_targets()
    targets = [(target, Numerics()) for target in (native, *others[:1], native, *others[1:])]
    targets.append((native, Numerics("bf16")))
    settings = itertools.cycle(itertools.product(targets, range(1, min(default_threads(), 2) + 1)))
    for family, ((target, numerics), threads) in zip(itertools.cycle(FAMILIES), settings):
        while True:
            layer = draw(family, dice)
            if any(layer.inputs == other.inputs and layer.weights == other.weights for other in taken):
                continue
            kernel = layer.kernel(target, numerics)
            is_worth_tuning = kernel.flops >= FEWEST_FLOPS or kernel.bytes >= FEWEST_BYTES
            if is_worth_tuning and kernel.flops <= MOST_FLOPS_PER_VECTOR_BYTE * target.vector_bytes:
                break
        taken.append(layer)
        yield Collector(layer, Task(kernel, target, threads), pool, cold)


def hold_out(screened: dict[Collector, Table], count: int, rows: int) -> list[Collector]:
    """A third are the first that were drawn. The rest are those that gained most, at most two of a family.

    A kernel does not count if a table would hold most of its space.
    """
    roomy = [each for each in screened if math.prod(each.task.sizes) >= 4 * rows]
    chosen = roomy[: count // 3]
    for each in sorted(roomy[count // 3 :], key=lambda each: screened[each].best.relative):
        if len(chosen) < count and sum(other.layer.family == each.layer.family for other in chosen) < 2:
            chosen.append(each)
    return chosen


def collect(drawn: Iterator[Collector], options: argparse.Namespace, training: list[Table]) -> None:
    """Adds to `training`, which the screened kernels that are not held out join too."""
    start = time.monotonic()
    end, halfway = start + options.seconds, start + HELD_OUT_SHARE * options.seconds
    first = itertools.islice(drawn, SCREENED * options.held_out)
    screened = {each: each.grow(TRAINING_ROWS, UNIFORM_IN_TRAINING, halfway) for each in first}
    chosen, held_out = hold_out(screened, options.held_out, options.rows), []
    training += [table for each, table in screened.items() if each not in chosen]
    for number, collector in enumerate(chosen):
        # What one kernel takes beyond its share, those that compile faster give back.
        share = min(2 / (len(chosen) - number), 1) * (halfway - time.monotonic())
        held_out.append(collector.grow(options.rows, UNIFORM_HELD_OUT, time.monotonic() + share))
        save(options.folder / HELD_OUT, held_out)
    while time.monotonic() < end:
        training.append(next(drawn).grow(TRAINING_ROWS, UNIFORM_IN_TRAINING, end))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=700)
    parser.add_argument("--held-out", type=int, default=9, help="the number of tables to replay; 0 keeps the old")
    parser.add_argument("--rows", type=int, default=500, help="in each of them")
    parser.add_argument("--add", action="store_true", help="keep the training tables that exist, and add to them")
    parser.add_argument("--folder", type=Path, default=FOLDER)
    options = parser.parse_args()
    if os.getloadavg()[0] > default_threads():
        print("warning: the machine is busy, and other work makes these measurements worthless.")
    training = read(options.folder / TRAINING) if options.add else []
    old_held_out = read(options.folder / HELD_OUT) if not options.held_out else []
    taken = [table.layer for table in (*training, *old_held_out)]
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TILEWRIGHT_CACHE"] = cache
        with ProcessPoolExecutor(default_threads(), multiprocessing.get_context("spawn")) as pool:
            try:
                collect(collectors(taken, pool), options, training)
            finally:
                if training:
                    save(options.folder / TRAINING, training)


if __name__ == "__main__":
    main()
