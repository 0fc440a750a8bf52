"""Tiny seeded decoders in the two kinds of folder, and their logits by ONNX Runtime without any cache."""

import json

import numpy as np
import onnx
from onnx_models import floats, integers, onnx_runtime, parse

VOCABULARY, WIDTH, HEADS, FEATURES, CONTEXT, STOP = 96, 32, 2, 16, 700, 2

_CACHE = f'float[batch, {{heads}}, {{length}}, {FEATURES}] "{{name}}.0.{{part}}"'


def _ports(heads, name, length):
    return ", ".join(_CACHE.format(heads=heads, length=length, name=name, part=part) for part in ("key", "value"))


def _model(heads, more_inputs, nodes, **constants):
    inputs = f"int64[batch, length] input_ids, int64[batch, total] attention_mask, {more_inputs}"
    outputs = f"float[batch, length, {VOCABULARY}] logits, {_ports(heads, 'present', 'total')}"
    return parse(f"g ({inputs} {_ports(heads, 'past_key_values', 'past')}) => ({outputs}) {{ {nodes} }}", **constants)


def _save(folder, model, name, settings):
    folder.mkdir(exist_ok=True)
    onnx.save(model, folder / "model.onnx")
    (folder / name).write_text(json.dumps(settings))
    return folder


def built(folder, window=-1, **changes):
    """As onnxruntime-genai's builder writes one: grouped attention, and 4-bit logits whose weights embed the tokens."""
    angles = np.arange(CONTEXT)[:, None] * 100 ** -np.linspace(0, 1, FEATURES // 2)
    nodes = f"""
        count = ReduceSum<keepdims = 0>(attention_mask, one)  last = Sub(count, one)  lengths = Cast<to = 6>(last)
        width = Shape<start = 1>(attention_mask)  total = Cast<to = 6>(width)
        table = Reshape(levels, flat)
        x = com.microsoft.GatherBlockQuantized<block_size = 32>(table, input_ids, scales)
        qkv = MatMul(x, projection)
        mixed, "present.0.key", "present.0.value" = com.microsoft.GroupQueryAttention<
            num_heads = {HEADS}, kv_num_heads = 1, do_rotary = 1, local_window_size = {window}
        >(qkv, , , "past_key_values.0.key", "past_key_values.0.value", lengths, total, cos, sin)
        logits = com.microsoft.MatMulNBits<
            K = {WIDTH}, N = {VOCABULARY}, bits = 4, block_size = 32, accuracy_level = 4
        >(mixed, levels, scales)"""
    constants = {
        "one": np.int64([1]),
        "flat": np.int64([VOCABULARY, -1]),
        "levels": integers(0, 256, VOCABULARY, 1, WIDTH // 2, dtype=np.uint8),
        "scales": floats(VOCABULARY, 1) / 4,
        "projection": floats(WIDTH, (HEADS + 2) * FEATURES) / 4,
        "cos": np.float32(np.cos(angles)),
        "sin": np.float32(np.sin(angles)),
    }
    whole = {"context_length": CONTEXT, "vocab_size": VOCABULARY, "eos_token_id": [STOP], "type": "llama"}
    whole |= {"decoder": {"filename": "model.onnx"}} | changes
    settings = {"model": whole, "search": {"past_present_share_buffer": True}}
    return _save(folder, _model(1, "", nodes, **constants), "genai_config.json", settings)


def exported(folder, **changes):
    """As Optimum writes one: caches that grow by concatenation, positions as an input, and a mask that is added."""
    by_head = "\n".join(
        f"{x}0 = MatMul(x, w{x})  {x}1 = Reshape({x}0, split)  {x} = Transpose<perm = [0, 2, 1, 3]>({x}1)"
        for x in "qkv"
    )
    nodes = f"""
        words = Gather(table, input_ids)  places = Gather(positions, position_ids)  x = Add(words, places)
        {by_head}
        "present.0.key" = Concat<axis = -2>("past_key_values.0.key", k)
        "present.0.value" = Concat<axis = -2>("past_key_values.0.value", v)
        keys = Transpose<perm = [0, 1, 3, 2]>("present.0.key")  scores = MatMul(q, keys)
        counts = CumSum(attention_mask, one)  rows = Unsqueeze(counts, middle)  own = Unsqueeze(position_ids, around)
        later = Sub(rows, one)  hidden = Greater(later, own)  seen = Where(hidden, lowest, scores)
        weights = Softmax(seen)  heads = MatMul(weights, "present.0.value")
        apart = Transpose<perm = [0, 2, 1, 3]>(heads)  mixed = Reshape(apart, join)  logits = MatMul(mixed, head)"""
    constants = {f"w{x}": floats(WIDTH, WIDTH, seed=n) / 8 for n, x in enumerate("qkv")} | {
        "table": floats(VOCABULARY, WIDTH, seed=3),
        "positions": floats(CONTEXT, WIDTH, seed=4),
        "head": floats(WIDTH, VOCABULARY, seed=5),
        "split": np.int64([0, 0, HEADS, FEATURES]),
        "join": np.int64([0, 0, WIDTH]),
        "one": np.int64(1),
        "middle": np.int64([1, 2]),
        "around": np.int64([1, 3]),
        "lowest": np.float32(-1e30),
    }
    settings = {"max_position_embeddings": CONTEXT, "vocab_size": VOCABULARY, "eos_token_id": STOP} | changes
    model = _model(HEADS, "int64[batch, length] position_ids,", nodes, **constants)
    return _save(folder, model, "config.json", settings)


def expected_logits(folder, text):
    """After each of its tokens, in float arithmetic."""
    model = onnx.load(folder / "model.onnx")
    for attribute in (attribute for node in model.graph.node for attribute in node.attribute):
        if attribute.name == "accuracy_level":
            attribute.i = 0
    given = {"input_ids": [text], "attention_mask": [[1] * len(text)], "position_ids": [range(len(text))]}
    feeds = {}
    for port in model.graph.input:
        sizes = [size.dim_value for size in port.type.tensor_type.shape.dim]
        feeds[port.name] = np.int64(given[port.name]) if port.name in given else np.zeros((1, *sizes[1:]), np.float32)
    return onnx_runtime(model, feeds)[0][0]
