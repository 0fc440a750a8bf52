"""Models to tune, and real benches whose stopwatches are rigged, so that no test depends on this machine's speed."""

import dataclasses
import os
import signal
import time

from onnx_models import floats, parse

from tilewright.compiler.backend.host import resolve_target
from tilewright.compiler.frontend.load import load
from tilewright.compiler.runtime.executable import distinct_kernels
from tilewright.compiler.runtime.model import CompiledModel
from tilewright.tuner.kernel_bench import KernelBench
from tilewright.tuner.model_bench import ModelBench
from tilewright.tuner.race import Result

TARGET = resolve_target(None)


def two_products():
    """They share no operand, so they stay two kernels at every size."""
    graph = """net (float[rows, 48] x, float[rows, 24] z) => (float[rows, 64] y, float[rows, 40] w) {
        a = MatMul(x, u)  y = Tanh(a)  w = MatMul(z, v) }"""
    return parse(graph, u=floats(48, 64) / 8, v=floats(24, 40))


def feeds_of(rows):
    return {"x": floats(rows, 48), "z": floats(rows, 24)}


def kernels_of(model, feeds, static=True):
    compiled = CompiledModel(load(model), target=TARGET, threads=1, inputs=feeds if static else None, lazy=True)
    return [kernel for sample in compiled.sketch(feeds) for kernel in distinct_kernels(sample.region.program)]


class EveryChallengerWins(KernelBench):
    def time(self, schedule):
        result = super().time(schedule)
        return Result((0.5,), (0.6,), (1.0,), won=True) if result.incumbent else result


class Hazards(KernelBench):
    """A job's second to fourth trials crash, hang and raise. A file counts them, since the process does not last."""

    def time(self, schedule):
        with open(os.environ["HAZARDS"], "a") as counter:
            number = counter.tell()
            counter.write(".")
        if number == 1:
            os.kill(os.getpid(), signal.SIGSEGV)
        if number == 2:
            time.sleep(600)
        if number == 3:
            raise AssertionError("a fault in lowering")
        return super().time(schedule)


class Stopwatch(ModelBench):
    """A changed schedule multiplies its kernel's time by `tuned`, and a changed choice the model's by `switched`."""

    tuned, switched = 0.5, 0.5

    def contest(self, lineups, seconds):
        return [
            self._rigged(lineup, timing) for lineup, timing in zip(lineups, super().contest(lineups, 0), strict=True)
        ]

    def _rigged(self, lineup, timing):
        factor, rounds = self.switched ** len(lineup.choices), len(timing.runs)
        times = {key: 1e-3 * (self.tuned if key in dict(lineup.schedules) else 1) for key in timing.kernels}
        return dataclasses.replace(
            timing,
            runs=(factor * sum(times.values()) / len(times),) * rounds,
            kernels={key: (seconds,) * rounds for key, seconds in times.items()},
            sites=dict.fromkeys(timing.sites, (factor,) * rounds),
        )


class WinnersLoseInPlace(Stopwatch):
    tuned = 1.1
