"""What a compiled model takes and gives: inputs, `shapes`, and `out`."""

import numpy as np
import pytest
from onnx_models import floats
from runtime_models import ADD, NEGATE, POSITIONS, compiled

from tilewright.base.errors import InputError

X, Y = floats(4, 3, seed=1), floats(4, 3, seed=2)


@pytest.fixture(scope="module")
def add():
    return compiled(ADD)


def unaligned(array):
    moved = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    moved[...] = array
    return moved


def read_only(array):
    return np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape)


def strided(array):
    return np.repeat(array[::-1], 2, axis=1)[::-1, ::2]


def swapped(array):
    return array.astype(array.dtype.newbyteorder())


@pytest.mark.parametrize(
    "disguise", [unaligned, read_only, strided, swapped, np.asfortranarray, np.ndarray.tolist, np.ma.array, memoryview]
)
def test_any_array_with_the_right_values_works(add, disguise):
    np.testing.assert_array_equal(add.run({"x": disguise(X), "y": Y})["z"], X + Y)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"x": X}, "the input 'y' is missing"),
        ({}, "the inputs 'x', 'y' are missing"),
        ({"x": X, "y": None}, "the input 'y' is missing"),
        ({"x": X, "y": Y, "yy": Y}, "no input named 'yy'; its inputs are: 'x', 'y'"),
        ({"x": X, "y": Y.astype(np.float64)}, "'y' must be float32, but is float64"),
        ({"x": X, "y": "text"}, "'y' must be float32"),
        ({"x": X, "y": [[1, 2, 3], [4]]}, "'y' cannot be read as an array"),
        ({"x": X, "y": Y[0]}, r"'y' must have the rank 2 and the shape \[n, 3\], but has \[3\]"),
        ({"x": X, "y": Y[:, :2]}, r"'y' must have the shape \[n, 3\], but has \[4, 2\]"),
        ({"x": X, "y": Y[:2]}, "the dimension 'n' is 4 in axis 0 of 'x' but 2 in axis 0 of 'y'"),
        ({"x": np.broadcast_to(X[0], (2**45, 3)), "y": Y}, "GiB"),
        ([X, Y], "must be a dict"),
    ],
)
def test_bad_inputs_are_refused_by_name(add, inputs, message):
    add.run({"x": X, "y": Y})
    with pytest.raises(InputError, match=message):
        add.run(inputs)


def test_dimensions_of_one_name_may_differ_where_the_model_works(add):
    for y in (Y, Y[:1], Y):
        np.testing.assert_array_equal(add.run({"x": X, "y": y})["z"], X + y)


def test_python_numbers_take_the_inputs_type_only_if_they_fit():
    model = compiled("g (uint8 x) => (uint8 y) { y = Add(x, x) }")
    assert model.run({"x": 3})["y"] == 6
    for bad in (-1, 256, 1.5, 2**70):
        with pytest.raises(InputError, match="must be uint8"):
            model.run({"x": bad})


def test_an_initializer_that_is_an_input_can_be_overridden():
    model = compiled("g (float[4, 3] x, float[4, 3] y) => (float[4, 3] z) { z = Add(x, y) }", {"y": Y})
    for inputs, expected in [({"x": X}, X + Y), ({"x": X, "y": X}, X + X), ({"x": Y}, Y + Y)]:
        np.testing.assert_array_equal(model.run(inputs)["z"], expected)
    assert model.compiles == 2


def test_sequences_go_in_and_come_out_as_lists():
    model = compiled("g (seq(float[n]) s, float[m] x) => (seq(float[k]) t) { t = SequenceInsert(s, x) }")
    for items in ([floats(2), floats(3)], [floats(5), floats(5)], []):
        result = model.run({"s": items, "x": floats(4)})["t"]
        assert [item.tolist() for item in result] == [item.tolist() for item in (*items, floats(4))]
        assert not any(np.shares_memory(a, b) for a in result for b in items)
    assert model.compiles == 2
    with pytest.raises(InputError, match="'s' is a sequence"):
        model.run({"s": floats(2), "x": floats(4)})


def test_an_optional_input_may_be_none_or_left_out():
    model = compiled("g (optional(float[2]) x) => (bool y) { y = OptionalHasElement(x) }")
    assert [model.run(inputs)["y"] for inputs in ({"x": floats(2)}, {"x": None}, {})] == [True, False, False]


TWICE = """g (float[n, 3] x) => (float[n, 3] a, float[n, 3] b, float[n, 3] c) {
    b = Neg(x)
    a = Identity(b)
    c = Identity(x)
}"""


def test_results_are_new_arrays_in_the_models_order():
    model = compiled(TWICE)
    first, second = model.run({"x": X}), model.run({"x": Y})
    assert list(first) == ["a", "b", "c"]
    arrays = [X, Y, *first.values(), *second.values()]
    assert not any(np.shares_memory(a, b) for n, a in enumerate(arrays) for b in arrays[:n])
    np.testing.assert_array_equal(list(first.values()), [-X, -X, X])


@pytest.mark.parametrize("disguise", [np.copy, unaligned, strided, np.asfortranarray])
@pytest.mark.parametrize("names", ["a", "b", "ab", "abc"])
def test_out_receives_the_results(disguise, names):
    out = {name: disguise(Y.copy()) for name in names}
    results = compiled(TWICE).run({"x": X}, out=out)
    assert all(results[name] is out[name] for name in names)
    assert not np.shares_memory(results["a"], results["b"])
    np.testing.assert_array_equal(list(results.values()), [-X, -X, X])


def test_out_may_be_an_input():
    x = floats(40, 40)
    expected = x.T.copy()
    compiled("g (float[n, n] x) => (float[n, n] y) { y = Transpose(x) }").run({"x": x}, out={"y": x})
    np.testing.assert_array_equal(x, expected)


def test_out_takes_a_result_whose_shape_depends_on_data():
    out = np.zeros((1, 2), np.int64)
    compiled(POSITIONS).run({"x": [0, 1, 0, 1]}, out={"y": out})
    assert out.tolist() == [[1, 3]]


def test_bad_out_is_refused_before_anything_is_written():
    model, good = compiled(TWICE), np.zeros_like(X)
    for bad, message in [
        ({"d": good.copy()}, "no output named 'd'"),
        ({"c": good[:2].copy()}, r"must be float32\[4, 3\], but is float32\[2, 3\]"),
        ({"c": good.astype(np.float64)}, "but is float64"),
        ({"c": read_only(good)}, "read-only"),
        ({"c": good.tolist()}, "must be a NumPy array"),
        ({"c": good}, "overlap"),
    ]:
        with pytest.raises(InputError, match=message):
            model.run({"x": X}, out={"a": good, **bad})
    assert not good.any()


@pytest.mark.parametrize("pin", [{"shapes": {"x": (4, 3)}}, {"inputs": {"x": X}}])
def test_a_pinned_shape_compiles_at_once_statically_and_others_follow_it(pin):
    model = compiled(ADD, **pin)
    (variant,) = model.variants
    assert not variant.regions[0].executable.symbols
    np.testing.assert_array_equal(model.run({"x": X, "y": Y})["z"], X + Y)
    with pytest.raises(InputError, match=r"shape \[2, 3\], but the model was compiled for \[4, 3\]"):
        model.run({"x": X[:2], "y": Y[:2]})
    assert model.compiles == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shapes": {"z": (1, 1)}}, "no input named 'z'"),
        ({"inputs": {"z": X}}, "no input named 'z'"),
        ({"inputs": {"x": X.astype(int)}}, "must be float32"),
        ({"shapes": [(1, 1)]}, "must be a dict"),
        ({"shapes": {"x": (1,)}}, "rank 2"),
        *(({"shapes": {"x": bad}}, "is no shape") for bad in (5, "1x2", (1, -2), (1, 2.0), (1, None), (1, range(0)))),
        ({"shapes": {"x": (10**9, 10**9)}}, "'x'"),
        ({"shapes": {"x": (range(2**40), range(5))}}, "goes beyond"),
        ({"shapes": {"x": (1, range(10**30))}}, "shape"),
        ({"on_miss": "ignore"}, "on_miss must be"),
        ({"on_miss": "error"}, r"lacks them for 'x' \[rows, columns\]"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        compiled(NEGATE, **options)
