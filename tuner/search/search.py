"""The deciding half of a job: which kernel is next, which of its schedules, and when to stop."""

from __future__ import annotations

import random
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from tilewright.base.options import Strategy
from tilewright.tuner.search.cost_model import CostModel
from tilewright.tuner.search.strategies import AtRandom, ByModel, ByOptuna, Proposer
from tilewright.tuner.search.task import Candidate, Task, TrainingSample
from tilewright.tuner.search.task_scheduler import NOISE, TaskScheduler

BATCH = 4  # Enough to compile side by side, and few enough that each batch learns from the last.


@dataclass(frozen=True)
class Batch:
    """A task that has not started gets its default first."""

    task: Task
    candidates: tuple[Candidate, ...]


class Search:
    """The tasks have their profile and the log's trials already. `training_samples` are those of any kernel in the log.

    Without `early_stop` no kernel ever settles. With `force`, what the log's trials say of that is forgotten.
    `forgotten` keeps their count by kernel, so that a later search which shares it forgets no more.
    """

    def __init__(
        self,
        tasks: Sequence[Task],
        strategy: Strategy = "model",
        seed: int = 0,
        early_stop: bool = True,
        force: bool = False,
        training_samples: Sequence[TrainingSample] = (),
        forgotten: dict[str, int] | None = None,
    ) -> None:
        self._tasks, self._strategy, self._seed, self._training_samples = tasks, strategy, seed, training_samples
        self._early_stop, self._proposers = early_stop, dict[Task, Proposer]()
        forgotten = {} if forgotten is None else forgotten
        for task in tasks if force else ():
            task.reopen(forgotten.setdefault(task.kernel.key, task.spent))
        self._scheduler = TaskScheduler(tasks)
        self._left_alone = {
            task for task in tasks if early_stop and self._scheduler.is_settled(task, when_resuming=True)
        }

    @property
    def settled(self) -> list[Task]:
        return [task for task in self._tasks if self._is_settled(task)]

    @property
    def ending(self) -> str:
        """Why there is no next batch."""
        if any(not task.closed for task in self.settled):
            return f"The search stopped early: more trials promise no kernel a gain above noise ({NOISE:.1%})."
        return "The search stopped early: no schedule was left to try."

    def next_batch(self, most: int = BATCH) -> Batch | None:
        while waiting := [task for task in self._tasks if not task.closed and not self._is_settled(task)]:
            task = max(waiting, key=lambda task: self._scheduler.urgency(task, is_patient=not self._early_stop))
            if task.trusts_estimate and task.refutes_estimate:  # Then it misjudges this CPU, for other kernels too.
                for other in self._tasks:
                    other.trusts_estimate = False
            first = () if task.is_started or task.default.schedule in task.pending else (task.default,)
            if self._strategy == "model":
                samples = [sample for other in self._tasks for sample in other.training_samples]
                self._model.learn(samples, pending=sum(len(other.pending) for other in self._tasks))
            others = self._proposer(task).propose(most - len(first)) if most > len(first) else []
            if first or others:
                return Batch(task, (*first, *others))
            task.closed = True
        return None

    def _is_settled(self, task: Task) -> bool:
        return self._early_stop and (task in self._left_alone or self._scheduler.is_settled(task))

    @cached_property
    def _model(self) -> CostModel:
        return CostModel(self._seed, self._training_samples)

    def _proposer(self, task: Task) -> Proposer:
        if task not in self._proposers:
            dice = random.Random(f"{self._seed} {task.kernel.key} {len(task.tried)}")
            match self._strategy:
                case "model":
                    self._proposers[task] = ByModel(task, dice, self._model, self._tasks)
                case "optuna":
                    self._proposers[task] = ByOptuna(task, dice)
                case "random":
                    self._proposers[task] = AtRandom(task, dice)
        return self._proposers[task]
