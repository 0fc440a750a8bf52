import gc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from runtime_models import TARGET

from tilewright.base.errors import InputError
from tilewright.compiler.advice import Pick
from tilewright.compiler.build import code
from tilewright.compiler.build.executable import Executable, distinct_kernels
from tilewright.compiler.build.kernel import CompiledKernel
from tilewright.compiler.ir import dim
from tilewright.compiler.ir.dim import Axis, Symbol
from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.expr import as_expr
from tilewright.compiler.ir.graph import Routine, lazy_constant, loop_counter
from tilewright.compiler.ir.kernel import Kernel
from tilewright.compiler.ir.loops import Buffer, Builder
from tilewright.compiler.ir.program import Copy, Launch, Loop, Program, Storage
from tilewright.compiler.runtime.weights import PackedWeights
from tilewright.compiler.schedule.schedule import Schedule

SCHEDULE = Schedule((), 1, 2, ())
A, B = Symbol("a", 5, 2), Symbol("b", 7, 2)


def routine(element, role="input", hint=5):
    """The kernel `y[i] = element(x[i], k)` for each i below n. Its sizes are n and k."""
    n, k = Symbol("n", hint, 0), Symbol("k", 0, -float("inf"))
    x, y = Buffer(DType.I64, (n,), "x", role), Buffer(DType.I64, (n,), "y", "output")
    task, builder = Axis("task", n), Builder()
    builder.store(y[task], element(x[task], as_expr(k)))
    return Kernel((x, y), (n, k), (), (), Routine("test", (y,), task, builder.block))


SHIFT = routine(lambda x, k: x + k)


def shift(source, target, count, by):
    return Launch(SHIFT, (source, target), (count, by), (), ())


def build(inputs, outputs, *steps, **shared):
    program = Program(tuple(inputs), tuple(outputs), steps)
    return Executable(program, [Pick(SCHEDULE, "default", "")] * len(distinct_kernels(program)), TARGET, 2, **shared)


def run(executable, *inputs, **sizes):
    return [out.view(np.int64).tolist() for out in executable.run([np.array(x, np.int64) for x in inputs], sizes)]


def grown(children):
    def pairs(combine):
        return st.builds(combine, children, children)

    divided = st.builds(lambda a, b: a // b, children, st.sampled_from([3, 8, A, A + B]))
    return pairs(lambda a, b: a - b) | pairs(lambda a, b: a * b) | pairs(dim.least) | pairs(dim.greatest) | divided


@given(st.recursive(st.sampled_from([A, B, -3, 1, 10]), grown, max_leaves=8), st.integers(2, 50), st.integers(2, 50))
def test_the_driver_computes_sizes_as_python_does(size, a, b):
    x, y = Storage(8), Storage(8)
    assert run(build([x], [y], shift(x, y, 1, size)), [0], a=a, b=b) == [[dim.value_of(size, {"a": a, "b": b})]]


def test_intermediate_values_of_unrelated_sizes_never_overlap():
    x, y, out_x, out_y = (Storage(8 * size) for size in (A, B, A, B))
    first, second, third, fourth = (Storage(8 * size) for size in (A, B, B, A))
    steps = [shift(x, first, A, 1), shift(y, second, B, 2), shift(first, fourth, A, 3), shift(second, third, B, 4)]
    executable = build([x, y], [out_x, out_y], *steps, shift(fourth, out_x, A, 0), shift(third, out_y, B, 0))
    for a, b in [(5, 7), (3000, 2), (2, 3000), (9, 9)]:
        assert run(executable, range(a), range(b), a=a, b=b) == [list(range(4, a + 4)), list(range(6, b + 6))]


def test_nested_loops_count_their_steps_and_copies_land_at_their_offsets():
    outer, inner = loop_counter(), loop_counter()
    x, cell, table = Storage(8), Storage(8), Storage(8 * A * B + 8)
    body = shift(x, cell, 1, 100 * outer + inner), Copy(cell, table, 8 * (outer * B + inner), 8)
    executable = build(
        [x], [table], Copy(None, table, 0, table.bytes), Loop(outer, A, None, (Loop(inner, B, None, body),))
    )
    assert run(executable, [1], a=2, b=3) == [[1, 2, 3, 101, 102, 103, 0]]
    assert len(executable.profile([np.ones(1, np.int64)], {"a": 2, "b": 3})) == 1


@pytest.mark.parametrize(("start", "trips", "end"), [(5, 2**62, 0), (5, 2, 3), (0, 9, 0), (5, 0, 5), (5, -1, 5)])
def test_a_loop_ends_with_its_trips_or_its_flag(start, trips, end):
    x, state, update, y = (Storage(8) for _ in range(4))
    loop = Loop(loop_counter(), trips, state, (shift(state, update, 1, -1), Copy(update, state, 0, 8)))
    assert run(build([x], [y], Copy(x, state, 0, 8), loop, Copy(state, y, 0, 8)), [start]) == [[end]]


def test_ten_thousand_launches():
    values = [Storage(8 * A) for _ in range(10_001)]
    executable = build(values[:1], values[-1:], *map(shift, values, values[1:], [A] * 10_000, [1] * 10_000))
    assert run(executable, [0, 1, 2], a=3) == [[10_000, 10_001, 10_002]]


def test_a_fault_raises_the_message_of_its_own_launch():
    checked = routine(lambda x, k: x.checked(x >= 0, 1).checked(x < k, 2))
    x, middle, y = (Storage(8 * A) for _ in range(3))
    first = Launch(checked, (x, middle), (A, 100), ("negative", "100 or more"), ())
    executable = build([x], [y], first, Launch(checked, (middle, y), (A, 10), ("unreachable", "10 or more"), ()))
    for bad, message in [(-1, "negative"), (100, "100 or more"), (10, "10 or more")]:
        with pytest.raises(InputError, match=f"^{message}$"):
            run(executable, [0, 1, 2, 3, bad], a=5)
    assert run(executable, [1, 2], a=2) == [[1, 2]]


@pytest.mark.parametrize(("a", "message"), [(2**14, "GiB"), (2**31 - 1, "64 bits")])
def test_absurd_sizes_are_refused_before_anything_is_allocated(a, message):
    y, huge = Storage(8), Storage(A * A * A * A)
    executable = build([], [y], Copy(None, huge, 0, huge.bytes), Copy(huge, y, 0, 8))
    with pytest.raises(InputError, match=message):
        run(executable, a=a)
    assert run(executable, a=2) == [[0]]


def test_an_absurd_static_size_is_refused_when_compiling():
    with pytest.raises(InputError, match="GiB"):
        build([], [], Copy(None, Storage(2**60), 0, 1))


def test_executables_share_a_weight_for_as_long_as_one_of_them_lives():
    loads, weights = [], PackedWeights()
    weight = lazy_constant(DType.I64, (200,), lambda: loads.append(None) or np.arange(200))
    y, kernel = Storage(1600), routine(lambda x, k: x + k, "constant")

    def adding(k):
        return build([], [y], Launch(kernel, (weight, y), (200, k), (), ()), weights=weights)

    first, second = adding(1), adding(2)
    del first
    assert run(second) == [list(range(2, 202))]
    assert len(loads) == 1
    del second
    gc.collect()
    assert run(adding(3)) == [list(range(3, 203))]
    assert len(loads) == 2


def test_a_family_is_lowered_once_whatever_its_hints(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CACHE", str(tmp_path))
    CompiledKernel(SHIFT, SCHEDULE, TARGET, use_cache=False)
    assert not list(tmp_path.rglob("code"))
    CompiledKernel(SHIFT, SCHEDULE, TARGET)
    monkeypatch.setattr(code, "lower", None)
    kernel = CompiledKernel(routine(lambda x, k: x + k, hint=9), SCHEDULE, TARGET, threads=2, sizes=(9, 4))
    arrays = kernel.pack([np.arange(9), np.zeros(9, np.int64)])
    assert kernel.launch(arrays) == 0
    assert arrays[1].tolist() == list(range(4, 13))


def test_timing_launches_on_every_set_in_every_round():
    kernel = CompiledKernel(SHIFT, SCHEDULE, TARGET, sizes=(3, 1))
    first, second = np.zeros(3, np.int64), np.zeros(3, np.int64)
    kernel.time([[first, first], [second, second]], rounds=10)
    assert second.tolist() == [10] * 3
    with pytest.raises(ValueError, match="24 contiguous bytes"):
        kernel.launch([first[:2], second])
