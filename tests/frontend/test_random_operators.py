import numpy as np
import pytest
from onnx import TensorProto
from onnx_models import assert_same, check_node, fixed, floats, node_model, parse, run, run_node

import tilewright
from tilewright import TilewrightError

COUNT = 40_000
NOISE = 4 / COUNT**0.5  # Four standard errors of a mean of values with variance 1.


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_uniform_numbers_fill_their_interval_evenly(dtype):
    (x,) = run_node("RandomUniformLike", np.zeros(COUNT, dtype), low=2.0, high=6.0, seed=1.0, symbolic=True)
    assert x.dtype == dtype
    shares = np.histogram(x, 4, (2, 6))[0] / COUNT
    assert shares.sum() == pytest.approx(1)
    np.testing.assert_allclose(shares, 0.25, atol=NOISE)


@pytest.mark.parametrize("dtype", [TensorProto.FLOAT, TensorProto.DOUBLE])
def test_normal_numbers_have_the_right_moments_and_no_correlation(dtype):
    (x,) = run_node("RandomNormalLike", np.zeros(COUNT, np.int8), dtype=dtype, mean=3.0, scale=2.0, symbolic=True)
    z = (x - 3) / 2
    assert abs(z.mean()) < NOISE
    assert abs(z.std() - 1) < NOISE
    assert abs((abs(z) > 2).mean() - 0.0455) < NOISE / 4
    assert abs((z[1:] * z[:-1]).mean()) < NOISE


@pytest.mark.parametrize("op", ["RandomUniform", "RandomNormal"])
def test_the_seed_alone_decides_the_numbers(op):
    first, other = (run_node(op, shape=[3, 50], seed=seed)[0] for seed in (1.0, 2.0))
    assert (first != other).all()
    model, feeds = node_model(f"{op}Like", floats(3, 50), seed=1.0, symbolic=True)
    for threads in (1, 2):
        assert_same(tilewright.compile(model, threads=threads).run(feeds)["y0"], first)


@pytest.mark.parametrize("seed", ["", "<seed = 0.0>"])
def test_each_run_draws_anew_and_only_a_seed_repeats_the_sequence(seed):
    model = parse(f"g (float[9] x) => (float[9] y) {{ y = RandomNormalLike{seed}(x) }}")
    cold, warm = (
        np.array([compiled.run({"x": floats(9)})["y"] for _ in range(3)])
        for compiled in map(tilewright.compile, [model] * 2)
    )
    assert len(np.unique(cold)) == cold.size
    assert (cold == warm).all() if seed else (cold != warm).all()


def test_all_regions_of_a_run_see_the_same_numbers():
    model = parse(
        """g (float[40] x) => (float[40] noise, int64[1, n] high) {
            noise = RandomUniformLike(x)  above = Greater(noise, x)  high = NonZero(above)
        }"""
    )
    compiled = tilewright.compile(model)
    for _ in range(3):
        outputs = compiled.run({"x": np.full(40, 0.5, np.float32)})
        np.testing.assert_array_equal(outputs["high"], np.nonzero(outputs["noise"] > 0.5))


def test_equal_nodes_draw_different_numbers():
    model = parse("g (float[9] x) => (float[9] a, float[9] b) { a = RandomNormalLike(x)  b = RandomNormalLike(x) }")
    a, b = run(model, {"x": floats(9)})
    assert (a != b).all()


def test_each_step_of_a_loop_draws_anew():
    model = parse(
        """g (int64 n, bool on) => (float[?,4] y) {
            y = Loop(n, on) <body = step (int64 i, bool go) => (bool again, float[4] noise) {
                again = Identity(go)  noise = RandomUniform<shape=[4], seed=1.0>()
            }>
        }"""
    )
    (y,) = run(model, {"n": np.array(30), "on": np.array(True)})
    assert len(np.unique(y)) == y.size == 120


def test_bernoulli_follows_each_chance():
    (x,) = run_node("Bernoulli", np.tile(np.float32([0, 0.3, 1]), (COUNT, 1)), dtype=TensorProto.BOOL)
    assert not x[:, 0].any()
    assert abs(x[:, 1].mean() - 0.3) < NOISE
    assert x[:, 2].all()


def test_multinomial_follows_unnormalized_logits():
    logits = np.float32([[-np.inf, 1000, 1000 + np.log(3), -np.inf]])
    (x,) = run_node("Multinomial", logits, sample_size=COUNT)
    assert set(x.flat) == {1, 2}
    assert abs((x == 2).mean() - 0.75) < NOISE


def test_dropout_keeps_everything_unless_it_trains():
    check_node("Dropout", floats(3, 4), ratio=0.9, opset=7)
    check_node("Dropout", floats(3, 4), fixed(0.9, np.float32), outputs=2)
    check_node("Dropout", floats(3, 4), np.float32(0.9), np.array(False), outputs=2)


def test_dropout_in_training_scales_what_it_keeps():
    x = floats(COUNT)
    y, kept = run_node("Dropout", x, np.float32(0.75), np.array(True), outputs=2)
    assert abs(kept.mean() - 0.25) < NOISE
    assert_same(y, 4 * x * kept)
    with pytest.raises(TilewrightError, match="less than 1"):
        run_node("Dropout", x, np.float32(1), np.array(True))
