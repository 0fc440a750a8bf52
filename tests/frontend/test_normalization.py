import numpy as np
import pytest
from onnx_models import assert_same, check, check_node, fixed, floats, integers, node_model, reference, run_node

import tilewright

MICROSOFT = "com.microsoft"


@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax", "Hardmax"])
@pytest.mark.parametrize(("opset", "axis"), [(11, {}), (11, {"axis": 0}), (13, {}), (13, {"axis": 1})])
def test_softmax_flattens_before_opset_13(op, opset, axis):
    check_node(op, floats(2, 3, 5), opset=opset, **axis)


@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax"])
def test_softmax_is_finite_far_from_zero(op):
    x = floats(4, 19) + np.array([[1e4], [-1e4], [0], [1e30]], np.float32)
    x[2, ::2] = -np.inf
    check_node(op, x, oracle=reference)


def test_log_softmax_keeps_the_digits_of_a_near_certainty():
    (y,) = run_node("LogSoftmax", np.array([0, -20], np.float32))
    assert_same(y, np.array([-np.exp(-20), -20], np.float32), atol=0)


def test_hardmax_marks_the_first_of_equals():
    check_node("Hardmax", integers(0, 2, 5, 7, dtype=np.float32))


def test_softmax_at_free_sizes():
    model, _ = node_model("Softmax", floats(3, 20), symbolic=True)
    check(model, *[{"x0": floats(*shape)} for shape in [(3, 20), (5, 37), (0, 4), (2, 1)]])


def standardized(x, axes):
    x = x.astype(np.float64)
    return ((x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)).astype(np.float32)


@pytest.mark.parametrize(
    ("op", "attributes", "axes"),
    [
        ("LayerNormalization", {}, 2),
        ("InstanceNormalization", {}, 2),
        ("GroupNormalization", {"num_groups": 1}, (1, 2)),
    ],
)
def test_a_small_variance_survives_a_large_mean(op, attributes, axes):
    x = 4096 + integers(-2, 3, 2, 8, 8, dtype=np.float32)  # Sums are exact in float32, but sums of squares are not.
    ones = np.ones(8, np.float32)
    assert_same(run_node(op, x, fixed(ones), fixed(0 * ones), **attributes), [standardized(x, axes)])


def test_squares_of_half_floats_do_not_overflow():
    x = (1000 * floats(3, 40)).astype(np.float16)
    y = run_node("LayerNormalization", x, np.ones(40, np.float16))
    assert_same(y, [standardized(x, 1).astype(np.float16)], rtol=2**-10)


@pytest.mark.parametrize(
    ("op", "operands", "options"),
    [
        ("LayerNormalization", [(2, 3, 19), (3, 19), (3, 19)], {"axis": 1, "epsilon": 0.1, "outputs": 3}),
        ("LayerNormalization", [(0, 5), (5,)], {}),
        ("RMSNormalization", [(2, 3, 19), (19,)], {"opset": 23}),
        ("SimplifiedLayerNormalization", [(2, 3, 19), (19,)], {"epsilon": 0.01}),
        ("InstanceNormalization", [(2, 3, 4, 5), (3,), (3,)], {}),
        ("GroupNormalization", [(2, 6, 4, 5), (6,), (6,)], {"num_groups": 2}),
        ("MeanVarianceNormalization", [(2, 3, 4, 5)], {}),
        ("MeanVarianceNormalization", [(3, 5)], {"axes": [1], "epsilon": 0.5, "opset": 29, "oracle": reference}),
        ("LpNormalization", [(3, 4, 5)], {"axis": 1, "p": 1}),
        ("LpNormalization", [(3, 4, 5)], {}),
        ("LRN", [(2, 7, 3, 4)], {"size": 3, "alpha": 0.5, "beta": 0.6, "bias": 2.0}),
        ("LRN", [(2, 7, 3, 4)], {"size": 4, "alpha": 0.5, "oracle": reference}),
        ("SkipLayerNormalization", [(2, 3, 8), (3, 8), (8,), (8,), (8,)], {"domain": MICROSOFT}),
        ("SkipSimplifiedLayerNormalization", [(2, 3, 8), (2, 3, 8), (8,), (8,)], {"domain": MICROSOFT}),
        ("Gelu", [(3, 19)], {"domain": MICROSOFT}),
        ("BiasGelu", [(3, 19), (19,)], {"domain": MICROSOFT}),
        ("FastGelu", [(3, 19), (19,)], {"domain": MICROSOFT}),
        ("QuickGelu", [(3, 19)], {"domain": MICROSOFT}),
    ],
)
def test_layers(op, operands, options):
    check_node(op, *[floats(*shape, seed=n) for n, shape in enumerate(operands)], **options)


@pytest.mark.parametrize("op", ["SkipLayerNormalization", "SkipSimplifiedLayerNormalization"])
def test_skip_norms_pass_on_their_sum(op):
    x, skip = floats(2, 3, 8), floats(2, 3, 8, seed=1)
    assert_same(run_node(op, x, skip, floats(8), outputs=4, domain=MICROSOFT)[3], x + skip)


@pytest.mark.parametrize(("shape", "each", "options"), [((2, 3, 3, 3), (3,), {}), ((2, 3, 4), (3, 4), {"spatial": 0})])
def test_batch_normalization(shape, each, options):
    parameters = [fixed(abs(floats(*each, seed=n))) for n in range(4)]
    check_node("BatchNormalization", floats(*shape), *parameters, opset=7 if options else 15, **options)


def test_a_zero_vector_has_a_zero_direction():
    assert_same(run_node("LpNormalization", np.zeros((2, 3), np.float32)), [np.zeros((2, 3), np.float32)])


@pytest.mark.parametrize("segmented", [False, True])
def test_embed_layer_normalization(segmented):
    ids, mask = integers(0, 9, 2, 4, dtype=np.int32), np.array([[1, 1, 1, 0], [1, 0, 0, 0]], np.int32)
    segments, table = (ids % 2, floats(2, 8)) if segmented else (None, None)
    operands = ids, segments, floats(9, 8), floats(6, 8), table, floats(8), floats(8, seed=1), mask
    check_node("EmbedLayerNormalization", *operands, ids % 6 if segmented else None, outputs=3, domain=MICROSOFT)


@pytest.mark.parametrize(
    ("op", "operands", "options", "complaint"),
    [
        ("Softmax", [(2, 3)], {"axis": 2}, "axis 2"),
        ("LayerNormalization", [(2, 3), (2,)], {}, "broadcast"),
        ("InstanceNormalization", [(2, 3, 4), (4,), (4,)], {}, "scale must have the shape"),
        ("GroupNormalization", [(2, 3, 4), (3,), (3,)], {"num_groups": 2}, "cannot divide"),
    ],
)
def test_misfits_are_refused(op, operands, options, complaint):
    with pytest.raises(tilewright.TilewrightError, match=complaint):
        run_node(op, *[floats(*shape) for shape in operands], **options)


@pytest.mark.parametrize("shape", [(5, 3), (2, 3, 4, 5)])
def test_batch_norm_with_batch_statistics(shape):
    statistics = [fixed(abs(floats(3, seed=n))) for n in range(4)]
    check_node("BatchNormalization", floats(*shape) + 2, *statistics, training_mode=1, momentum=0.7, outputs=3)
