"""The operators of a decoder's step, at the sizes where their kernels change course, and on caches in place."""

import dataclasses

import numpy as np
import pytest
from onnx import helper
from onnx.numpy_helper import from_array
from onnx_models import assert_same, build, fixed, floats, integers, node_model, onnx_runtime

import tilewright
from tilewright.compiler.backend.emit import emit
from tilewright.compiler.backend.jit import assembly
from tilewright.compiler.frontend.load import load
from tilewright.compiler.lower.lower import lower
from tilewright.compiler.model import CompiledModel
from tilewright.compiler.runtime.host import any_target, runnable_targets
from tilewright.compiler.schedule.default import default_schedule
from tilewright.compiler.target import INSTRUCTION_SETS

MICROSOFT = "com.microsoft"


def plain(target, *extras):
    return dataclasses.replace(target, features=INSTRUCTION_SETS[target.name].required | {*extras})


WIDEST = runnable_targets()[0]
OTHERS = [each for each in dict.fromkeys([*runnable_targets(), *map(plain, runnable_targets())]) if each != WIDEST]


class Weights:
    """Levels by blocks, with the model that multiplies by them."""

    def __init__(self, depth, columns, bits=4, block=32, zeros=None, scale_type=np.float32):
        blocks = -(-depth // block)
        self.depth, self.block = depth, block
        self.levels = integers(0, 2**bits, columns, blocks, block)
        self.levels[0] = 2**bits - 1  # With data of one sign, it would saturate a sum that is too narrow.
        self.scales = floats(columns, blocks, seed=1).astype(scale_type).astype(np.float32)
        self.zeros, given = np.full((columns, blocks), 2 ** (bits - 1)), None
        if zeros == "levels":
            self.zeros = integers(0, 2**bits, columns, blocks, seed=2)
            given = fixed(self.packed(np.pad(self.zeros, [(0, 0), (0, -blocks % (8 // bits))]), bits))
        elif zeros == "floats":
            self.zeros = floats(columns, blocks, seed=2) + 2 ** (bits - 1)
            given = fixed(self.zeros)
        self.attributes = {"K": depth, "N": columns, "bits": bits, "block_size": block, "accuracy_level": 4}
        self.operands = fixed(self.packed(self.levels, bits)), fixed(self.scales), given
        self.model, _ = node_model("MatMulNBits", floats(3, depth), *self.operands, domain=MICROSOFT, **self.attributes)
        self.model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "rows"

    @staticmethod
    def packed(levels, bits):
        fields = levels.reshape(*levels.shape[:-1], -1, 8 // bits) << np.arange(0, 8, bits)
        return fields.sum(-1).astype(np.uint8)

    @property
    def real(self):
        return ((self.levels - self.zeros[..., None]) * self.scales[..., None]).reshape(len(self.levels), -1)

    def whole_levels(self, rows):
        """Data that rounding to bytes leaves as it is, with another step in each block."""
        x = integers(-127, 128, rows, *self.levels.shape[1:], seed=rows).astype(np.float32)
        x[..., 0], x[0] = -127, 127
        return (x * np.abs(floats(rows, x.shape[1], 1))).reshape(rows, -1)[:, : self.depth].copy()

    def check(self, target, *counts):
        compiled = CompiledModel(load(self.model), target=target, threads=2)
        for x in map(self.whole_levels, counts):
            expected = x.astype(np.float64) @ self.real[:, : self.depth].T
            assert_same(compiled.run({"x0": x})["y0"], np.float32(expected), 0, 1e-5 * np.abs(expected).max())


@pytest.mark.parametrize(
    "weights",
    [
        {"depth": 96, "columns": 64, "scale_type": np.float16},
        {"depth": 70, "columns": 37, "block": 16, "zeros": "levels"},
        {"depth": 256, "columns": 5, "block": 128, "zeros": "floats"},
        {"depth": 64, "columns": 19, "bits": 8},
        {"depth": 64, "columns": 19, "bits": 2, "block": 16},
    ],
)
def test_products_of_blocks_are_exact_for_data_that_bytes_hold(weights):
    Weights(**weights).check(WIDEST, 7, 1, 101)


@pytest.mark.parametrize("target", OTHERS, ids=lambda target: str(target).split()[0])
def test_products_of_blocks_on_other_instruction_sets(target):
    Weights(128, 21, block=64, zeros="levels").check(target, 15)


def test_data_is_rounded_as_onnx_runtime_rounds_it_unless_that_is_forbidden():
    weights, feeds = Weights(64, 32), {"x0": floats(5, 64)}
    exact, (theirs,) = np.float32(feeds["x0"] @ weights.real.T), onnx_runtime(weights.model, feeds)
    ours = tilewright.compile(weights.model).run(feeds)["y0"]
    assert np.linalg.norm(ours - exact) < 1.2 * max(np.linalg.norm(theirs - exact), 0.01 * np.linalg.norm(exact))
    assert_same(tilewright.compile(weights.model, max_error=0).run(feeds)["y0"], exact, atol=1e-4)


def test_a_nan_reaches_its_row_and_zeros_stay_zero():
    x = np.stack([floats(96), floats(96), np.zeros(96, np.float32)])
    x[1, 40] = np.nan
    y = tilewright.compile(Weights(96, 64, scale_type=np.float16).model).run({"x0": x})["y0"]
    assert np.isfinite(y[0]).all() and np.isnan(y[1]).all() and not y[2].any()


@pytest.mark.parametrize(
    ("name", "extras", "wanted"),
    [("avx2", [], "vpaddw"), ("avx2", ["avxvnni"], "vpdpbusd"), ("neon", ["dotprod"], "sdot")],
)
def test_products_of_blocks_use_the_targets_instructions(name, extras, wanted):
    target = plain(any_target(name), *extras)
    model = CompiledModel(load(Weights(32, 16).model), target=target, threads=1, shapes={"x0": (1, 32)}, lazy=True)
    kernel = model.sketch({"x0": floats(1, 32)})[0].region.program.launches[-1].kernel
    assert wanted in assembly(emit(lower(kernel, default_schedule(kernel, target, 1), target).program, "k"), target)


def test_tied_embeddings_and_the_last_row_of_logits():
    weights, feeds = Weights(64, 1000), {"ids": np.int64([[3, 999, -1, 17]])}
    nodes = [
        helper.make_node("Reshape", ["b", "rows"], ["table"]),
        helper.make_node("GatherBlockQuantized", ["table", "ids", "s"], ["x"], domain=MICROSOFT, block_size=32),
        helper.make_node("MatMulNBits", ["x", "b", "s"], ["all"], domain=MICROSOFT, **weights.attributes),
        helper.make_node("Neg", ["all"], ["negated"]),
        helper.make_node("Slice", ["negated", "three", "four", "one"], ["y"]),
    ]
    numbers = {"rows": np.int64([1000, 32]), "one": np.int64([1]), "three": np.int64([3]), "four": np.int64([4])}
    compiled = tilewright.compile(
        build(nodes, feeds, ["x", "y"], numbers | {"b": weights.operands[0].array, "s": weights.scales})
    )
    x, y = compiled.run(feeds).values()
    assert_same(x, np.float32(weights.real[feeds["ids"]]))
    assert np.linalg.norm(y + x[:, 3:] @ weights.real.T) < 0.02 * np.linalg.norm(y)
    (leg,) = compiled.variant_for(feeds).legs
    assert sum(size for _, size in leg.linked.image.weights) < 1.1 * (1000 * 32 + weights.scales.nbytes)
    assert max(launch.kernel.buffers[-1].size for launch in leg.region.program.launches) == 1000


@pytest.mark.parametrize(("starts", "ends"), [([0, 0], [2, 64]), ([2, 0], [3, 10])])
def test_a_slice_of_a_product(starts, ends):
    weights = Weights(96, 64, scale_type=np.float16)
    graph, x = weights.model.graph, weights.whole_levels(4)
    graph.initializer.extend([from_array(np.int64(starts), "starts"), from_array(np.int64(ends), "ends")])
    graph.node.append(helper.make_node("Slice", ["y0", "starts", "ends"], ["part"]))
    graph.output[0].name = "part"
    expected = np.float32(x @ weights.real.T)[tuple(map(slice, starts, ends))]
    assert_same(tilewright.compile(weights.model, inputs={"x0": x}).run({"x0": x})["part"], expected, atol=0.1)


def grouped(length, ends, room=400, heads=(6, 2), features=24, dtype=np.float32):
    new = [
        floats(len(ends), length, count * features, seed=n, dtype=dtype) for n, count in enumerate(heads + heads[1:])
    ]
    past = [floats(len(ends), heads[1], room, features, seed=n, dtype=dtype) for n in (3, 4)]
    return [*new, *past, np.int32(ends) - 1, np.int32(max(ends))]


def attention(*operands, heads=(6, 2), **options):
    """With any number of queries, and any room."""
    options |= {"num_heads": heads[0], "kv_num_heads": heads[1]}
    model, feeds = node_model("GroupQueryAttention", *operands, outputs=3, domain=MICROSOFT, **options)
    for port, axis, name in zip(model.graph.input, (1, 1, 1, 2, 2), ["length"] * 3 + ["room"] * 2, strict=False):
        port.type.tensor_type.shape.dim[axis].dim_param = name
    return model, feeds


@pytest.mark.parametrize(
    ("options", "sinks", "target"),
    [
        ({}, [], WIDEST),
        ({"local_window_size": 150, "softcap": 2.0}, [None] * 4 + [floats(6)], runnable_targets()[-1]),
    ],
)
def test_attention_over_several_blocks_and_chunks_of_keys(options, sinks, target):
    model, _ = attention(*grouped(1, [1]), *sinks, **options)
    compiled = CompiledModel(load(model), target=target, threads=2)
    for length, end in [(70, 70), (37, 300), (2, 257), (1, 128), (1, 400), (1, 1), (6, 6)]:
        _, feeds = attention(*grouped(length, [end]), *sinks, **options)
        assert_same(list(compiled.run(feeds).values()), onnx_runtime(model, feeds))


def test_attention_of_half_floats_with_sequences_of_several_lengths():
    operands = grouped(1, [200, 3, 129], heads=(7, 1), features=16, dtype=np.float16)
    model, feeds = attention(*operands, heads=(7, 1))
    assert_same(list(tilewright.compile(model).run(feeds).values()), onnx_runtime(model, feeds), 1e-2, 2e-3)


@pytest.mark.parametrize("max_error", [None, 0])
def test_a_cache_that_is_past_and_present_changes_only_in_its_new_rows(max_error):
    model, feeds = attention(*grouped(2, [130]))
    feeds["x6"] = np.array(400, np.int32)
    y, *expected = onnx_runtime(model, feeds | {"x6": np.array(130, np.int32)})
    for cache in (feeds["x3"], feeds["x4"], *expected):
        cache[:, :, 130:] = np.nan
    outputs = tilewright.compile(model, max_error=max_error).run(feeds, out={"y1": feeds["x3"], "y2": feeds["x4"][:]})
    assert_same([outputs["y0"], feeds["x3"], feeds["x4"]], [y, *expected])


def test_a_cache_that_something_else_reads_is_not_overwritten_first():
    model, feeds = attention(*grouped(2, [130]))
    model.graph.node.append(helper.make_node("Sub", ["y1", "x3"], ["change"]))
    model.graph.output.append(helper.make_empty_tensor_value_info("change"))
    expected = onnx_runtime(model, feeds)
    shared = {"y1": feeds["x3"]}
    assert_same(list(tilewright.compile(model).run(feeds, out=shared).values()), expected)


def test_one_array_for_both_pasts_and_one_present():
    model, feeds = attention(*grouped(2, [130]))
    feeds["x4"] = feeds["x3"]
    expected = onnx_runtime(model, feeds)
    assert_same(list(tilewright.compile(model).run(feeds, out={"y1": feeds["x3"]}).values()), expected)
