"""Compiles, checks and times one kernel's schedules. It lives in a worker."""

from __future__ import annotations

import dataclasses
import hashlib
import math
from dataclasses import dataclass

import numpy as np

from tilewright.base.errors import InputError
from tilewright.base.options import Objective
from tilewright.compiler.backend import jit
from tilewright.compiler.build.code import compile_kernel
from tilewright.compiler.build.kernel import CompiledKernel
from tilewright.compiler.build.picks import cached_default_schedule
from tilewright.compiler.ir.dtype import Array, DType
from tilewright.compiler.ir.kernel import Kernel
from tilewright.compiler.runtime.memory import ALIGNMENT
from tilewright.compiler.schedule.schedule import Schedule
from tilewright.compiler.target import Target
from tilewright.tuner.measure import operands, race
from tilewright.tuner.measure.contention import Usage
from tilewright.tuner.measure.neighbours import beside, neighbour_count
from tilewright.tuner.measure.worker import WorkerError

SAMPLE_SECONDS = 3e-4  # A short kernel is launched again and again for this long, to give one sample.
DEFAULT_SAMPLES = 5
NEIGHBOUR_SAMPLES = 4  # In one call. Between calls a neighbour holds the interpreter's lock.
MOST_COLD_LAUNCHES = 16
SMALLEST_COLD_BYTES = 4096
MOST_COLD_BYTES = 128 << 20  # Beyond any core's share of a last-level cache.
MOST_KEPT_BYTES = 256 << 20


class ColdWeights:
    """Stands in for a model's weights: by the time a part is handed out again, as many bytes have passed the caches.

    Their values do not change a kernel's time, so no copy of the real ones is needed.
    """

    def __init__(self, size: int) -> None:
        self._size, self._next = size, 0
        self._pools: dict[DType, Array] = {}

    def like(self, weights: Array) -> Array:
        if not SMALLEST_COLD_BYTES <= weights.nbytes <= self._size // 2:
            return weights
        dtype = DType.of(weights.dtype)
        if dtype not in self._pools:
            self._pools[dtype] = operands.noise(np.random.default_rng(0), self._size // dtype.size, dtype, 0.01, 0.05)
        start = self._next if self._next + weights.nbytes <= self._size else 0
        self._next = start + math.ceil(weights.nbytes / ALIGNMENT) * ALIGNMENT
        return self._pools[dtype][start // dtype.size :][: weights.size]


@dataclass(eq=False)
class _Runner:
    """A compiled schedule. Each call takes one sample."""

    schedule: Schedule
    code: CompiledKernel
    arrays: list[Array]
    cold: ColdWeights
    rotated: set[int]
    launches: int = 1

    def __call__(self) -> float:
        if not self.rotated:
            return self.code.time([self.arrays], self.launches)
        sets = range(min(self.launches, MOST_COLD_LAUNCHES))
        arrays = list(enumerate(self.arrays))
        return self.code.time([[self.cold.like(a) if n in self.rotated else a for n, a in arrays] for _ in sets])


class _Subject:
    """A kernel with its operands, and what the default schedule computes from them."""

    def __init__(self, kernel: Kernel, default: Schedule, target: Target, threads: int, cold: ColdWeights) -> None:
        self.kernel, self._target, self._threads, self._cold = kernel, target, threads, cold
        self._outputs = [n for n, buffer in enumerate(kernel.buffers) if buffer.role == "output"]
        code = CompiledKernel(kernel, default, target, threads)
        for indices in operands.index_ranges(kernel):
            self._arrays = operands.make_operands(kernel, indices)
            self.default = self.incumbent = self._runner(default, code)
            if code.launch(self.default.arrays) == 0:
                break
        else:
            raise WorkerError("error", "the kernel refuses every made-up input")
        self._expected = [self._arrays[n].copy() for n in self._outputs]
        self.seconds = min(self.default(), self.default())
        self.default.launches = math.ceil(SAMPLE_SECONDS / self.seconds)

    def checked(self, schedule: Schedule) -> _Runner:
        code = CompiledKernel(self.kernel, schedule, self._target, self._threads)
        outputs = [operands.clear(self._arrays[n]) for n in self._outputs]
        try:
            runner = self._runner(schedule, code)
            status = code.launch(runner.arrays)
        except InputError as error:  # The operands are the default's, so only its own memory can be refused.
            raise WorkerError("memory", error.message) from None
        runner.launches = self.default.launches
        if status or not all(operands.agrees(self.kernel, *pair) for pair in zip(outputs, self._expected, strict=True)):
            raise WorkerError("wrong", "its output differs from the default schedule's")
        return runner

    def neighbours(self, count: int) -> list[_Runner]:
        """The incumbent on other cores, with the same weights and activations of their own."""
        runners, incumbent = [], self.incumbent
        for _ in range(count):
            code = CompiledKernel(self.kernel, incumbent.schedule, self._target, self._threads)
            pairs = zip(self.kernel.buffers, incumbent.arrays, strict=False)
            arrays = [array if buffer.role == "constant" else array.copy() for buffer, array in pairs]
            runners.append(
                dataclasses.replace(
                    incumbent, code=code, arrays=arrays, launches=NEIGHBOUR_SAMPLES * incumbent.launches
                )
            )
        return runners

    def _runner(self, schedule: Schedule, code: CompiledKernel) -> _Runner:
        steering, arrays = operands.steering(self.kernel), code.pack(self._arrays)
        weights = {
            n for n, buffer in enumerate(self.kernel.buffers) if buffer.role == "constant" and buffer not in steering
        }
        rotated = {n for n in weights if self._cold.like(arrays[n]) is not arrays[n]}
        return _Runner(schedule, code, arrays, self._cold, rotated)


class KernelBench:
    """Code passes from the bench that compiled it to the one that times it through the code cache."""

    def __init__(self, target: Target, threads: int, objective: Objective = "latency") -> None:
        self._target, self._threads, self._neighbours = target, threads, neighbour_count(objective)
        self._cold: dict[int, ColdWeights] = {}
        self._subjects: dict[str, _Subject] = {}  # The most recently used is last.

    def compile(self, kernel: Kernel, schedule: Schedule | None) -> str:
        """A digest that is equal for schedules with the same code. Without a schedule, it is the default's."""
        schedule = schedule or cached_default_schedule(kernel, self._target, self._threads)
        code = compile_kernel(kernel, schedule, self._target)
        return hashlib.sha256(repr((jit.nameless(code.image), code.interface)).encode()).hexdigest()[:16]

    def prepare(self, kernel: Kernel, default: Schedule, incumbent: Schedule, weight_bytes: int) -> None:
        """Make this the kernel that is timed. A fault in here is no challenger's.

        Activations stay warm. Weights are cold if the `weight_bytes` between two uses of one outgrow the L2 cache.
        """
        size = min(weight_bytes, MOST_COLD_BYTES) if weight_bytes > self._target.l2_bytes else 0
        cold = self._cold.setdefault(size, ColdWeights(size))
        subject = self._subjects.pop(kernel.key, None)
        while self._subjects and sum(kept.kernel.bytes for kept in self._subjects.values()) > MOST_KEPT_BYTES:
            del self._subjects[next(iter(self._subjects))]
        subject = subject or _Subject(kernel, default, self._target, self._threads, cold)
        if subject.incumbent.schedule != incumbent:
            subject.incumbent = subject.checked(incumbent)
        self._subjects[kernel.key] = subject

    def time(self, schedule: Schedule) -> race.RaceResult:
        """The default schedule runs alone, and any other races the incumbent."""
        subject = next(reversed(self._subjects.values()))
        if schedule == subject.default.schedule:
            samples = tuple(subject.default() for _ in range(DEFAULT_SAMPLES))
            return race.RaceResult(samples, (), samples, won=subject.incumbent is subject.default)
        challenger, start = subject.checked(schedule), Usage.so_far()
        round_seconds = 3 * max(subject.seconds, SAMPLE_SECONDS)
        with beside(subject.neighbours(self._neighbours)):
            result = race.race(challenger, subject.incumbent, subject.default, round_seconds)
        if result.won:
            subject.incumbent = challenger
        return dataclasses.replace(result, usage=Usage.so_far() - start)
