"""What the passes make of typical models. Values are checked against ONNX Runtime, and structure directly."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
from kernel_cases import Forced, kernels_of
from onnx_models import check, floats, parse

import tilewright
from tilewright.compiler.ir.describe import describe
from tilewright.compiler.ir.expr import Call
from tilewright.compiler.ir.program import Loop
from tilewright.compiler.ir.term import walk
from tilewright.compiler.runtime.host import resolve_target
from tilewright.compiler.schedule.access import stride


def model_of(text, **weights):
    model = parse(text)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(value, name) for name, value in weights.items())
    return model


def operations(kernel):
    return [call.op for call in walk(kernel.stages, Call)]


def test_batch_norm_disappears_into_the_convolution_before_it():
    model = model_of(
        """g (float[1,8,9,9] x) => (float[1,24,1,1] y) {
            c = Conv(x, w, b)  n = BatchNormalization(c, scale, shift, mean, var)  y = Relu(n) }""",
        w=floats(24, 8, 9, 9) / 25,
        **{name: abs(floats(24)) + n + 1 for n, name in enumerate(["b", "scale", "shift", "mean", "var"])},
    )
    (kernel,) = kernels_of(model)
    assert operations(kernel) == ["mul", "add", "max"]
    check(model, {"x": floats(1, 8, 9, 9)})


def test_convolutions_pass_channels_last_and_write_into_the_next_ones_padding():
    model = model_of(
        """g (float[1,3,20,20] x) => (float[1,32,1,1] y) {
            a = Conv(x, w1)  r = Relu(a)  b = Conv<pads=[2,2,2,2]>(r, w2)  y = GlobalAveragePool(b) }""",
        w1=floats(32, 3, 3, 3) / 5,
        w2=floats(32, 32, 5, 5) / 28,
    )
    kernels = kernels_of(model, Forced("direct"))
    assert [describe(kernel).split()[0] for kernel in kernels] == ["conv", "fill", "conv", "sum"]
    for (stage,) in (kernels[0].stages, kernels[2].stages):
        assert (stage.axes[-1].extent, stride(stage.place, stage.axes[-1])) == (32, 1)
    check(model, {"x": floats(1, 3, 20, 20)})


def test_transposes_and_reshapes_cost_no_kernel():
    model = model_of(
        """g (float[6,4,10] x) => (float[6,4,10] y) <int64[2] flat = {10, 24}, int64[3] back = {10, 6, 4}> {
            t = Transpose<perm=[2,0,1]>(x)  f = Reshape(t, flat)  e = Exp(f)
            b = Reshape(e, back)  y = Transpose<perm=[1,2,0]>(b) }"""
    )
    (kernel,) = kernels_of(model)
    assert [axis.extent for axis in kernel.shared] == [240]
    check(model, {"x": floats(6, 4, 10)})


def test_constants_fold_repeats_are_shared_and_dead_code_is_dropped():
    model = model_of(
        """g (float[70] x) => (float[70] y) <float one = {1}> {
            k = Sin(w)  a = Exp(x)  b = Exp(x)  dead = Cos(x)  same = Mul(b, one)  s = Add(a, same)  y = Mul(s, k) }""",
        w=floats(70),
    )
    (kernel,) = kernels_of(model)
    assert operations(kernel) == ["exp", "add", "mul"]
    check(model, {"x": floats(70)})


def test_equal_layers_have_one_key_whatever_their_names_weights_and_storage_order():
    model = model_of(
        """g (float[5,40] x) => (float[5,40] y) <float s = {0.37}, float t = {1.91}> {
            a = MatMul(x, w1)  e = Tanh(a)  m = Mul(e, s)  b = Gemm<transB=1>(m, w2)  f = Tanh(b)  y = Mul(f, t) }""",
        w1=floats(40, 40),
        w2=floats(40, 40) / 3,
    )
    first, second = kernels_of(model)
    assert first.key == second.key


def test_attention_is_one_kernel_of_run_time_extent_that_stores_no_scores():
    model = model_of(
        """g (float[3,L,16] q, float[3,16,L] k, float[3,L,16] v) => (float[3,L,16] y) {
            s = MatMul(q, k)  p = Softmax<axis=-1>(s)  y = MatMul(p, v) }"""
    )
    (kernel,) = kernels_of(model)
    assert (len(kernel.sizes), len(kernel.shared), len(kernel.stages)) == (1, 2, 5)
    assert [buffer.role for buffer in kernel.buffers] == ["input"] * 3 + ["output"]
    check(model, *({"q": floats(3, n, 16), "k": floats(3, 16, n), "v": floats(3, n, 16)} for n in (50, 7, 131)))


@pytest.mark.parametrize(("option", "products"), [("direct", 9 * 144), ("winograd2", 16 * 36), ("winograd4", 36 * 9)])
def test_winograd_is_a_choice_that_saves_multiplications(option, products):
    model = model_of("g (float[1,32,14,14] x) => (float[1,32,12,12] y) { y = Conv(x, w) }", w=floats(32, 32, 3, 3))
    choices = Forced(option)
    (stage,) = (stage for kernel in kernels_of(model, choices) for stage in kernel.stages if stage.reduce is not None)
    assert stage.flops == 2 * 32 * 32 * products
    assert [each.site.kind for each in choices.offered.values()].count("conv") == 1


@pytest.mark.parametrize("length", ["600", "L"])
def test_dilated_convolutions_of_lines_take_their_activation_and_padding_into_winograd(length):
    model = model_of(
        f"""g (float[2,32,{length}] x) => (float[2,32,{length}] y) {{
            z = Conv(x, w0)  a = LeakyRelu(z)  b = Conv<pads=[6,6], dilations=[3]>(a, w1)  c = Add(b, z)
            d = Relu(c)  e = Conv<pads=[2,0]>(d, w2)  y = Conv(e, w0) }}""",
        w0=floats(32, 32, 1) / 6,
        w1=floats(32, 32, 5) / 12,
        w2=floats(32, 32, 3) / 10,
    )
    choices = Forced("winograd4")
    kernels = kernels_of(model, choices)
    options = [offer.options for offer in choices.offered.values() if offer.site.kind == "conv"]
    assert options == [("direct", "winograd4"), ("direct", "winograd6")]
    assert "fma" in operations(kernels[1])  # No activation or border was stored before the first transform.
    check(model, *({"x": floats(2, 32, n)} for n in ([600] if length == "600" else [600, 601, 13, 1])))


@pytest.mark.parametrize(("option", "products"), [("apart", [24, 24, 8]), ("merged", [56])])
def test_products_of_one_input_merge_by_choice(option, products):
    model = model_of(
        """g (float[N,40] x) => (float[N,24] y, float[N,8] v) {
            p = MatMul(x, a)  q = Add(p, bias)  k = Gemm<transB=1>(x, b)  v = MatMul(x, c)  y = Mul(q, k) }""",
        a=floats(40, 24),
        b=floats(24, 40),
        c=floats(40, 8),
        bias=floats(24),
    )
    stages = [stage for kernel in kernels_of(model, Forced(option)) for stage in kernel.stages]
    assert [stage.axes[-1].extent for stage in stages if stage.reduce is not None] == products
    check(model, {"x": floats(5, 40)}, {"x": floats(1, 40)})


def inverted_residual(stride, pads):
    return model_of(
        f"""g (float[2,8,96,96] x) => (float[2,16,1,1] y) {{
            s = Conv(x, first)  a = Conv(s, wide)  b = Sigmoid(a)
            c = Conv<group=96, strides=[{stride},{stride}], pads={pads}>(b, each)
            d = Relu(c)  e = Conv(d, narrow)  y = GlobalMaxPool(e) }}""",
        first=floats(16, 8, 1, 1) / 3,
        wide=floats(96, 16, 1, 1) / 4,
        each=floats(96, 1, 3, 3) / 3,
        narrow=floats(16, 96, 1, 1) / 10,
    )


def largest_buffer_with_bands(model, l2_kib):
    kernels = kernels_of(model, Forced("bands"), replace(resolve_target(None), l2_bytes=l2_kib << 10))
    return max(buffer.size for kernel in kernels for buffer in kernel.buffers)


@pytest.mark.parametrize(("stride", "pads"), [(1, [1, 1, 1, 1]), (2, [0, 0, 1, 1])])
def test_an_inverted_residual_is_one_kernel_that_never_stores_its_wide_maps(stride, pads):
    model = inverted_residual(stride, pads)
    assert largest_buffer_with_bands(model, l2_kib=1024) == 2 * 16 * 96 * 96
    check(model, {"x": floats(2, 8, 96, 96)})


def test_bands_are_not_made_where_those_that_fit_the_cache_would_overlap_too_much():
    assert largest_buffer_with_bands(inverted_residual(1, [1, 1, 1, 1]), l2_kib=512) == 2 * 96 * 98 * 98


@pytest.mark.parametrize(("hidden", "loops"), [(16, 1), (160, 2)])
def test_directions_share_a_loop_while_their_weights_fit_a_cache(hidden, loops):
    model = model_of(
        f"""g (float[6,3,8] x) => (float[6,2,3,{hidden}] y) {{
            y = LSTM<direction="bidirectional", hidden_size={hidden}>(x, w, r) }}""",
        w=floats(2, 4 * hidden, 8) / 3,
        r=floats(2, 4 * hidden, hidden) / 12,
    )
    (region,) = tilewright.compile(model).variant_for({"x": floats(6, 3, 8)}).regions
    assert sum(isinstance(step, Loop) for step in region.program.steps) == loops
    check(model, {"x": floats(6, 3, 8)})


@pytest.mark.parametrize("largest", [64, 127])
def test_integer_products_are_exact_at_the_extremes(largest):
    weights = np.full((64, 16), largest, np.int8) * np.int8([1, -1] * 8)
    model = model_of("g (uint8[3,64] x) => (int32[3,16] y) { y = MatMulInteger(x, w) }", w=weights)
    x = np.full((3, 64), 255, np.uint8)
    np.testing.assert_array_equal(tilewright.compile(model).run({"x": x})["y"], x.astype(int) @ weights)


def test_a_long_chain_is_cut_into_kernels_of_bounded_size():
    chain = " ".join(f"t{n + 1} = {'Tanh' if n % 2 else 'Softsign'}(t{n})" for n in range(1500))
    kernels = kernels_of(model_of(f"g (float[40] t0) => (float[40] t1500) {{ {chain} }}"))
    assert max(len(operations(kernel)) for kernel in kernels) < 500
    assert len({kernel.key for kernel in kernels}) < 10


def test_a_view_that_only_a_padding_reads_is_still_computed():
    model = model_of(
        """g (float[4,24,24] a, float[4,24,8] b) => (float[4,24,4] y) <int64[1] s = {5}, int64[1] e = {0},
            int64[1] axis = {2}, int64[1] step = {-1}, int64[4] shape = {4, 8, 24, 1}, int64[3] back = {4, 24, 8}> {
            p = MatMul(a, b)  r = Reshape(p, shape)  t = Transpose<perm=[0,2,1,3]>(r)  u = Reshape(t, back)
            v = Slice(u, s, e, axis, step)  y = MaxPool<kernel_shape=[3], pads=[1,0]>(v) }"""
    )
    check(model, {"a": floats(4, 24, 24), "b": floats(4, 24, 8)})


def test_row_statistics_along_an_inner_axis_join_no_tile_of_outer_ones():
    model = model_of(
        """g (float[2,3,4,6] x, float[4,6] m) => (float[2,3,4,6] y) <int64[1] last = {-1}> {
            top = ReduceMax(m, last)  p = Softmax<axis=-1>(x)  y = Mul(top, p) }"""
    )
    check(model, {"x": floats(2, 3, 4, 6), "m": floats(4, 6)})


def test_only_a_softmax_is_normalized_after_its_product():
    model = model_of(
        """g (float[3,8] s, float[3,1] r, float[8,4] v) => (float[3,4] y) {
            e = Exp(s)  p = Mul(e, r)  y = MatMul(p, v) }"""
    )
    s, r = np.full((3, 8), 88, np.float32), np.full((3, 1), 1e-30, np.float32)
    check(model, {"s": s, "r": r, "v": np.ones((8, 4), np.float32)})


@pytest.mark.parametrize(("kind", "dtype"), [("float", np.float32), ("float16", np.float16), ("double", np.float64)])
def test_a_chain_of_functions_as_deep_as_a_kernel_takes_compiles(kind, dtype):
    chain = " ".join(f"t{n + 1} = Tanh(t{n})" for n in range(60))
    expected = x = np.array([0.5, -2], dtype)
    for _ in range(60):
        expected = np.tanh(expected.astype(np.float64)).astype(dtype)
    model = tilewright.compile(model_of(f"g ({kind}[2] t0) => ({kind}[2] t60) {{ {chain} }}"))
    np.testing.assert_allclose(model.run({"t0": x})["t60"], expected, rtol=60 * np.finfo(dtype).eps)
