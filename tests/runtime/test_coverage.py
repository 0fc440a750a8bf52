import itertools

from hypothesis import given
from hypothesis import strategies as st

from tilewright.compiler.ir import dim
from tilewright.compiler.ir.dim import Symbol
from tilewright.compiler.ir.guards import Guard
from tilewright.compiler.runtime.coverage import SizeCoverage
from tilewright.compiler.runtime.signature import Free
from tilewright.compiler.runtime.variant import Entrance

A, B = Symbol("a", 5, 2), Symbol("b", 7, 2)
SLACKS = [A - B, 9 - A, A % 4, A * B - 30, (A + 1) // 2 - B // 3, dim.least(A, 6) - B, 2**63 - 1 - A, A + 2**63 - 1]


def remaining(coverage):
    """Each point that is still uncovered, by covering them one at a time."""
    while (point := coverage.uncovered()) is not None:
        yield point
        a, b = point
        coverage.cover(Entrance((), "ab", [Guard(A - a), Guard(a - A), Guard(B - b), Guard(b - B)]))


@given(st.lists(st.builds(Guard, st.sampled_from(SLACKS), st.booleans()), max_size=3))
def test_exactly_the_sizes_that_fail_a_guard_stay_uncovered(guards):
    ranges = range(7, 11), range(3, 12, 4)
    coverage = SizeCoverage([Free("x.0", "a"), Free("x.1", "b")], ranges)
    coverage.cover(Entrance((), "ab", guards))
    failing = [(a, b) for a, b in itertools.product(*ranges) if not all(g.holds({"a": a, "b": b}) for g in guards)]
    assert sorted(remaining(coverage)) == failing


def test_sizes_of_one_name_move_together_and_nameless_ones_do_not():
    named = SizeCoverage([Free("x.0", "n"), Free("y.0", "n")], [range(2, 5)] * 2)
    nameless = SizeCoverage([Free("x.0", None), Free("y.0", None)], [range(2, 5)] * 2)
    assert sorted(remaining(named)) == [(2, 2), (3, 3), (4, 4)]
    assert len(list(remaining(nameless))) == 9
