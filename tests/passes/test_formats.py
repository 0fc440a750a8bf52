"""Every lossy format stays near float32 on every instruction set, also on inputs unlike its samples."""

import dataclasses
import functools

import numpy as np
import pytest
from narrow_models import convolutions, encoder, pictures, relative, sentences
from onnx_models import floats, parse

from tilewright.compiler.advice import Advice, default_advisor
from tilewright.compiler.config import Config
from tilewright.compiler.frontend.load import load
from tilewright.compiler.model import CompiledModel
from tilewright.compiler.numerics import Numerics
from tilewright.compiler.passes.formats.offers import formats_for
from tilewright.compiler.passes.formats.recipe import Format, Recipe
from tilewright.compiler.runtime.host import resolve_target, runnable_targets
from tilewright.compiler.runtime.weights import PackedWeights
from tilewright.tuner.measure import format_bench
from tilewright.tuner.samples import Samples

BOUNDED = Numerics(max_error=0.5)
HOST = resolve_target(None)
_NARROWEST = runnable_targets()[-min(2, len(runnable_targets()))]
WITHOUT_VNNI = dataclasses.replace(_NARROWEST, features=frozenset(f for f in _NARROWEST.features if "vnni" not in f))
MODELS = {"encoder": (encoder, sentences), "convolutions": (convolutions, pictures)}
# About twice what each format's rounding should cost a few layers.
LIMITS = dict.fromkeys(Format, 0.05) | {Format.INT16: 1e-3, Format.BFLOAT16: 0.01, Format.WEIGHTS_4: 0.25}
BYTES = [Format.INT8_RANGE, Format.INT8_STORED]
CASES = [("encoder", each) for each in Format if each is not Format.FLOAT32] + [("convolutions", f) for f in BYTES]


def offers(model, samples, target):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(format_bench, "promising_formats", formats_for)
        parts = Samples.under(BOUNDED, model, samples)
        return format_bench.FormatBench(model, Config(target, 1, BOUNDED), PackedWeights(), parts).survey()


@functools.cache
def surveyed(name, target):
    model = load(MODELS[name][0]())
    return model, offers(model, MODELS[name][1](24), target)


def compiled(model, formats, target=HOST, numerics=BOUNDED):
    advice = Advice(default_advisor(target, 1)({}).picker, formats)
    return CompiledModel(model, target=target, threads=1, numerics=numerics, advisor=lambda _: advice, general=False)


@functools.cache
def pair(name, chosen, target=HOST):
    """With every layer that can take it in this format, and in float32."""
    model, layers = surveyed(name, target)
    formats = {layer: offer.recipes[chosen] for layer, offer in layers.items() if chosen in offer.recipes}
    assert formats
    return compiled(model, formats, target), compiled(model, {}, target)


def error(models, inputs):
    return relative(*(model.run(inputs)["y"] for model in models))


@pytest.mark.parametrize(("name", "chosen"), CASES)
def test_a_format_rounds_about_as_much_as_its_bits_allow(name, chosen):
    [unseen] = MODELS[name][1](1, seed=1)
    assert 1e-6 < error(pair(name, chosen), unseen) < LIMITS[chosen]


@pytest.mark.parametrize(
    ("name", "chosen"),
    [("encoder", Format.INT8_ROTATED), ("encoder", Format.INT8_SCORES), ("convolutions", Format.INT8_STORED)],
)
def test_bytes_serve_without_vnni(name, chosen):
    [unseen] = MODELS[name][1](1, seed=1)
    assert 1e-6 < error(pair(name, chosen, WITHOUT_VNNI), unseen) < LIMITS[chosen]


@pytest.mark.parametrize("chosen", [Format.INT8_RANGE, Format.INT8_ROWS, Format.INT16])
def test_no_sum_saturates_when_every_operand_is_at_its_limit(chosen):
    signs = np.where(np.arange(32) % 2, 1, -1).astype(np.float32)
    model = load(parse("g (float[8, 512] x) => (float[8, 32] y) { y = MatMul(x, w) }", w=np.tile(signs, (512, 1))))
    samples = [{"x": np.sign(floats(8, 512, seed=seed))} for seed in range(8)]
    [(layer, offer)] = offers(model, samples, WITHOUT_VNNI).items()
    y = compiled(model, {layer: offer.recipes[chosen]}, WITHOUT_VNNI).run({"x": np.ones((8, 512), np.float32)})["y"]
    np.testing.assert_allclose(y, np.tile(512 * signs, (8, 1)), rtol=0.02)


@pytest.mark.parametrize("length", [1, 7, 50])
def test_formats_serve_at_other_sizes_than_the_samples(length):
    [other] = sentences(1, seed=1, lengths=[length])
    for chosen in (Format.INT8_ROTATED, Format.INT8_SCORES):
        assert error(pair("encoder", chosen), other) < LIMITS[chosen]


@pytest.mark.parametrize(("name", "chosen"), [("encoder", Format.INT8_ROTATED), ("convolutions", Format.INT8_STORED)])
def test_inputs_far_beyond_the_calibrated_range_are_as_exact(name, chosen):
    [unseen] = MODELS[name][1](1, seed=1)
    assert error(pair(name, chosen), {"x": 20 * unseen["x"]}) < LIMITS[chosen]


@pytest.mark.parametrize(("name", "chosen"), CASES)
def test_nan_in_gives_nan_out(name, chosen):
    [inputs] = MODELS[name][1](1, seed=1)
    inputs["x"].flat[100] = np.nan
    got, exact = (np.isnan(model.run(inputs)["y"]) for model in pair(name, chosen))
    assert exact.any() and got[exact].all()


def test_an_item_of_a_batch_does_not_touch_the_others():
    model = load(convolutions(batch="n"))
    formats = {name: each.recipes[Format.INT8_RANGE] for name, each in offers(model, pictures(8), HOST).items()}
    narrow, x = compiled(model, formats), floats(3, 3, 21, 21)
    before = narrow.run({"x": x})["y"]
    x[0, 0, 0, 0], x[1] = np.nan, 50 * x[1]
    np.testing.assert_array_equal(narrow.run({"x": x})["y"][2], before[2])


def test_the_products_of_one_tensor_share_its_conversion():
    model = load(
        parse(
            "g (float[8, 512] x) => (float[8, 256] y, float[8, 256] z) { y = MatMul(x, u)  z = MatMul(x, v) }",
            u=floats(512, 256),
            v=floats(512, 256, seed=1),
        )
    )
    samples = [{"x": floats(8, 512, seed=seed) * np.exp(floats(512))} for seed in range(8)]
    [(layer, offer)] = offers(model, samples, HOST).items()
    timed = compiled(model, {layer: offer.recipes[Format.INT8_ROTATED]}).profile(samples[0])
    assert len(timed) == 3


def test_a_recipe_counts_only_under_a_bound_and_if_it_is_whole():
    model, layers = surveyed("encoder", HOST)
    formats = {name: each.recipes[Format.INT8_ROWS] for name, each in layers.items()}
    [inputs], exact = sentences(1), compiled(model, {})
    assert error([compiled(model, formats, numerics=Numerics()), exact], inputs) == 0
    assert error([compiled(model, {name: text[:-3] for name, text in formats.items()}), exact], inputs) == 0


def test_a_recipe_survives_as_text():
    _, layers = surveyed("convolutions", HOST)
    for text in (text for offer in layers.values() for text in offer.recipes.values()):
        assert str(Recipe.parse(text)) == text
