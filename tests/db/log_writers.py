"""Writers in processes of their own: `python log_writers.py SCENE DB`. It prints what the log acknowledged, as JSON."""

import gc
import itertools
import json
import os
import random
import resource
import signal
import sys
import time
import traceback
from dataclasses import replace

import sqlalchemy.dialects.sqlite
from sample_log import FAST, HERE, KERNEL, PLAN, job

import tilewright.db.migrations  # noqa: F401 - loaded once, and not by each writer
from tilewright.db.errors import LogError
from tilewright.db.log import open_log


def write(db, writer, numbers, acknowledge):
    kernels = [KERNEL, *(replace(KERNEL, key=f"k{n}") for n in random.Random(writer).sample(range(4), 2))]
    with job(db) as log:
        log.add_kernels(kernels)
        for number in numbers:
            name = f"{writer}.{number}"
            log.add_trial("k", replace(FAST, schedule=name), is_record=number % 2 == 0)
            acknowledge(name)
            if number % 3 == 1:
                log.add_plan(PLAN, {("k", name): "confirmed"})


def start(db, writer, numbers, gate=None):
    """The writer's process, and its acknowledgements."""
    reading, writing = os.pipe()
    if pid := os.fork():
        os.close(writing)
        return pid, os.fdopen(reading)
    try:
        if gate is not None:
            os.read(gate, 1)
        write(db, writer, numbers, lambda name: os.write(writing, f"{name}\n".encode()))
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def crowd(db):
    """Eight writers, set off together on a log that does not exist yet."""
    gate, opener = os.pipe()
    writers = [start(db, writer, range(15), gate) for writer in range(8)]
    os.write(opener, b"." * len(writers))
    names = [name for _, lines in writers for name in lines.read().split()]
    return {"acknowledged": names, "statuses": [os.waitpid(pid, 0)[1] for pid, _ in writers]}


def kills(db, count):
    """The first writers die before any trial, as they create the log. The later ones die at any point of a job."""
    chance, names, statuses = random.Random(0), [], []
    for writer in range(int(count)):
        pid, lines = start(db, writer, itertools.count())
        awaited = 0 if writer < 10 else chance.randrange(3)
        names += [lines.readline().strip() for _ in range(awaited)]
        time.sleep(chance.uniform(0, 0.005 if awaited else 0.025))
        os.kill(pid, signal.SIGKILL)
        statuses.append(os.waitpid(pid, 0)[1])
        with lines:
            names += lines.read().split()
    return {"acknowledged": names, "statuses": statuses}


def no_space(db, most_bytes):
    """No file may grow past a size, which holds for root too. Then none may grow at all, and the log is read."""
    names = []
    resource.setrlimit(resource.RLIMIT_FSIZE, (int(most_bytes), int(most_bytes)))
    try:
        write(db, 0, itertools.count(), names.append)
    except LogError as error:
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
        with open_log(db) as log:
            read = [trial.schedule for trial in log.trials("k", HERE)]
        return {"acknowledged": names, "error": str(error), "read": read}


if __name__ == "__main__":
    if "://" in sys.argv[2]:
        import psycopg  # noqa: F401
        import sqlalchemy.dialects.postgresql  # noqa: F401
    gc.freeze()  # Or each writer would copy every page that the collector visits.
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
