"""The search over many machines, whose answers come late, out of order or never. Their clocks are made up."""

import random
import time
from concurrent.futures import Future

import pytest
from tuning_rigs import TARGET, feeds_of, kernels_of, two_products

from tilewright.tuner.budget import Budget
from tilewright.tuner.measure.contention import ContentionMonitor
from tilewright.tuner.measure.race import RaceResult
from tilewright.tuner.measure.runner import MachineLostError
from tilewright.tuner.search import trials
from tilewright.tuner.search.search import Search
from tilewright.tuner.search.task import Task


class Machines:
    """Both the runner and the log. It answers one order whenever the job looks, picked at random."""

    width = 2

    def __init__(self, count):
        self._count, self._dice, self._waiting = count, random.Random(0), []
        self._seconds, self.commits = {}, 0
        self.most_at_once, self.races, self.logged, self.records = 0, [], [], {}

    def capacity(self):
        return self._count

    def submit(self, order, seconds):
        for schedule in order.schedules:  # Later ones tend to be faster, so records fall often.
            self._seconds.setdefault(schedule, 0.98 ** len(self._seconds) * self._dice.uniform(0.8, 1.2))
        self._waiting.append((order, Future()))
        self.most_at_once = max(self.most_at_once, len(self._waiting))
        return self._waiting[-1][1]

    def answer_one(self):
        order, future = self._waiting.pop(self._dice.randrange(len(self._waiting)))
        if self._dice.random() < 0.1:
            future.set_exception(MachineLostError())
        else:
            future.set_result(list(self._race(order)))

    def _race(self, order):
        incumbent = order.incumbent
        for schedule in order.schedules:
            own, rival = (1.0 if each == order.default else self._seconds[each] for each in (schedule, incumbent))
            self.races.append((order.kernel.key, schedule.to_json(), incumbent.to_json()))
            won = own < rival or schedule == incumbent
            yield RaceResult((own,), (rival,), (1.0,) if won else (), won, code=schedule.to_json())
            incumbent = schedule if won else incumbent

    def add_trials(self, entries):
        self.commits += 1
        for kernel, trial, loops in entries:
            self.logged.append((kernel, trial))
            if loops is not None:
                if kernel in self.records:
                    assert (kernel, trial.schedule, self.records[kernel].schedule) in self.races
                self.records[kernel] = trial


@pytest.mark.parametrize("strategy", ["model", "random"])
def test_all_machines_work_and_each_record_has_beaten_the_last_in_a_race(monkeypatch, strategy):
    machines, wait = Machines(16), trials.wait
    monkeypatch.setattr(trials, "wait", lambda *arguments: machines.answer_one() or wait(*arguments))
    tasks = [Task(kernel, TARGET, 1) for kernel in kernels_of(two_products(), feeds_of(24))]
    for task in tasks:
        task.seconds, task.share = 1e-3, 1 / len(tasks)
    job = trials.Trials(machines, machines, Budget(600, time.monotonic()), ContentionMonitor(print), lambda _: None)
    assert job.run(Search(tasks, strategy, early_stop=False), dict.fromkeys(tasks, 0), 600, most=96) == "trials"

    assert machines.most_at_once == 16
    assert len({(kernel, trial.schedule) for kernel, trial in machines.logged}) == len(machines.logged) == 96
    assert machines.commits <= 96 / 2
    assert len(machines.races) > 96  # Some needed a rematch.
    for task in tasks:
        own = [trial for kernel, trial in machines.logged if kernel == task.kernel.key]
        assert [trial.relative for trial in own] == pytest.approx([trial.seconds for trial in own])
        assert machines.records[task.kernel.key].seconds == min(trial.seconds for trial in own)
