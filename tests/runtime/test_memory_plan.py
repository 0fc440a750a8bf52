import itertools
import random

import pytest

from tilewright.compiler.build.memory_plan import plan_memory, planned_bytes
from tilewright.compiler.ir.dim import Symbol
from tilewright.compiler.ir.graph import loop_counter
from tilewright.compiler.ir.program import Copy, Loop, Program, Storage


def random_steps(rng, visible, depth):
    """Each copy reads a value that has been written, and writes a new one or one from before."""
    visible, steps = list(visible), []
    for _ in range(rng.randint(2, 8)):
        if depth and rng.random() < 0.3:
            proceed = rng.choice([None, rng.choice(visible)])
            steps.append(Loop(loop_counter(), 2, proceed, random_steps(rng, visible, depth - 1)))
        else:
            target = rng.choice(visible) if rng.random() < 0.2 else Storage(rng.choice([1, 64, 100, 300]))
            steps.append(Copy(rng.choice(visible), target, 0, 1))
            visible.append(target)
    return tuple(steps)


def replay(steps, home, holder):
    """Fails if a value is read after another has taken its place."""
    for step in steps:
        if isinstance(step, Copy):
            assert holder[home[step.source]] is step.source
            assert step.source is step.target or home[step.source] != home[step.target]
            holder[home[step.target]] = step.target
            continue
        for _ in range(step.trips):
            assert step.proceed is None or holder[home[step.proceed]] is step.proceed
            replay(step.body, home, holder)


@pytest.mark.parametrize("seed", range(5))
def test_no_value_is_overwritten_before_its_last_read(seed):
    rng = random.Random(seed)
    for _ in range(200):
        given = Storage(64)
        program = Program((given,), (), random_steps(rng, [given], 3))
        home = {storage: n for n, slot in enumerate(plan_memory(program)) for storage in slot}
        assert given not in home
        replay(program.steps, home | {given: -1}, {-1: given})


def chain(sizes):
    values = [Storage(size) for size in sizes]
    steps = tuple(Copy(source, target, 0, 1) for source, target in itertools.pairwise(values))
    return Program(tuple(values[:1]), tuple(values[-1:]), steps)


def test_a_long_chain_needs_two_slots():
    assert planned_bytes(plan_memory(chain([1000] * 10_000))) == 2 * 1024
    assert len(plan_memory(chain([Symbol("n", 8, 2) * 64] * 100))) == 2


def test_small_results_that_live_long_do_not_each_hold_a_large_slot():
    result, steps, smalls = Storage(1), [], [Storage(4) for _ in range(100)]
    for small in smalls:
        first, second = Storage(1 << 20), Storage(1 << 20)
        steps += [Copy(None, first, 0, 1), Copy(first, second, 0, 1), Copy(second, small, 0, 1)]
    steps += [Copy(small, result, 0, 1) for small in smalls]
    assert planned_bytes(plan_memory(Program((), (result,), tuple(steps)))) == (2 << 20) + 100 * 64


def test_the_memory_freed_last_is_used_first():
    result, cold, hot, new = (Storage(64) for _ in range(4))
    steps = [Copy(None, cold, 0, 1), Copy(cold, hot, 0, 1), Copy(hot, result, 0, 1), Copy(None, new, 0, 1)]
    assert [hot, new] in plan_memory(Program((), (result,), tuple(steps)))
