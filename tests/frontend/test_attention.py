import numpy as np
import pytest
from onnx_models import (
    assert_same,
    check,
    check_node,
    fixed,
    floats,
    integers,
    node_model,
    onnx_runtime,
    reference,
    run_node,
)

import tilewright

MICROSOFT = "com.microsoft"
PAST = floats(2, 2, 4, 8, seed=1), floats(2, 2, 4, 8, seed=2)
HIDDEN_ROW = np.array([[True] * 5, [False] * 5, [True, False] * 2 + [True]])


@pytest.mark.parametrize(
    ("rest", "options"),
    [
        ([], {"scale": 0.3}),
        ([HIDDEN_ROW], {"outputs": 4, "qk_matmul_output_mode": 3}),
        ([floats(4, 3, 9), *PAST], {"is_causal": 1, "softcap": 2.0, "outputs": 4, "qk_matmul_output_mode": 2}),
        ([floats(3, 4), None, None, np.array([4, 2])], {"is_causal": 1}),
        ([None, *PAST], {"left_window_size": 2, "right_window_size": 1, "outputs": 3}),
    ],
)
def test_attention(rest, options):
    operands = floats(2, 4, 3, 8), floats(2, 2, 5, 8), floats(2, 2, 5, 8, seed=1)
    check_node("Attention", *operands, *rest, opset=25, oracle=reference, **options)


def test_attention_with_packed_heads_at_free_lengths():
    def operands(length, total):
        return floats(2, length, 12), floats(2, total, 4), floats(2, total, 5)

    options = {"q_num_heads": 3, "kv_num_heads": 1, "is_causal": 1, "opset": 23, "symbolic": True}
    cases = [node_model("Attention", *operands(*lengths), **options) for lengths in [(3, 7), (19, 21)]]
    check(cases[0][0], *[feeds for _, feeds in cases], oracle=reference)


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize(("shape", "heads"), [((2, 3, 4, 8), {}), ((2, 4, 24), {"num_heads": 3})])
def test_rotary_embedding(interleaved, shape, heads):
    operands = floats(*shape), floats(9, 3), floats(9, 3, seed=1), integers(0, 9, 2, 4)
    check_node("RotaryEmbedding", *operands, interleaved=interleaved, rotary_embedding_dim=6, opset=23, **heads)


@pytest.mark.parametrize("positions", [np.array([3]), integers(0, 9, 2, 4)])
def test_microsoft_rotary_embedding(positions):
    check_node("RotaryEmbedding", floats(2, 4, 24), positions, floats(9, 4), floats(9, 4, seed=1), domain=MICROSOFT)


def int32(*values):
    return np.array(values, np.int32)


@pytest.mark.parametrize(
    ("rest", "options"),
    [
        ([int32(3, 1)], {}),
        ([int32(3, 2, 1, 0)], {"scale": 0.2}),
        ([int32([1, 1, 0], [0, 1, 1]), None, floats(1, 2, 3, 3)], {"mask_filter_value": -3.0}),
        ([integers(0, 2, 2, 3, 3, dtype=np.int32) | np.eye(3, dtype=np.int32)], {"qkv_hidden_sizes": [12, 12, 24]}),
        ([None, np.stack(PAST)], {"unidirectional": 1, "outputs": 2}),
    ],
)
def test_attention_with_its_projection(rest, options):
    operands = floats(2, 3, 10), fixed(0.3 * floats(10, 48)), fixed(floats(48))
    check_node("Attention", *operands, *rest, num_heads=2, domain=MICROSOFT, **options)


@pytest.mark.parametrize(
    ("operands", "options"),
    [
        ([floats(2, 5, 16), floats(2, 5, 6), floats(38), int32(5, 2)], {}),
        ([*PAST, floats(48), None, floats(2, 1, 3, 4)], {"scale": 0.5}),
        ([floats(2, 3, 16, seed=1), floats(2, 3, 16, seed=2), *[None] * 3, *PAST], {"unidirectional": 1, "outputs": 3}),
        ([floats(2, 3, 16, seed=1), floats(2, 3, 16, seed=2)], {"unidirectional": 1}),
    ],
)
def test_multi_head_attention(operands, options):
    check_node("MultiHeadAttention", floats(2, 3, 16), *operands, num_heads=2, domain=MICROSOFT, **options)


def grouped(length, kept, ends, total, packed=False, rotary=False):
    """The operands of GroupQueryAttention with 4 and 2 heads of 16 features."""
    batch = len(ends)
    widths = [128] if packed else [64, 32, 32]
    new = [floats(batch, length, width, seed=n) for n, width in enumerate(widths)] + [None] * (3 - len(widths))
    past = [None if kept is None else floats(batch, 2, kept, 16, seed=n) for n in range(2)]
    angles = [fixed(floats(12, 8, seed=n)) if rotary else None for n in range(2)]
    return *new, *past, int32(*ends) - 1, np.int32(total), *angles


GROUPED = {"num_heads": 4, "kv_num_heads": 2, "domain": MICROSOFT}


@pytest.mark.parametrize(
    ("operands", "options"),
    [
        (grouped(4, None, [4, 4], 4), {"softcap": 2.0, "outputs": 3}),
        (grouped(1, 5, [6, 6], 6, packed=True, rotary=True), {"do_rotary": 1, "outputs": 3}),
        (grouped(3, 4, [7], 7, rotary=True), {"do_rotary": 1, "rotary_interleaved": 1, "local_window_size": 3}),
        (grouped(1, 9, [6, 3], 6), {"smooth_softmax": 1}),
        ((*grouped(3, 0, [3], 3), None, floats(1, 4, 3, 3), floats(4)), {"scale": 0.2}),
    ],
)
def test_group_query_attention(operands, options):
    check_node("GroupQueryAttention", *operands, **GROUPED, **{"outputs": 3, **options})


@pytest.mark.parametrize(("length", "kept", "end"), [(4, 4, 4), (2, 7, 5), (1, 5, 5)])
def test_empty_keys_and_values_borrow_the_cache(length, kept, end):
    query, key, value, *rest = grouped(length, kept, [end], end, rotary=True)
    operands = query, key[:, :0], value[:, :0], *rest
    check_node("GroupQueryAttention", *operands, do_rotary=1, outputs=3, **GROUPED)


@pytest.mark.parametrize("kept", [0, 2])
def test_position_ids(kept):
    operands = *grouped(3, kept, [kept + 3], kept + 3, rotary=True), np.array([[3, 7, 9]])
    check_node("GroupQueryAttention", *operands, do_rotary=1, outputs=3, **GROUPED)


@pytest.mark.parametrize(("length", "ends"), [(1, [[3, 5], [6, 9], [7, 11]]), (7, [[7], [9], [12]])])
def test_a_sliding_window_cache(length, ends):
    capacity, window = 5, 3
    settings = {"sliding_window_cache": 1, "local_window_size": window, "do_rotary": 1, "outputs": 3, **GROUPED}
    steps = [
        (*grouped(length, capacity, end, max(end), rotary=True), None, floats(1, 4, length, max(end))) for end in ends
    ]
    cases = [node_model("GroupQueryAttention", *step, symbolic=True, **settings) for step in steps]
    compiled = tilewright.compile(cases[0][0])
    for (model, feeds), end in zip(cases, ends, strict=True):
        (y, *caches), (expected, *expected_caches) = compiled.run(feeds).values(), onnx_runtime(model, feeds)
        assert_same(y, expected)
        for n, tokens in enumerate(end):
            resident = tokens if tokens <= capacity else window + (tokens - capacity - 1) % (capacity - window + 1)
            assert_same([x[n, :, :resident] for x in caches], [x[n, :, :resident] for x in expected_caches])


@pytest.mark.parametrize(("kind", "shape"), [("PER_TENSOR", (1,)), ("PER_CHANNEL", (1, 2, 1, 16))])
def test_a_cache_of_bytes(kind, shape):
    q, k, v, _, _, *rest = grouped(1, 4, [5], 5)
    past = [integers(-100, 100, 1, 2, 4, 16, dtype=np.int8, seed=n) for n in range(2)]
    scales = [0.02 + 0.01 * abs(floats(*shape, seed=n)) for n in range(2)]
    settings = {"k_quant_type": kind, "v_quant_type": kind, "kv_cache_bit_width": 8, "outputs": 3}
    check_node("GroupQueryAttention", q, k, v, *past, *rest, *[None] * 3, *scales, **settings, **GROUPED)


@pytest.mark.parametrize("length", [1, 3])
def test_the_last_query_sees_all_keys(length):
    operands = floats(2, length, 16), floats(2, 5, 16), floats(2, 5, 16, seed=1)
    check_node("MultiHeadAttention", *operands, num_heads=2, unidirectional=1, domain=MICROSOFT)


def test_sparse_attention_is_attention_with_a_mask_of_blocks():
    query, key, value, *past, seqlens, total, _, _ = grouped(6, 6, [6], 6)
    layouts = int32([0, 1, 2, 4], [0, 1, 3, 4]), int32([0, 1, 0, 2], [0, 0, 1, 2])
    blocks = np.array([[[1, 0, 0], [0, 1, 0], [1, 0, 1]], [[1, 0, 0], [1, 1, 0], [0, 0, 1]]] * 2)
    bias = np.float32(np.where(blocks.repeat(2, 1).repeat(2, 2), 0, -1e9))[None]
    masked = node_model("GroupQueryAttention", *grouped(6, 6, [6], 6), None, bias, outputs=3, **GROUPED)
    operands = query, key, value, *past, *layouts, total, seqlens + 1
    assert_same(
        run_node("SparseAttention", *operands, sparse_block_size=2, outputs=3, **GROUPED), onnx_runtime(*masked)
    )


def test_a_mask_with_offsets():
    operands = *[floats(2, 3, 16, seed=n) for n in range(3)], None, int32(2, 3, 0, 3, 6, 0, 3, 6)
    check_node("MultiHeadAttention", *operands, num_heads=2, domain=MICROSOFT)


@pytest.mark.parametrize("beams", [(), (int32(2), integers(0, 2, 1, 2, 4, dtype=np.int32, seed=3))])
def test_one_token_in_a_shared_buffer(beams):
    operands = *[floats(2, 1, 16, seed=n) for n in range(3)], None, None, *PAST, int32(3), *beams
    settings = {"num_heads": 2, "past_present_share_buffer": 1, "outputs": 3, "domain": MICROSOFT}
    check_node("DecoderMaskedMultiHeadAttention", *operands, **settings)


def test_partial_rotation_with_tables_for_the_whole_head():
    operands = floats(1, 4, 32), np.arange(4)[None], floats(9, 8), floats(9, 8, seed=1)
    check_node("RotaryEmbedding", *operands, num_heads=2, rotary_embedding_dim=8, domain=MICROSOFT)


@pytest.mark.parametrize("options", [{}, {"mrope_layout": 1, "interleaved": 1, "scale": 0.5}])
def test_rotation_by_three_positions(options):
    operands = floats(2, 4, 32), integers(0, 9, 3, 2, 4), floats(9, 8), floats(9, 8, seed=1)
    check_node("MRotaryEmbedding", *operands, mrope_section=[4, 2, 2], num_heads=2, domain=MICROSOFT, **options)


def test_a_growing_cache_costs_one_compile():
    settings = {**GROUPED, "do_rotary": 1, "outputs": 3, "symbolic": True}
    cases = [node_model("GroupQueryAttention", *grouped(1, n, [n + 1], n + 1, rotary=True), **settings) for n in (3, 6)]
    compiled = tilewright.compile(cases[0][0])
    for model, feeds in cases:
        assert_same(list(compiled.run(feeds).values()), onnx_runtime(model, feeds))
    assert compiled.compiles == 1


@pytest.mark.parametrize(
    ("op", "operands", "options", "complaint"),
    [
        ("Attention", [floats(1, 3, 2, 4), *[floats(1, 2, 2, 4)] * 2], {"opset": 23}, "cannot divide 3 heads"),
        ("Attention", [*[floats(1, 1, 2, 4)] * 3, floats(2, 3)], {"opset": 23}, "broadcast"),
        ("Attention", [*[floats(1, 1, 2, 4)] * 2, floats(1, 1, 3, 4)], {"opset": 23}, "values must have the shape"),
        ("RotaryEmbedding", [floats(1, 1, 1, 4), *[floats(3, 2)] * 2, np.array([[3]])], {"opset": 23}, "out of range"),
        ("GroupQueryAttention", grouped(1, 4, [9], 5), GROUPED, "does not fit the cache"),
    ],
)
def test_misfits_are_refused(op, operands, options, complaint):
    with pytest.raises(tilewright.TilewrightError, match=complaint):
        run_node(op, *operands, **options)
