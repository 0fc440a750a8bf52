import itertools

import numpy as np
import pytest
from onnx_models import floats
from runtime_models import NEGATE, POSITIONS, TARGET, compiled

from tilewright.base.errors import InputError
from tilewright.compiler import model as runtime
from tilewright.compiler.advice import Advice, default_advisor
from tilewright.compiler.build.executable import Executable, distinct_kernels
from tilewright.compiler.runtime.image import Linked

# The branches give different shapes, so the condition has to be read.
BRANCH = """g (float[n] x, bool c) => (float[m] y) {
    squares = Mul(x, x)
    total = ReduceSum<keepdims = 0>(squares)
    positive = Greater(total, zero)
    taken = And(c, positive)
    y = If<then_branch = a () => (float[m] twice) { twice = Concat<axis = 0>(squares, x) },
           else_branch = b () => (float[m] once) { once = Neg(squares) }>(taken)
}"""
ZERO = {"zero": np.float32(0)}


def check_negate(model, *shape):
    np.testing.assert_array_equal(model.run({"x": floats(*shape)})["y"], -floats(*shape))


def test_one_variant_serves_all_sizes_from_one_up():
    model = compiled(NEGATE)
    assert model.compiles == 0
    for shape in itertools.product([1, 5, 2, 300, 17], [1, 3, 64, 2, 1001]):
        check_negate(model, *shape)
    assert model.compiles == 1
    for shape in [(0, 5), (0, 1), (4, 4)]:
        check_negate(model, *shape)
    assert model.compiles == 2


def test_a_decoder_with_a_growing_cache_compiles_once():
    model = compiled("""g (float[past, 4] cache, float[1, 4] token) => (float[total, 4] grown, float[1, 4] mixed) {
        grown = Concat<axis = 0>(cache, token)
        scores = Gemm<transB = 1>(token, grown)
        mixed = MatMul(scores, grown)
    }""")
    cache = np.zeros((0, 4), np.float32)
    for token in floats(40, 1, 4):
        cache, mixed = model.run({"cache": cache, "token": token}).values()
        np.testing.assert_allclose(mixed, token @ cache.T @ cache, rtol=1e-4, atol=1e-4)
    np.testing.assert_array_equal(cache, floats(40, 1, 4)[:, 0])
    assert model.compiles == 1


def test_a_second_compile_finds_its_schedules_and_code_in_the_cache(monkeypatch):
    check_negate(compiled(NEGATE), 6, 7)
    monkeypatch.setattr("tilewright.compiler.build.picks.default_schedule", None)
    monkeypatch.setattr("tilewright.compiler.backend.jit.compile_object", None)
    check_negate(compiled(NEGATE), 6, 7)


def test_variants_are_bounded_and_one_in_use_stays(monkeypatch):
    monkeypatch.setattr(runtime, "MOST_VARIANTS", 3)
    model = compiled(NEGATE, general=False)
    for shape in [(0, 0), (0, 1), (1, 0), (0, 5), (5, 0)]:
        check_negate(model, 4, 4)
        check_negate(model, *shape)
    assert (len(model.variants), model.compiles) == (3, 6)
    check_negate(model, 0, 0)
    assert model.compiles == 7


def test_a_count_that_depends_on_data_is_one_more_size():
    model, rng = compiled(POSITIONS), np.random.default_rng(0)
    for length in rng.integers(2, 12, 60):
        x = (rng.random(length) < 0.3).astype(np.float32)
        np.testing.assert_array_equal(model.run({"x": x})["y"], np.nonzero(x))
    assert model.compiles == 2  # For none, and for some.


def test_variants_that_part_after_a_read_compile_and_run_their_common_region_once(monkeypatch):
    model, calls, call = compiled(BRANCH, ZERO), [], Linked.call
    monkeypatch.setattr(Linked, "call", lambda self, arrays: calls.append(self) or call(self, arrays))
    for length, condition in [(3, True), (5, False), (9, True), (2, False)]:
        x = floats(length)
        calls.clear()
        result = model.run({"x": x, "c": condition})["y"]
        np.testing.assert_array_equal(result, np.concatenate([x * x, x]) if condition else -x * x)
        assert len(calls) == 2
    first, second = model.variants
    assert first.regions[0] is second.regions[0]


def test_a_profile_has_every_launch_of_every_region():
    model, inputs = compiled(BRANCH, ZERO), {"x": floats(4), "c": False}
    timed = model.profile(inputs)
    assert [launch for launch, _ in timed] == [x for r in model.variant_for(inputs).regions for x in r.program.launches]


def test_an_index_out_of_range_names_its_node_and_leaves_the_model_usable():
    model = compiled("g (float[n] x, int64[m] i) => (float[m] y) { [lookup] y = Gather(x, i) }")
    with pytest.raises(InputError, match="node 'lookup'"):
        model.run({"x": [1, 2, 3], "i": [0, 3]})
    assert model.run({"x": [1, 2, 3], "i": [0, -1]})["y"].tolist() == [1, 3]


def test_a_result_of_absurd_size_is_refused():
    model = compiled("g (int64[2] shape) => (float[a, b] y) { y = ConstantOfShape(shape) }")
    assert model.run({"shape": [2, 3]})["y"].shape == (2, 3)
    for shape in ([2**30, 2**30], [2**62, 2**62], [0, 2**62], [-1, 2]):
        with pytest.raises(InputError):
            model.run({"shape": shape})


def test_every_size_in_the_ranges_is_compiled_up_front():
    model = compiled(NEGATE, shapes={"x": (range(4), range(1, 20, 3))}, on_miss="error")
    compiles = model.compiles
    for shape in itertools.product(range(4), range(1, 20, 3)):
        check_negate(model, *shape)
    with pytest.raises(InputError, match=r"nothing was compiled for the inputs 'x' \[2, 0\]"):
        check_negate(model, 2, 0)
    assert model.compiles == compiles == 2


def test_sizes_outside_the_ranges_compile_on_demand_and_evict_none_from_up_front(monkeypatch):
    monkeypatch.setattr(runtime, "MOST_VARIANTS", 1)
    model = compiled(NEGATE, shapes={"x": (range(2, 9), range(2, 9))})
    for shape in [(0, 1), (1, 0), (50, 50)]:
        check_negate(model, *shape)
    assert (len(model.variants), model.compiles) == (2, 3)


def test_combinations_that_the_model_refuses_are_passed_over():
    graph = "g (float[a] x, float[b] y) => (float[c] z) { z = Add(x, y) }"
    model = compiled(graph, shapes={"x": (range(2, 30),), "y": (range(10, 90),)}, on_miss="error")
    assert model.run({"x": np.ones(12, np.float32), "y": np.ones(12, np.float32)})["z"].tolist() == [2] * 12
    with pytest.raises(InputError, match="broadcast"):
        compiled(graph, shapes={"x": (range(2, 5),), "y": (range(5, 9),)})


def test_ranges_that_need_too_many_variants_are_refused(monkeypatch):
    monkeypatch.setattr(runtime, "MOST_VARIANTS_UP_FRONT", 2)
    with pytest.raises(InputError, match="more than 2 variants"):
        compiled(NEGATE, shapes={"x": (range(3), range(3))})


def test_on_miss_error_covers_the_branch_that_the_samples_take():
    model = compiled(BRANCH, ZERO, inputs={"x": floats(3), "c": True}, on_miss="error")
    assert model.run({"x": floats(3, seed=1), "c": True})["y"].shape == (6,)
    with pytest.raises(InputError, match="the shapes that this data leads to"):
        model.run({"x": floats(3), "c": False})


def test_made_up_data_that_the_model_refuses_only_defers_the_compile():
    model = compiled("g (float[6] x, int64[3] shape) => (float[a, b, c] y) { y = Reshape(x, shape) }")
    assert model.run({"x": floats(6), "shape": [1, 2, 3]})["y"].shape == (1, 2, 3)


def test_made_up_data_never_enters_a_loop_that_might_not_end():
    graph = """g (int64 start) => (float[n] y) {
        going = Greater(start, zero)
        count = Loop<body = b (int64 i, bool c, int64 s) => (bool d, int64 t) {
            t = Sub(s, two)
            ended = Equal(t, two)
            d = Not(ended)
        }>(, going, start)
        shape = Unsqueeze(count, axis)
        y = ConstantOfShape(shape)
    }"""
    model = compiled(graph, {"zero": np.int64(0), "two": np.int64(2), "axis": np.array([0])})
    assert model.run({"start": 8})["y"].shape == (2,)


class Tuned:
    """An advisor with one advice for each of these numbers of rows. It records the hints that each is asked about."""

    def __init__(self, *rows):
        self.hints = {count: set() for count in rows}
        self.advice = {count: Advice(self.picker(count), shapes={"x": (count, 8)}) for count in rows}

    def picker(self, count):
        def pick(kernels):
            self.hints[count].update(hint for kernel in kernels for hint in kernel.hints)
            return default_advisor(TARGET, 2)({}).picker(kernels)

        return pick

    def __call__(self, shapes):
        return self.advice[min(self.advice, key=lambda count: abs(count - shapes["x"][0]))]


ROW_SUMS = "g (float[rows, 8] x) => (float[rows, 1] y) { y = ReduceSum(x, axis) }"
AXIS = {"axis": np.array([1])}


def test_a_run_uses_the_advice_nearest_to_its_size_at_the_sizes_that_were_tuned():
    advisor = Tuned(10, 100)
    model = compiled(ROW_SUMS, AXIS, advisor=advisor)
    for rows, nearest in [(7, 10), (90, 100), (30, 10), (500, 100)]:
        x = np.ones((rows, 8), np.float32)
        assert model.run({"x": x})["y"].tolist() == [[8]] * rows
        assert model.variant_for({"x": x}).advice is advisor.advice[nearest]
    assert model.compiles == 1  # The first stood in for the second.
    assert advisor.hints == {10: {7, 10}, 100: {100}}  # The general variant is planned for the first call.
    assert model.run({"x": np.ones((1, 8), np.float32)})["y"].tolist() == [[8]]


def test_ranges_are_compiled_for_every_advice_in_them():
    advisor = Tuned(10, 100, 5000)
    model = compiled(ROW_SUMS, AXIS, advisor=advisor, shapes={"x": (range(2, 200), 8)}, on_miss="error")
    assert {variant.advice for variant in model.variants} == {advisor.advice[10], advisor.advice[100]}
    assert model.variant_for({"x": floats(4000, 8)}) in model.variants


def test_a_sketch_builds_no_code_and_runs_under_any_picks():
    x = floats(4, 8)
    model = compiled(NEGATE, inputs={"x": x}, lazy=True, advisor=lambda _: Advice(pytest.fail))
    (sample,) = model.sketch({"x": x})
    program = sample.region.program
    picks = default_advisor(TARGET, 1)({}).picker(distinct_kernels(program))
    (result,) = Executable(program, picks, TARGET, 1).run(sample.inputs, sample.sizes)
    np.testing.assert_array_equal(result.view(np.float32).reshape(4, 8), -x)
    assert model.compiles == 0
