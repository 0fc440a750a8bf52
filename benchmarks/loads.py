"""The ways in which serving.py calls a model. Each runs in the engine's process."""

import statistics
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice

import numpy as np

from tilewright.bench.engines import Run, Values
from tilewright.bench.probe import median_seconds, warm_runs
from tilewright.bench.process import Answer, Session

CALLERS = 2
GENERATED_TOKENS = 32


def latencies(session: Session, seconds: float) -> list[float]:
    return warm_runs(partial(session.run, session.workload.inputs), seconds)


def concurrent_outputs(session: Session) -> list[Values]:
    return _together(lambda: dict(session.run(session.workload.inputs)))


def concurrent_seconds(session: Session, seconds: float) -> float:
    """The time from one result to the next, while each caller calls the one model back to back."""
    return 1 / sum(1 / statistics.mean(times) for times in _together(partial(latencies, session, seconds)))


def _together(work: Callable[[], Answer]) -> list[Answer]:
    gate = threading.Barrier(CALLERS)

    def call(_: int) -> Answer:
        gate.wait()
        return work()

    with ThreadPoolExecutor(CALLERS) as callers:
        return list(callers.map(call, range(CALLERS)))


def mixed_outputs(session: Session, requests: Sequence[Values]) -> list[Values]:
    return [dict(session.run(inputs)) for inputs in requests]


def mixed_seconds(session: Session, seconds: float, requests: Sequence[Values]) -> float:
    """The mean time of a request, in the median pass over all."""
    return median_seconds(partial(mixed_outputs, session, requests), seconds) / len(requests)


def next_step(inputs: Values, outputs: Values) -> Values:
    """The likeliest token, with the cache that has grown."""
    cache = {name: outputs[name.replace("past.", "present.")] for name in inputs if name.startswith("past.")}
    mask = np.pad(inputs["attention_mask"], [(0, 0), (0, 1)], constant_values=1)
    return {"input_ids": outputs["logits"][:, -1:].argmax(-1), "attention_mask": mask, **cache}


def _steps(run: Run, inputs: Values) -> Iterator[Values]:
    while True:
        inputs = next_step(inputs, run(inputs))
        yield inputs


def generate(session: Session, prompt: Values, count: int) -> list[int]:
    return [step["input_ids"].item() for step in islice(_steps(session.run, prompt), count)]


def token_seconds(session: Session, seconds: float) -> float:
    """The median time of one token, among the first `GENERATED_TOKENS` after the workload's prompt."""
    first = next(_steps(session.run, session.workload.inputs))

    def again_and_again() -> Iterator[Values]:
        while True:
            yield from islice(_steps(session.run, first), GENERATED_TOKENS)

    return median_seconds(partial(next, again_and_again()), seconds)
