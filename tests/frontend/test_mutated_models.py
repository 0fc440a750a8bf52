"""Whatever is done to a model, loading and tracing it either works or raises an error meant for users."""

import contextlib
import random
from collections import Counter

import numpy as np
import onnx
import pytest
from onnx_models import floats, parse

from tilewright.base.errors import TilewrightError
from tilewright.compiler.frontend.load import load
from tilewright.compiler.frontend.registry import OPERATORS
from tilewright.compiler.frontend.trace import TensorType, trace
from tilewright.compiler.ir import guards
from tilewright.compiler.ir.dim import value_of

NUMBERS = [0, 1, -1, 2, 3, 5, 7, -7, 9, 11, 13, 18, 1000, 2**31 - 1, -(2**31), 2**63 - 1, -(2**63)]

SEEDS = [
    parse(
        """g (float[N, 4, 8, 8] x) => (float[N, 50] y) {
            a = Conv<pads = [1, 1, 1, 1], strides = [2, 2], group = 2>(x, w)
            b = MaxPool<kernel_shape = [2, 2], ceil_mode = 1>(a)
            c = Reshape(b, shape)
            d = Gemm<transB = 1, alpha = 0.5>(c, v)
            y = Softmax<axis = -1>(d)
        }""",
        w=floats(4, 2, 3, 3),
        v=floats(50, 36),
        shape=[0, -1],
    ),
    parse(
        """g (float[N, 6] x, int64 n, bool c) => (float[N, 6] y, float[M, N, 6] z, float[K, L] r) {
            y, z = Loop(n, c, x) <body = b (int64 i, bool go, float[N, 6] s) => (bool on, t, float[N, 6] u) {
                on = Identity(go)
                t = If(c) <then_branch = p () => (e) { e = Add(s, x) }, else_branch = q () => (e) { e = Neg(s) }>
                u = Mul(s, s)
            }>
            parts = SplitToSequence<axis = 1>(y, two)
            part = SequenceAt(parts, two)
            where = NonZero(part)
            picked = Gather<axis = 1>(x, where)
            r = ReduceSum<keepdims = 0>(picked, axes)
        }""",
        two=2,
        axes=[1],
    ),
]


def messages(message):
    yield message
    for field, value in message.ListFields():
        if field.type == field.TYPE_MESSAGE:
            for item in value if field.is_repeated else [value]:
                yield from messages(item)


def change_a_field(model, rng):
    everything = list(messages(model))
    message = rng.choice(everything)
    field = rng.choice([field for field, _ in message.ListFields()] or message.DESCRIPTOR.fields)
    value = getattr(message, field.name)
    names = [name for node in everything if isinstance(node, onnx.NodeProto) for name in (*node.input, *node.output)]
    options = {
        field.TYPE_STRING: [op for _, op in OPERATORS] if field.name == "op_type" else ["", *names],
        field.TYPE_BYTES: [b"", b"\xff", *[np.array(rng.choices(NUMBERS, k=n)).tobytes() for n in (1, 1, 2, 2, 3)]],
    }.get(field.type, NUMBERS)
    with contextlib.suppress(ValueError):  # Protobuf refuses a number that does not fit its field.
        if field.is_repeated and value and (field.type == field.TYPE_MESSAGE or rng.random() < 0.3):
            item = value.pop(rng.randrange(len(value)))
            value.extend([item] * rng.randrange(3))
        elif field.type == field.TYPE_MESSAGE or not message.ListFields():
            message.ClearField(field.name)
        elif field.is_repeated:
            value[rng.randrange(len(value))] = rng.choice(options)
        else:
            setattr(message, field.name, rng.choice(options))


def mutated(seed_model, rng):
    model = onnx.ModelProto()
    model.CopyFrom(seed_model)
    if rng.random() < 0.7:
        for _ in range(rng.randint(1, 2)):
            change_a_field(model, rng)
        return model.SerializeToString()
    content = bytearray(model.SerializeToString())
    position = rng.randrange(min(len(content), 800))
    content[position : position + rng.choice([0, 1, 1, 1])] = rng.randbytes(1)
    return bytes(content)


def load_and_trace(content, rng):
    def made_up(region):
        return np.full([value_of(extent) for extent in region.read.shape], rng.choice([0, 1, 2, 3, -1]))

    def typed(port):
        shape = [n if isinstance(n, int) else guards.free_size(f"size {n}", 3) for n in port.shape or ()]
        tensor = TensorType(port.dtype, tuple(shape))
        return [tensor] if port.holds_sequence else tensor

    model = load(content)
    assert model.structure
    with guards.recording():
        trace(model, {port.name: typed(port) for port in model.inputs}, made_up)


@pytest.mark.parametrize("seed", range(len(SEEDS)))
def test_a_mutated_model_works_or_is_refused(seed):
    rng = random.Random(seed)
    load_and_trace(SEEDS[seed].SerializeToString(), rng)
    outcomes = Counter()
    for _ in range(400):
        content = mutated(SEEDS[seed], rng)
        try:
            load_and_trace(content, rng)
            outcomes["unchanged" if content == SEEDS[seed].SerializeToString() else "works"] += 1
        except TilewrightError:
            outcomes["refused"] += 1
    # Many changes are harmless, such as another name or size, and many are not. Neither answer may be given to all.
    assert outcomes["works"] >= 20
    assert outcomes["refused"] >= 100
