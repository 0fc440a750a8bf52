"""Compare random graphs with ONNX Runtime, and print a minimal graph for each failure."""

import argparse
import os
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from fuzz.generator import MOST_STEPS, generate
from fuzz.judge import Fault, find_fault
from fuzz.sandbox import Sandbox, WorkerError
from fuzz.shrinking import shrink

PROGRESS_EVERY = 100


def judge(sandbox, case):
    try:
        return sandbox.call(find_fault, case)
    except WorkerError as error:
        return Fault(str(error), "")


def report(sandbox, seed, case, fault, folder):
    def still_fails(simpler):
        return (found := judge(sandbox, simpler)) and found.kind == fault.kind

    case = shrink(case, still_fails)
    print(f"{(judge(sandbox, case) or fault).detail}\n{case.text()}\n", flush=True)
    if folder:
        case.save(folder, f"seed{seed}")


def run(sandbox, seeds, steps, shrink_limit, folder):
    """The failing seeds, by kind of fault."""
    failures = defaultdict(list)
    for done, seed in enumerate(seeds, 1):
        try:
            case = sandbox.call(generate, seed, steps)
        except WorkerError as error:
            failures[f"{error} while generating"].append(seed)
            continue
        if fault := judge(sandbox, case):
            failures[fault.kind].append(seed)
            print(f"seed {seed}: {fault.kind}", flush=True)
            if len(failures[fault.kind]) <= shrink_limit:
                report(sandbox, seed, case, fault, folder)
        if done % PROGRESS_EVERY == 0:
            print(f"{done} of {len(seeds)} graphs", file=sys.stderr)
    return failures


def seed_range(text):
    first, _, end = text.partition(":")
    return range(int(first), int(end or int(first) + 1))


def main():
    parser = argparse.ArgumentParser("python -m fuzz", description=__doc__)
    parser.add_argument("seeds", nargs="+", type=seed_range, help="a seed such as 17, or a range such as 0:1000")
    parser.add_argument("--steps", type=int, default=MOST_STEPS, metavar="N", help="layers in a graph, at most")
    parser.add_argument("--shrink", type=int, default=5, metavar="N", help="failures to shrink of each kind")
    parser.add_argument("--save", type=Path, metavar="FOLDER", help="write each minimal model and its inputs here")
    arguments = parser.parse_args()
    seeds = [seed for span in arguments.seeds for seed in span]
    with tempfile.TemporaryDirectory() as scratch, Sandbox() as sandbox:
        os.environ.update(TILEWRIGHT_CACHE=scratch, TILEWRIGHT_DB=str(Path(scratch, "absent.db")))
        failures = run(sandbox, seeds, arguments.steps, arguments.shrink, arguments.save)
    for kind, failed in failures.items():
        print(f"{kind}: seeds", *failed)
    print(f"{len(seeds) - sum(map(len, failures.values()))} of {len(seeds)} graphs agree")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
