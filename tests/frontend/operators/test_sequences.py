"""Sequences and optionals agree with ONNX Runtime."""

import numpy as np
import pytest
from onnx_models import check, floats, parse, run

from tilewright.base.errors import TilewrightError

EDITS = parse(
    """g (seq(float[N]) s, float[M] x, int64 i, int64 j) => (seq(float[]) b, float[] at, int64 n, float[] joined) {
        a = SequenceInsert(s, x, i)
        at = SequenceAt(a, j)
        b = SequenceErase(a, j)
        n = SequenceLength(b)
        joined = ConcatFromSequence<axis = 0>(a)
    }"""
)


def edit(i, j):
    return {"s": [floats(2), floats(2, seed=1)], "x": floats(3), "i": np.array(i), "j": np.array(j)}


def test_positions_count_from_either_end():
    check(EDITS, edit(0, 2), edit(2, -3), edit(-1, 1))


@pytest.mark.parametrize(("i", "j", "op"), [(3, 0, "Insert"), (-3, 0, "Insert"), (0, 3, "At"), (0, -4, "At")])
def test_a_position_outside_is_an_error(i, j, op):
    with pytest.raises(TilewrightError, match=rf"\(Sequence{op}\): position"):
        run(EDITS, edit(i, j))


@pytest.mark.parametrize(("split", "keep"), [(None, 0), (None, 1), (2, 1), (9, 1), ([1, 0, 4], 1)])
def test_split_to_sequence(split, keep):
    operands, constants = ("x", {}) if split is None else ("x, split", {"split": split})
    text = f"g (float[N, M] x) => (seq(float[]) y) {{ y = SplitToSequence<axis = -1, keepdims = {keep}>({operands}) }}"
    check(parse(text, **constants), {"x": floats(2, 5)})


def test_a_loop_builds_a_sequence_that_is_mapped_and_stacked():
    model = parse(
        """g (float[N] x, int64 n) => (float[] y) {
            none = SequenceEmpty()
            all = Loop(n, "", none) <body = b (int64 i, bool go, seq(float[]) s) => (bool on, seq(float[]) t) {
                on = Identity(go) f = Cast<to = 1>(i) e = Add(x, f) t = SequenceInsert(s, e)
            }>
            mapped = SequenceMap(all, x) <body = m (float[] p, float[] q) => (float[] r) { r = Mul(p, q) }>
            y = ConcatFromSequence<axis = -1, new_axis = 1>(mapped)
        }"""
    )
    check(model, {"x": floats(4), "n": np.array(3)}, {"x": floats(5), "n": np.array(1)})


def test_an_optional_may_be_empty():
    model = parse(
        """g (optional(float[3]) o, float[3] x) => (float[3] y) {
            has = OptionalHasElement(o)
            y = If(has) <then_branch = a () => (float[3] t) { t = OptionalGetElement(o) },
                         else_branch = b () => (float[3] t) { t = Neg(x) }>
        }"""
    )
    check(model, {"o": floats(3, seed=1), "x": floats(3)}, {"o": None, "x": floats(3)}, {"x": floats(3)})
    with pytest.raises(TilewrightError, match="holds no value"):
        run(parse("g (optional(float[3]) o) => (float[3] y) { y = OptionalGetElement(o) }"), {"o": None})
