"""What more trials of a kernel may still gain. That decides where time goes, and when the search stops."""

from __future__ import annotations

from collections.abc import Sequence

from tilewright.compiler.schedule.estimate import L2_BYTES_PER_CYCLE, MEMORY_BYTES_PER_CYCLE
from tilewright.compiler.schedule.work import work_of
from tilewright.tuner.search.features import peak_flops_per_cycle
from tilewright.tuner.search.task import Task

NOISE = 0.005  # A smaller gain cannot be shown in a model.
RESUMING = 1.6  # A kernel's profile varies from job to job. That alone must not reopen one that had settled.
# The gain to expect of a kernel without trials: at the machine's limit, and far from it.
LEAST_GAIN, MOST_GAIN = 0.04, 0.25
TRIALS_TO_HALVE = 10
PATIENCE, PATIENCE_PER_STAGE = 6, 2  # So many fruitless trials halve it again.
SLOWEST_CLOCK = 2.5e9
TRIAL_SECONDS, TRIAL_LAUNCHES = 0.06, 10  # Compiling, and timing.


class TaskScheduler:
    """Of one model's tasks. It depends on their profile and their trials alone, so a later job agrees with this one."""

    def __init__(self, tasks: Sequence[Task]) -> None:
        self._count = len(tasks)
        speeds = {task: _fewest_cycles(task) / task.seconds if task.seconds else 0 for task in tasks}
        # No system tells the clock reliably, but it is no slower than the most efficient kernel shows.
        clock = max([SLOWEST_CLOCK, *(speed for task, speed in speeds.items() if _is_arithmetic(task))])
        self._efficiency = {task: speed / clock for task, speed in speeds.items()}

    def gain(self, task: Task) -> float:
        """As a share of what the kernel still takes. Pending trials count as if they had found nothing."""
        spent, fruitless = task.spent + len(task.pending), task.fruitless + len(task.pending)
        distance = max(1 - self._efficiency[task] / task.relative, 0)
        patience = PATIENCE + PATIENCE_PER_STAGE * len(task.kernel.stages)
        untried = LEAST_GAIN + (MOST_GAIN - LEAST_GAIN) * distance
        return float(untried / (1 + spent / TRIALS_TO_HALVE) * 0.5 ** (fruitless / patience))

    def saving(self, task: Task) -> float:
        """As a share of the model's time."""
        return task.share * task.relative * self.gain(task)

    def urgency(self, task: Task, *, is_patient: bool) -> float:
        """The saving for a second of trials. A patient search, one with no early stop, gives up on no kernel."""
        floor = task.share / (TRIALS_TO_HALVE + task.spent + len(task.pending)) ** 2 if is_patient else 0
        return max(self.saving(task), floor) / (TRIAL_SECONDS + TRIAL_LAUNCHES * task.seconds)

    def is_settled(self, task: Task, *, when_resuming: bool = False) -> bool:
        """Whether it promises less than noise: of its own time, or of the time of the model's average kernel."""
        noise = NOISE * (RESUMING if when_resuming and task.spent else 1)
        return min(self.gain(task), self.saving(task) * self._count) < noise


def _fewest_cycles(task: Task) -> float:
    return max(_arithmetic_cycles(task), _memory_cycles(task))


def _is_arithmetic(task: Task) -> bool:
    return _arithmetic_cycles(task) > _memory_cycles(task)


def _arithmetic_cycles(task: Task) -> float:
    """An instruction on packed lanes counts as a multiplication and an addition, like an FMA."""
    vectors = sum(stage.flops * work_of(stage).element_bytes / 4 for stage in task.kernel.stages)
    return vectors / peak_flops_per_cycle(task.target) / task.threads


def _memory_cycles(task: Task) -> float:
    rate = L2_BYTES_PER_CYCLE if task.kernel.bytes < task.target.l2_bytes else 2 * MEMORY_BYTES_PER_CYCLE
    return task.kernel.bytes / rate / task.threads
