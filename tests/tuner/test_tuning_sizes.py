import numpy as np
import pytest
from onnx_models import parse

from tilewright.base.errors import InputError
from tilewright.compiler.frontend.load import load
from tilewright.tuner.sizes import sample_inputs, sizes_to_tune

MODEL = load(
    parse("g (int64[batch, length] ids, int64[batch, length] mask) => (int64[batch, length] y) { y = Mul(ids, mask) }")
)


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        ((1, 128), [(1, 128)]),
        (np.array([1, 128]), [(1, 128)]),
        ([1, [16, 64, 16]], [(1, 16), (1, 64)]),
        (([1, 4], [16, 64]), [(1, 16), (1, 64), (4, 16), (4, 64)]),
        ([(1, 16), (4, 64)], [(1, 16), (4, 64)]),
        ([[1, 16], [4, 64]], [(1, 16), (4, 64)]),
    ],
)
def test_other_inputs_follow_named_dimensions(entry, expected):
    assert sizes_to_tune(MODEL, {"ids": entry}, {}) == [{"ids": shape, "mask": shape} for shape in expected]


def test_samples_give_the_sizes_that_shapes_do_not():
    given = {"ids": np.arange(6).reshape(2, 3)}
    assert sizes_to_tune(MODEL, {}, given) == [{"ids": (2, 3), "mask": (2, 3)}]
    [size] = sizes_to_tune(MODEL, {"mask": (1, 8)}, given)
    samples = sample_inputs(MODEL, size, given, integer=1)
    assert (samples["ids"].tolist(), samples["mask"].tolist()) == ([[0, 1, 2, 3, 4, 5, 0, 1]], [[1] * 8])


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({}, "input 'ids' has a free dimension 'batch', and tuning needs a size for it.\n  try: --shape ids=1x128"),
        ({"idz": (1, 2)}, "no input named 'idz'"),
        ({"ids": (10**9, 10**9)}, "input 'ids'"),
        ({"ids": (1, 2, 3)}, "does not fit"),
        ({"ids": (1, [2, 3]), "mask": (1, [2, 3, 4])}, "different numbers"),
        ({"ids": (1, list(range(1000)))}, "more than"),
        *[({"ids": entry}, "no shape") for entry in (7, "1x2", (1, -2), (1, 2.0), (1, None), (1, []), (1, range(9)))],
    ],
)
def test_bad_shapes_are_refused(shapes, message):
    with pytest.raises(InputError, match=message):
        sizes_to_tune(MODEL, shapes, {})
