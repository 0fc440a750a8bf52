"""The service's lookup route under a steady load, on the log of `log_scale.py`: 200 models of 50 kernels, two CPUs.

The records are copies of a real job's. Requests leave on a fixed schedule, whether or not earlier ones have been
answered, and latency counts from that schedule. Each opens a new connection and sends a token, as `compile` does, for
a model picked at random. The client shares the machine with the service. The rate counts as held if no request fails
and the median stays under 100 ms, so that no queue is growing.
"""

import argparse
import asyncio
import os
import random
import secrets
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from log_scale import FIRST, JOBS, KERNELS_EACH, grow, tune_a_model
from tables import print_machine, print_table

import tilewright
from tilewright.base.text import show_seconds

HOST, GOAL, TIMEOUT = "127.0.0.1", 200, 10.0
TOKEN = secrets.token_hex(16)
CHANGE_SECONDS = KEEPING_UP_SECONDS = 0.1
NEW_VERDICT = "UPDATE records SET verdict = iif(verdict = 'confirmed', 'rejected', 'confirmed') WHERE kernel_id = ?"


@contextmanager
def serving(db: Path) -> Iterator[int]:
    command = [sys.executable, "-m", "tilewright", "serve", "--host", HOST, "--port", "0", "--db", str(db)]
    tokens = {"TILEWRIGHT_READ_TOKEN": TOKEN, "TILEWRIGHT_WRITE_TOKEN": secrets.token_hex(16)}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=os.environ | tokens) as service:
        try:
            assert service.stdout is not None
            yield int(service.stdout.readline().rpartition(":")[2])
        finally:
            service.terminate()


@dataclass(frozen=True)
class Answer:
    seconds: float
    bytes: int


async def look_up(port: int, structure: str, due: float) -> Answer | None:
    """None for anything but a whole export with a plan in it."""
    head = f"Host: {HOST}\r\nAuthorization: Bearer {TOKEN}\r\nConnection: close"
    try:
        async with asyncio.timeout(TIMEOUT):
            reader, writer = await asyncio.open_connection(HOST, port)
            with closing(writer):
                writer.write(f"GET /v1/models/{structure}/records HTTP/1.1\r\n{head}\r\n\r\n".encode())
                text = await reader.read()
    except OSError:
        return None
    is_whole = text.startswith(b"HTTP/1.1 200") and text.endswith(b'{"type":"end"}\n') and b'"type":"plan"' in text
    return Answer(time.perf_counter() - due, len(text)) if is_whole else None


async def load(port: int, structures: list[str], rate: int, seconds: float) -> list[Answer | None]:
    start, pick, requests = time.perf_counter(), random.Random(0).choice, []
    for number in range(round(rate * seconds)):
        due = start + number / rate
        await asyncio.sleep(due - time.perf_counter())
        requests.append(asyncio.create_task(look_up(port, pick(structures), due)))
    return await asyncio.gather(*requests)


async def keep_changing(db: Path) -> None:
    """As a job would, so that its model's records have to be exported again and again."""
    with closing(sqlite3.connect(db, isolation_level=None)) as log:
        log.execute("PRAGMA synchronous = NORMAL")
        while True:
            log.execute(NEW_VERDICT, [FIRST + random.randrange(KERNELS_EACH)])
            await asyncio.sleep(CHANGE_SECONDS)


def row(case: str, rate: int, answers: list[Answer | None]) -> list[object]:
    good = [answer for answer in answers if answer is not None]
    seconds = [answer.seconds for answer in good] or [TIMEOUT]
    size = f"{np.median([answer.bytes for answer in good] or [0]) / 1000:.0f} kB"
    times = map(show_seconds, np.percentile(seconds, [50, 99, 100]))
    errors = len(answers) - len(good)
    is_held = errors == 0 and bool(np.median(seconds) < KEEPING_UP_SECONDS)
    return [case, rate, len(answers), errors, *times, size, "yes" if is_held else "no"]


async def measure(db: Path, port: int, rates: list[int], seconds: float) -> None:
    structures = [model.structure for model in tilewright.TuningLog(db).models()]
    rows = [row("just started, nothing cached", GOAL, await load(port, structures, GOAL, seconds))]
    for rate in rates:
        rows.append(row("steady", rate, await load(port, structures, rate, seconds)))
    changing = asyncio.create_task(keep_changing(db))
    rows.append(row(f"a record changes every {CHANGE_SECONDS} s", GOAL, await load(port, structures, GOAL, seconds)))
    if not changing.cancel():
        changing.result()
    headers = ["Case", "Requests a second", "Requests", "Errors", "Median", "99th percentile", "Slowest", "Answer"]
    print_table([*headers, "Held"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=15, help="of each case")
    parser.add_argument("--rates", type=int, nargs="*", default=[GOAL, 2 * GOAL], help="of the steady cases")
    parser.add_argument("--trials", type=int, default=JOBS * KERNELS_EACH)
    options = parser.parse_args()
    print_machine("fastapi", "uvicorn")
    with tempfile.TemporaryDirectory() as folder:
        tune_a_model(Path(folder, "net.onnx"), seed := Path(folder, "seed.db"))
        db = grow(seed, Path(folder, "log.db"), options.trials)
        with serving(db) as port:
            asyncio.run(measure(db, port, options.rates, options.seconds))


if __name__ == "__main__":
    main()
