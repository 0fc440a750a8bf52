import os
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from tilewright import TilewrightError
from tilewright.bench import rounds
from tilewright.bench.engines import BenchCase, Engine, OnnxRuntime
from tilewright.bench.probe import probe
from tilewright.bench.process import Process
from tilewright.inspect.agreement import Criterion

REFERENCE = np.float32([100, -1, 0, np.inf, np.nan])


def agrees(actual, expected=REFERENCE, **criterion):
    return all(each.agrees for each in Criterion(**criterion).judge({"y": actual}, {"y": expected}))


def moved(position, value):
    return np.where(np.arange(len(REFERENCE)) == position, np.float32(value), REFERENCE)


def test_the_difference_is_relative_to_the_largest_finite_magnitude():
    assert agrees(REFERENCE)
    assert agrees(moved(2, 0.009))
    assert not agrees(moved(2, 0.011))
    assert agrees(moved(2, 0.011), tolerance=1e-3)


@pytest.mark.parametrize(
    "actual",
    [moved(2, np.nan), moved(3, -np.inf), moved(4, 0), REFERENCE[None], REFERENCE.astype(float), [REFERENCE], None],
)
def test_no_criterion_forgives_another_shape_or_type_or_special_value(actual):
    assert not agrees(actual, tolerance=1)
    assert not agrees(actual, cosine=0.5)


def test_integers_agree_only_exactly():
    assert not agrees(np.int64([2**60 + 1]), np.int64([2**60]))


def test_empty_and_zero_outputs():
    assert agrees(np.zeros(0), np.zeros(0))
    assert agrees(np.zeros(3), np.zeros(3), cosine=0.99)
    assert not agrees(np.full(3, 1e-9), np.zeros(3))


def test_cosine_replaces_the_tolerance():
    assert agrees(moved(2, 10), cosine=0.99)
    assert not agrees(moved(2, 20), cosine=0.99)


def test_engines_take_turns_and_are_compared_within_each_round():
    turns, times = [], iter([1, 2, 10, 30, 4, 4])

    def fake(name):
        return SimpleNamespace(engine=SimpleNamespace(name=name), ask=lambda *_: turns.append(name) or next(times))

    ours, theirs = rounds.take_turns([fake("ours"), fake("theirs")], None, 3, 1).values()
    assert turns == ["ours", "theirs"] * 3
    assert rounds.Spread.of_speed(ours, theirs) == rounds.Spread(median=2, low=1, high=3)


class Idle(Engine):
    name = "idle"

    def interpreter(self):
        return sys.executable, {"PYTHONPATH": str(Path(__file__).parent)}

    def import_libraries(self):
        print("noise")

    def open(self, workload):
        raise ZeroDivisionError("last words")


def own_id(_):
    return os.getpid()


def test_a_process_is_stopped_between_questions_and_gone_afterwards():
    with closing(Process(Idle())) as process:
        for _ in range(2):
            child, deadline = process.ask(own_id), time.monotonic() + 30
            while os.waitid(os.P_PID, child, os.WSTOPPED | os.WNOHANG | os.WNOWAIT) is None:
                assert time.monotonic() < deadline
                time.sleep(0.01)
    with pytest.raises(ProcessLookupError):
        os.kill(child, 0)


def test_a_process_starts_without_the_libraries_whose_cost_it_reports():
    code = "import sys, tilewright.bench.probe; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-P", "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"numpy", "tilewright.compiler"} & set(modules.split())


def test_a_crash_is_reported_with_its_last_words():
    with pytest.raises(TilewrightError, match=r"idle ended with status 1\. ZeroDivisionError: last words"):
        probe(Idle(), BenchCase("", {}, 1))


def test_an_engines_refusal_reaches_the_caller(tmp_path):
    with pytest.raises(TilewrightError, match="ONNX Runtime cannot load"):
        probe(OnnxRuntime(), BenchCase(str(tmp_path / "missing.onnx"), {}, 1))
