"""Models to tune, and real benches whose stopwatches are rigged, so that no test depends on this machine's speed."""

import functools
import os
import signal
import threading
import time

from onnx_models import floats, parse

from tilewright.compiler.build.executable import distinct_kernels
from tilewright.compiler.frontend.load import load
from tilewright.compiler.model import CompiledModel
from tilewright.compiler.passes.formats.recipe import format_in, formats_in
from tilewright.compiler.runtime.host import resolve_target
from tilewright.tuner.measure import model_bench, race
from tilewright.tuner.measure.kernel_bench import KernelBench
from tilewright.tuner.measure.model_bench import ModelBench
from tilewright.tuner.measure.race import RaceResult
from tilewright.tuner.plan.lineup import Timing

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


class NoDuplicates(KernelBench):
    """Which schedules give the same code depends on the CPU."""

    def compile(self, kernel, schedule):
        return super().compile(kernel, schedule) + str(schedule and schedule.to_json())


class EveryChallengerWins(NoDuplicates):
    def time(self, schedule):
        result = super().time(schedule)
        return RaceResult((0.5,), (0.6,), (1.0,), won=True) if result.incumbent else result


class FirstChallengerWins(NoDuplicates):
    has_won = False

    def time(self, schedule):
        result = super().time(schedule)
        if not result.incumbent:
            return result
        won, self.has_won = not self.has_won, True
        return RaceResult((0.5,), (1.0,), (1.0,), won=True) if won else RaceResult((0.7,), (0.5,), (), won=False)


class Hazards(NoDuplicates):
    """A job's trials 2 to 6 meet one fault each. A file counts them, since the process does not last."""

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
        if number == 4:
            os.kill(os.getpid(), signal.SIGKILL)
        if number == 5:
            bytearray(1 << 60)
        return super().time(schedule)


class Stopwatch(ModelBench):
    """A schedule multiplies its kernel's time by `tuned`, and a convolution's algorithm the model's by `switched`."""

    tuned, switched = 0.5, 0.5

    def contest(self, lineups, seconds):
        return [
            self._rigged(lineup, timing) for lineup, timing in zip(lineups, super().contest(lineups, 0), strict=True)
        ]

    def _rigged(self, lineup, timing):
        factor, rounds = self.switched ** sum(site.startswith("conv") for site, _ in lineup.choices), len(timing.runs)
        laps = [factor * (self.tuned if call.kernel in dict(lineup.schedules) else 1) for call in timing.calls]
        laps = [1e-3 * lap / len(laps) for lap in laps]
        return Timing((sum(laps),) * rounds, timing.calls, tuple((lap,) * rounds for lap in laps))


class WrongAlgorithms(Stopwatch):
    """Off by half a percent."""

    def is_wrong(self, lineup):
        return lineup.choices

    def build(self, lineup):
        build = super().build(lineup)
        for code, _ in self._compiled[lineup].parts if self.is_wrong(lineup) else ():
            code.run = lambda *arguments, run=code.run: [output.view("f4") * 1.005 for output in run(*arguments)]
        return build


class WrongInPlace(WrongAlgorithms):
    def is_wrong(self, lineup):
        return lineup.schedules


class WinnersCrashInPlace(Stopwatch):
    def contest(self, lineups, seconds):
        if any(lineup.schedules for lineup in lineups):
            os.kill(os.getpid(), signal.SIGSEGV)
        return super().contest(lineups, seconds)


class WinnersLoseInPlace(Stopwatch):
    tuned = 1.1


class NarrowIsFaster(Stopwatch):
    """A layer takes 1 ms in float32, `narrow` times that in bytes, and twice as long as those in any other format."""

    narrow = 0.25

    def _rigged(self, lineup, timing):
        formats = {name: format_in(text) for name, text in formats_in(dict(lineup.choices)).items()}
        layers = self._layers if self._samples else {}
        seconds = {
            name: 1e-3 * (self.narrow * (1 if "int8" in formats[name] else 2) if name in formats else 1)
            for name in layers
        }
        laps = [0.0] * len(timing.calls)
        for name, layer in layers.items():
            laps[next(at for at, call in enumerate(timing.calls) if layer.nodes & call.nodes)] += seconds[name]
        rounds = len(timing.runs)
        return Timing((sum(laps) + 1e-4,) * rounds, timing.calls, tuple((lap,) * rounds for lap in laps))

    @functools.cached_property
    def _layers(self):
        return self._formats.survey()


class NarrowIsSlower(NarrowIsFaster):
    narrow = 1.2


class CrowdedKernels(NoDuplicates):
    """Two neighbours whatever the machine, which must be at work when a trial is timed."""

    def __init__(self, *arguments, objective):
        assert objective == "throughput"
        super().__init__(*arguments)
        self._neighbours, race.race = 2, functools.partial(_in_company, race.race)


class CrowdedModel(ModelBench):
    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self._neighbours, model_bench.take_turns = 2, functools.partial(_in_company, race.take_turns)


def _in_company(work, *arguments):
    assert sum(thread.name.startswith("ThreadPoolExecutor") for thread in threading.enumerate()) >= 2
    return work(*arguments)


class RotationsCrash(NarrowIsFaster):
    def build(self, lineup):
        if any("rotated" in text for _, text in lineup.choices):
            os.kill(os.getpid(), signal.SIGSEGV)
        return super().build(lineup)
