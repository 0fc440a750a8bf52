"""Compiles and times the whole model. It lives in a worker, so that a job can end on time whatever the model does."""

from __future__ import annotations

import dataclasses
import functools
import statistics
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from tilewright.base.errors import InputError
from tilewright.base.options import Objective
from tilewright.base.paired import interval
from tilewright.compiler.advice import Advice, Pick, default_advisor
from tilewright.compiler.build.executable import Executable
from tilewright.compiler.build.picks import cached_default_schedule
from tilewright.compiler.config import Config
from tilewright.compiler.frontend.custom import Definitions
from tilewright.compiler.frontend.load import ModelSource, OnnxModel, load
from tilewright.compiler.ir import dim
from tilewright.compiler.ir.dtype import Array
from tilewright.compiler.ir.graph import Tensor
from tilewright.compiler.ir.kernel import Kernel
from tilewright.compiler.ir.program import Launch, Loop, Program, Step
from tilewright.compiler.model import CompiledModel
from tilewright.compiler.numerics import Numerics
from tilewright.compiler.runtime.memory import Arena
from tilewright.compiler.runtime.variant import Sample
from tilewright.compiler.runtime.weights import PackedWeights
from tilewright.compiler.target import Target
from tilewright.tuner.measure import checking
from tilewright.tuner.measure.contention import Usage
from tilewright.tuner.measure.format_bench import FormatBench
from tilewright.tuner.measure.neighbours import beside, neighbour_count
from tilewright.tuner.measure.race import take_turns
from tilewright.tuner.plan.lineup import TICK, Build, Lineup, TimedLaunch, Timing
from tilewright.tuner.samples import Samples
from tilewright.tuner.sizes import sample_inputs

T = TypeVar("T")

TURN_SECONDS = 0.002  # A short model runs again and again for this long, and the median is one sample.
MOST_REPEATS = 15
LEAST_ROUNDS = 6  # The fewest that give a 95% interval.
ROUNDS_ALONE = 3
MOST_ROUNDS = 101
PRECISION = 0.01  # A contest is over once every interval is this narrow.

Derivation = Callable[[OnnxModel], OnnxModel]
_Turn = tuple[float, list[float]]  # One sample of the whole run, and one of each launch.


def derived(source: ModelSource, operators: Definitions, derive: Derivation | None) -> OnnxModel:
    model = load(source, operators)
    return model if derive is None else derive(model)


class _Compiled:
    """Native code for each region of a model, with the inputs that the region had in one real run."""

    def __init__(self, samples: Sequence[Sample], executables: Sequence[Executable]) -> None:
        self.parts = list(zip(executables, samples, strict=True))
        launches = [launch for executable in executables for launch in executable.launches]
        self.calls = tuple(TimedLaunch(launch.kernel.key, frozenset(launch.origins)) for launch in launches)
        self._repeats = 1
        if self._run()[0] < 20 * TURN_SECONDS:  # The first run allocates, so it only bounds the time.
            self._repeats = min(int(TURN_SECONDS / self._run()[0]) + 1, MOST_REPEATS)

    def turn(self) -> _Turn:
        runs, laps = zip(*[self._run() for _ in range(self._repeats)], strict=True)
        return statistics.median(runs), [statistics.median(samples) for samples in zip(*laps, strict=True)]

    def timing(self, turns: Sequence[_Turn], usage: Usage) -> Timing:
        runs, laps = zip(*turns, strict=True)
        return Timing(runs, self.calls, tuple(zip(*laps, strict=True)), usage)

    def _run(self) -> _Turn:
        start = time.perf_counter()
        laps = [lap for code, sample in self.parts for lap in code.profile(sample.inputs, sample.sizes)]
        return time.perf_counter() - start + TICK, laps


class ModelBench:
    """`inputs` are the user's samples, which may be none. A `symbolic` model leaves its free dimensions free."""

    def __init__(
        self,
        source: ModelSource,
        operators: Definitions,
        inputs: Mapping[str, Any],
        target: Target,
        threads: int,
        numerics: Numerics,
        symbolic: bool,
        samples: Samples | None = None,
        objective: Objective = "latency",
        derive: Derivation | None = None,
    ) -> None:
        self._model, self._given, self._symbolic = derived(source, operators, derive), inputs, symbolic
        self._target, self._threads = target, threads
        self._weights, self._arenas = PackedWeights(), list[Arena]()
        self._numerics = numerics
        self._samples, self._neighbours = samples, neighbour_count(objective)
        self._integer = 1
        self._sketches: dict[Lineup, list[Sample]] = {}  # By lineups without schedules.
        self._compiled: dict[Lineup, _Compiled] = {}

    def kernels(self, lineup: Lineup) -> list[Kernel]:
        """For others to compile, before `build` needs them."""
        return list(_kernels(self._on_accepted_inputs(self._sketch, lineup)).values())

    def build(self, lineup: Lineup) -> Build:
        return self._on_accepted_inputs(self._build, lineup)

    def agree(self, original: Lineup, other: Lineup) -> bool:
        """Whether `other` computes the same in each region, from the inputs that the region had in `original`."""
        for (code, sample), (rival, fed) in zip(
            self._compiled[original].parts, self._compiled[other].parts, strict=False
        ):
            if fed.sizes != sample.sizes:  # Rounding has changed a size that depends on data, and all that follows.
                break
            jittered = functools.partial(self._jittered_outputs, code, sample)
            if not checking.agrees(_outputs(rival, sample), _outputs(code, sample), jittered, self._numerics):
                return False
        return True

    def contest(self, lineups: Sequence[Lineup], seconds: float) -> list[Timing]:
        """Time built lineups in turns, until their ratios to the first are precise, or for about this long."""
        models, start = [self._compiled[lineup] for lineup in lineups], Usage.so_far()
        turns: list[list[_Turn]] = [[] for _ in models]
        end, least = time.monotonic() + seconds, LEAST_ROUNDS if len(models) > 1 else ROUNDS_ALONE
        with beside([models[-1].turn] * self._neighbours):
            for number in range(MOST_ROUNDS):
                if number >= least and (time.monotonic() > end or _is_precise(turns)):
                    break
                for own, more in zip(
                    turns, take_turns([m.turn for m in models], range(number, number + 1)), strict=True
                ):
                    own += more
        usage = Usage.so_far() - start
        return [model.timing(own, usage) for model, own in zip(models, turns, strict=True)]

    def forget(self, lineups: Sequence[Lineup]) -> None:
        for lineup in lineups:
            self._compiled.pop(lineup, None)
            self._sketches.pop(lineup, None)

    def on_formats(self, method: Callable[..., T], *arguments: object) -> T:
        return method(self._formats, *arguments)

    @functools.cached_property
    def _formats(self) -> FormatBench:
        assert self._samples is not None, "only a job with samples searches for formats"
        return FormatBench(
            self._model, Config(self._target, self._threads, self._numerics), self._weights, self._samples
        )

    def _jittered_outputs(self, code: Executable, sample: Sample) -> list[Array]:
        program = checking.with_jittered_weights(code.program)
        return _outputs(Executable(program, code.picks, self._target, self._threads), sample)

    def _on_accepted_inputs(self, work: Callable[[Lineup], T], lineup: Lineup) -> T:
        """Made-up integers are all 1, which suits masks, counts and divisors, or else all 0, which is any index."""
        try:
            return work(lineup)
        except InputError as error:
            if self._integer == 0:
                remedy = error.remedy or "sample inputs that the model accepts: --inputs FILE.npz"
                raise InputError(error.message, remedy) from None
        self._integer, self._sketches = 0, {}
        return self._on_accepted_inputs(work, lineup)

    def _sketch(self, lineup: Lineup) -> list[Sample]:
        """Tracing once for all schedules is quicker, and it fixes the sizes that depend on data."""
        plain, target, threads = dataclasses.replace(lineup, schedules=frozenset()), self._target, self._threads
        if plain not in self._sketches:
            inputs = sample_inputs(self._model, dict(lineup.shapes), self._given, self._integer)
            pinned = None if self._symbolic else inputs
            model = CompiledModel(
                self._model,
                target=target,
                threads=threads,
                numerics=self._numerics,
                inputs=pinned,
                lazy=True,
                weights=self._weights,
            )
            advice = Advice(default_advisor(target, threads)({}).picker, dict(lineup.choices))
            self._sketches[plain] = model.sketch(inputs, advice)
        return self._sketches[plain]

    def _build(self, lineup: Lineup) -> Build:
        samples, where = self._sketch(lineup), (self._target, self._threads)
        programs, kernels = [sample.region.program for sample in samples], _kernels(samples)
        defaults = {key: cached_default_schedule(kernel, *where) for key, kernel in kernels.items()}
        picks = {key: Pick(schedule, "tuned", "") for key, schedule in (defaults | dict(lineup.schedules)).items()}
        executables = [Executable(program, picks, *where, self._weights, self._arenas) for program in programs]
        self._compiled[lineup] = _Compiled(samples, executables)
        offers = {site: offer for sample in samples for site, offer in sample.region.offered.items()}
        steps = [step for program in programs for step in program.steps]
        counts = sum((launch_counts(sample.region.program.steps, sample.sizes) for sample in samples), Counter[str]())
        return Build(kernels, defaults, counts, offers, weights_between_uses(steps))


def launch_counts(steps: Sequence[Step], sizes: Mapping[str, int]) -> Counter[str]:
    """By kernel, in one run. A loop that its data may end early counts as one step."""
    counts = Counter(step.kernel.key for step in steps if isinstance(step, Launch))
    for step in steps:
        if isinstance(step, Loop):
            trips = max(dim.value_of(step.trips, sizes), 1) if step.proceed is None else 1
            inner = launch_counts(step.body, {**sizes, step.step.name: 0})
            counts.update({key: trips * count for key, count in inner.items()})
    return counts


def weights_between_uses(steps: Sequence[Step]) -> dict[str, int]:
    """By kernel, the bytes of weights that are read before it meets its own again: those of the loop around it."""
    launches = Program((), (), tuple(steps)).launches
    weights = {buffer for launch in launches for buffer in launch.buffers if isinstance(buffer, Tensor)}
    size = sum(dim.value_of(tensor.size) * tensor.dtype.size for tensor in weights)
    found = {step.kernel.key: size for step in steps if isinstance(step, Launch)}
    for step in steps:
        if isinstance(step, Loop):
            found |= weights_between_uses(step.body)
    return found


def _outputs(code: Executable, sample: Sample) -> list[Array]:
    results = zip(code.run(sample.inputs, sample.sizes), sample.region.graph.outputs, strict=True)
    return [result.view(tensor.dtype.numpy) for result, tensor in results]


def _kernels(samples: Sequence[Sample]) -> dict[str, Kernel]:
    return {launch.kernel.key: launch.kernel for sample in samples for launch in sample.region.program.launches}


def _is_precise(turns: Sequence[Sequence[_Turn]]) -> bool:
    first, *others = ([run for run, _ in own] for own in turns)
    return bool(others) and all(high - low <= PRECISION for low, high in (interval(own, first) for own in others))
