import ctypes
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from runtime_models import TARGET

from tilewright.compiler.backend import jit
from tilewright.compiler.build.code import SLICE_POINTS, Interface
from tilewright.compiler.build.driver import machine_ir
from tilewright.compiler.build.script import ScriptWriter
from tilewright.compiler.runtime import host
from tilewright.compiler.runtime.library import Library
from tilewright.compiler.runtime.linker import link
from tilewright.compiler.target import ARCHITECTURES, INSTRUCTION_SETS

# For each task: counts[task] += 1, without atomics, and homes[task] = scratch. A negative count is fault 7.
# The first task waits until the word at `gate` is not 0.
COUNT = """
define i32 @count(ptr %buffers, ptr %sizes, i64 %begin, i64 %end, ptr %scratch) {
entry:
  %all = load [3 x ptr], ptr %buffers
  %counts = extractvalue [3 x ptr] %all, 0
  %homes = extractvalue [3 x ptr] %all, 1
  %gate = extractvalue [3 x ptr] %all, 2
  %first = icmp eq i64 %begin, 0
  br i1 %first, label %wait, label %task
wait:
  %open = load atomic i64, ptr %gate acquire, align 8
  %closed = icmp eq i64 %open, 0
  br i1 %closed, label %wait, label %task
task:
  %n = phi i64 [%begin, %entry], [%begin, %wait], [%next, %fine]
  %count = getelementptr i64, ptr %counts, i64 %n
  %home = getelementptr i64, ptr %homes, i64 %n
  %before = load i64, ptr %count
  %after = add i64 %before, 1
  store i64 %after, ptr %count
  store ptr %scratch, ptr %home
  %bad = icmp slt i64 %before, 0
  br i1 %bad, label %fault, label %fine
fault:
  ret i32 7
fine:
  %next = add i64 %n, 1
  %more = icmp slt i64 %next, %end
  br i1 %more, label %task, label %return
return:
  ret i32 0
}
"""
LIBRARY = Library(link([jit.compile_object(COUNT, TARGET)]))
OPEN = np.ones(1, np.int64)


def count(counts, grain, threads, rounds=1, gate=OPEN, parallel=True, points=0):
    homes, script = np.zeros_like(counts), ScriptWriter()
    buffers = [script.argument(n) for n in range(3)]
    with script.loop(rounds):
        script.launch(
            3, LIBRARY["count"], Interface((), len(counts), grain, parallel, 100, (), points), buffers, (), threads
        )
    return script.finish([])((counts, homes, gate)), homes


@given(tasks=st.integers(0, 300), grain=st.integers(1, 40), threads=st.integers(1, 9), slices=st.integers(0, 30))
def test_every_task_runs_exactly_once_with_scratch_of_a_participant(tasks, grain, threads, slices):
    counts = np.zeros(tasks, np.int64)
    status, homes = count(counts, grain, threads, rounds=50, points=slices * SLICE_POINTS)
    assert status == 0
    assert (counts == 50).all()
    distinct = np.unique(homes)
    assert len(distinct) <= threads
    assert (distinct % 64 == 0).all()
    assert (np.diff(distinct) >= 100).all()
    assert (distinct - distinct[:1] < 128 * threads).all()


def test_workers_take_part_even_after_they_have_slept():
    for _ in range(20):
        counts = np.zeros(2, np.int64)
        # The first task waits for the second, so one thread alone would never finish.
        count(counts, 1, 2, gate=counts[1:])
        assert counts.tolist() == [1, 1]
        time.sleep(0.002)


def test_workers_follow_the_callers_rounding_mode():
    """It shares a register with flushing to zero, which the C library has no function for."""
    divides = COUNT.replace(
        "store ptr %scratch, ptr %home",
        "%one = sitofp i64 %after to double\n%third = fdiv double %one, 3.0\nstore double %third, ptr %home",
    )
    library, script = Library(link([jit.compile_object(divides, TARGET)])), ScriptWriter()
    buffers = [script.argument(n) for n in range(3)]
    script.launch(0, library["count"], Interface((), 2, 1, True, 0, ()), buffers, (), 2)
    run, libm = script.finish([]), ctypes.CDLL("libm.so.6")
    upward = {"x86_64": 0x800, "aarch64": 0x400000}[TARGET.architecture]
    for mode, third in [(0, 1 / 3), (upward, np.nextafter(1 / 3, 1)), (0, 1 / 3)]:
        counts, thirds = np.zeros(2, np.int64), np.zeros(2)
        libm.fesetround(mode)
        try:
            run((counts, thirds, counts[1:]))  # Each thread takes one task.
        finally:
            libm.fesetround(0)
        assert thirds.tolist() == [third, third]


def test_a_serial_kernel_stays_on_one_thread():
    _, homes = count(np.zeros(5000, np.int64), 1, 4, parallel=False)
    assert len(set(homes)) == 1


def test_more_tasks_than_a_range_can_number():
    counts = np.zeros(2**24 + 3, np.int64)
    count(counts, 1, 2)
    assert (counts == 1).all()


@pytest.mark.parametrize("threads", [1, 4])
@pytest.mark.parametrize("task", [0, 57, 99])
def test_a_fault_stops_the_script_names_its_launch_and_leaves_the_pool_usable(threads, task):
    counts = np.zeros(100, np.int64)
    counts[task] = -5
    assert count(counts, 1, threads, rounds=3)[0] == (3 << 32 | 7)
    assert counts.max() <= 1
    assert count(np.zeros(100, np.int64), 1, threads)[0] == 0


def test_concurrent_callers_with_more_threads_than_cores():
    def call(number):
        counts = np.zeros(20 + number, np.int64)
        count(counts, 1 + number % 3, 2 + number % 15, rounds=2000)
        return set(counts)

    with ThreadPoolExecutor(4) as callers:
        assert list(callers.map(call, range(16))) == [{2000}] * 16


@pytest.mark.parametrize("name", [n for n, s in INSTRUCTION_SETS.items() if ARCHITECTURES[s.architecture].has_system])
def test_the_driver_compiles_for_every_target_with_threads(name):
    target = host.any_target(name)
    assert jit.compile_object(machine_ir(target.architecture, "pool", "python"), target)
