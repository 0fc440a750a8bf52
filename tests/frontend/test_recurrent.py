import numpy as np
import pytest
from onnx_models import assert_same, check, check_node, fixed, floats, integers, node_model, reference, run_node

import tilewright

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
STEPS, BATCH, FEATURES, HIDDEN = 5, 3, 4, 6


def weights(op, ways=1):
    width = GATES[op] * HIDDEN
    return [fixed(0.5 * floats(ways, *shape)) for shape in [(width, FEATURES), (width, HIDDEN), (2 * width,)]]


def options(op, **attributes):
    return {"hidden_size": HIDDEN, "outputs": 2 + (op == "LSTM"), **attributes}


@pytest.mark.parametrize("op", GATES)
@pytest.mark.parametrize(
    ("direction", "lengths"), [("forward", None), ("reverse", [2, 5, 0]), ("bidirectional", [5, 1, 3])]
)
def test_each_direction_reads_only_its_sequence(op, direction, lengths):
    ways = 1 + (direction == "bidirectional")
    initial = [floats(ways, BATCH, HIDDEN, seed=n) for n in range(1 + (op == "LSTM"))]
    operands = floats(STEPS, BATCH, FEATURES), *weights(op, ways), lengths and np.array(lengths, np.int32), *initial
    check_node(op, *operands, **options(op, direction=direction))


@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("GRU", {"linear_before_reset": 1}),
        ("GRU", {"clip": 0.4}),
        ("LSTM", {"clip": 0.4, "input_forget": 1}),
        ("RNN", {"activations": ["Relu"]}),
        ("GRU", {"activations": ["HardSigmoid", "Softsign"], "activation_alpha": [0.3], "activation_beta": [0.4]}),
        ("LSTM", {"activations": ["Sigmoid", "LeakyRelu", "Elu"], "activation_alpha": [0.2, 0.7]}),
    ],
)
def test_attributes(op, attributes):
    check_node(op, floats(STEPS, BATCH, FEATURES), *weights(op), **options(op, **attributes))


def test_peepholes():
    operands = floats(STEPS, BATCH, FEATURES), *weights("LSTM", 2), None, None, None, floats(2, 3 * HIDDEN)
    check_node("LSTM", *operands, **options("LSTM", direction="bidirectional"))


def test_batch_first_layout():
    x, h = floats(STEPS, BATCH, FEATURES), floats(2, BATCH, HIDDEN)
    settings = options("GRU", direction="bidirectional")
    y, last = reference(*node_model("GRU", x, *weights("GRU", 2), None, h, **settings))
    actual = run_node("GRU", x.swapaxes(0, 1), *weights("GRU", 2), None, h.swapaxes(0, 1), layout=1, **settings)
    assert_same(actual, [y.transpose(2, 0, 1, 3), last.swapaxes(0, 1)])


def test_free_length_and_batch():
    settings = options("LSTM", direction="bidirectional", symbolic=True)
    model, _ = node_model("LSTM", floats(STEPS, BATCH, FEATURES), *weights("LSTM", 2), **settings)
    check(model, *[{"x0": floats(*sizes, FEATURES)} for sizes in [(5, 3), (9, 2), (1, 1)]])


def test_no_steps_leave_the_initial_state():
    h = floats(1, BATCH, HIDDEN)
    actual = run_node("RNN", floats(0, BATCH, FEATURES), *weights("RNN"), None, h, **options("RNN"))
    assert_same(actual, [floats(0, 1, BATCH, HIDDEN), h])


@pytest.mark.parametrize("rule", ["linear", "gated_delta"])
def test_linear_attention(rule):
    gates = (-abs(floats(2, 4, 6)), abs(floats(2, 4, 2))) if rule == "gated_delta" else ()
    operands = floats(2, 4, 12), 0.3 * floats(2, 4, 6), floats(2, 4, 10), floats(2, 2, 3, 5), *gates
    attributes = {"q_num_heads": 4, "kv_num_heads": 2, "update_rule": rule}
    check_node("LinearAttention", *operands, outputs=3, opset=29, oracle=reference, **attributes)


@pytest.mark.parametrize(
    ("rest", "attributes", "complaint"),
    [
        ([np.array([1, 6, 1], np.int32)], {}, "sequence length is out of range"),
        ([None, floats(1, 2, HIDDEN)], {}, "initial state"),
        ([], {"direction": "bidirectional"}, "R must have the shape"),
        ([], {"activations": ["Gelu"]}, "activation"),
    ],
)
def test_misfits_are_refused(rest, attributes, complaint):
    with pytest.raises(tilewright.TilewrightError, match=complaint):
        run_node("RNN", floats(STEPS, BATCH, FEATURES), *weights("RNN"), *rest, **options("RNN", **attributes))


@pytest.mark.parametrize(("direction", "ways", "per_channel"), [("forward", 1, False), ("bidirectional", 2, True)])
def test_dynamically_quantized_lstm(direction, ways, per_channel):
    each = (ways, 24) if per_channel else (ways,)
    w, r = (fixed(integers(-63, 64, ways, depth, 24, dtype=np.int8)) for depth in (8, 6))
    scale, zero = fixed(abs(floats(*each)) / 200 + 0.001), fixed(np.zeros(each, np.int8))
    operands = floats(5, 2, 8), w, r, fixed(floats(ways, 48)), None, None, None, None, scale, zero, scale, zero
    check_node("DynamicQuantizeLSTM", *operands, outputs=3, domain="com.microsoft", direction=direction, hidden_size=6)
