"""One attempt at a job, in a process of its own, so that no model can crash or stall the service.

The process reads its `JobOrder` from standard input and answers in JSON Lines. When that input closes, it stops as for
Ctrl-C. So a cancelled job, a stopped service and a killed one all end it in the same way.
"""

from __future__ import annotations

import dataclasses
import functools
import json
import math
import os
import pickle
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tilewright.base import processes
from tilewright.base.errors import TilewrightError
from tilewright.base.options import threads_for
from tilewright.compiler.arguments import target_named, thread_count
from tilewright.compiler.frontend.load import load
from tilewright.compiler.numerics import Numerics
from tilewright.db.errors import UnavailableLogError
from tilewright.interop import archives
from tilewright.tuner.cluster.settings import Cluster
from tilewright.tuner.events import Event, Notice, PhaseStarted, TrialFinished
from tilewright.tuner.report import FleetInterrupted, FleetReport, Interrupted, Report

STOPPING_SECONDS = 5.0  # To mark the log's job as interrupted, and to release a cluster's workers.

_EVENT_TYPES = {PhaseStarted: "phase", TrialFinished: "trial", Notice: "notice"}

Json = dict[str, Any]


@dataclass(frozen=True)
class JobOrder:
    """`options` are keywords of `tune`. With `targets`, it tunes those of the cluster side by side.

    `trials_done` count against the limit of trials. They go by a target's key, or by "" without `targets`. After
    `longest` seconds the process counts as hung.
    """

    model: Path
    inputs: Path | None
    cluster: Cluster | None
    targets: Sequence[str]
    options: Json
    trials_done: Mapping[str, int]
    longest: float
    samples: Sequence[Path] = ()


def main(_lock: int) -> None:
    """It holds the service's lock by keeping that descriptor open."""
    answers = os.fdopen(processes.take_stdout(), "w")
    order: JobOrder = pickle.load(sys.stdin.buffer)
    _confine(order.longest)

    def tell(message: Json) -> None:
        with suppress(OSError):  # The service has died, and the end of the input follows.
            print(json.dumps(message), file=answers, flush=True)

    outcome = _outcome(order, tell)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    tell({"type": "end", **outcome})


def _confine(longest: float) -> None:
    signal.alarm(math.ceil(longest))  # It may hang when no service is left to end it.
    processes.become_expendable(900)  # After its own workers, and before the service.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)


def _stop_with_input() -> None:
    os.read(sys.stdin.fileno(), 1)
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)
    time.sleep(STOPPING_SECONDS)
    os._exit(1)


def _outcome(order: JobOrder, tell: Callable[[Json], None]) -> Json:
    """An attempt that is "interrupted" leaves its job to the next one."""
    try:
        threading.Thread(target=_stop_with_input, daemon=True).start()
        report = _tune(order, tell)
    except (Interrupted, FleetInterrupted) as interrupted:
        return {"status": "interrupted", "reports": _reports(interrupted.report)}
    except KeyboardInterrupt:
        return {"status": "interrupted"}
    except UnavailableLogError as error:
        print(error, file=sys.stderr)
        return {"status": "interrupted"}
    except TilewrightError as error:
        return {"status": "failed", "error": error.message, "remedy": error.remedy}
    except Exception as error:
        traceback.print_exc()
        return {"status": "failed", "error": f"Tilewright failed on this model: {error!r}"}
    errors = report.errors if isinstance(report, FleetReport) else {}
    failure = {"status": "failed", "error": "; ".join(f"on {key}: {error}" for key, error in errors.items())}
    return {"reports": _reports(report)} | (failure if errors else {"status": "finished"})


def _tune(order: JobOrder, tell: Callable[[Json], None]) -> Report | FleetReport:
    def progress(event: Event) -> None:
        tell({"type": _EVENT_TYPES[type(event)], **dataclasses.asdict(event)})

    model = load(order.model)
    tell({"type": "model", "structure": model.structure})
    inputs = order.inputs and archives.read_inputs(model.inputs, order.inputs)
    samples = [archives.read_inputs(model.inputs, path) for path in order.samples] or None
    del model
    tune_one = functools.partial(_tune_one, order, inputs=inputs, samples=samples, **order.options)
    if order.cluster is None or not order.targets:
        return tune_one(cluster=order.cluster, progress=progress)
    from tilewright.tuner.cluster import fleet  # noqa: PLC0415 - only a cluster needs Dask

    return fleet.tune_targets(tune_one, order.cluster, order.targets, order.options["budget"], progress)


def _tune_one(order: JobOrder, *, cluster: Any, target: str | None, trials: int | None, **options: Any) -> Report:
    """Unlike the public `tune`, it goes on with no trial left, to confirm what earlier attempts have found."""
    done = order.trials_done.get(target if target and order.targets else "", 0)
    options |= {"trials": trials and max(trials - done, 0), "started": time.monotonic()}
    options["threads"] = threads_for(options["objective"], options["threads"])
    options["numerics"] = Numerics(options.pop("precision"), options.pop("max_error"))
    if cluster is not None:
        from tilewright.tuner.cluster import fleet  # noqa: PLC0415 - only a cluster needs Dask

        return fleet.tune(order.model, cluster, target=target, **options)
    from tilewright.tuner import job  # noqa: PLC0415 - the service itself needs neither Optuna nor XGBoost

    cpu, threads = target_named(target), thread_count(options.pop("threads"))
    return job.tune(order.model, target=cpu, threads=threads, **options)


def _reports(report: Report | FleetReport) -> list[Json]:
    return [each.as_dict() for each in (report.reports.values() if isinstance(report, FleetReport) else [report])]
