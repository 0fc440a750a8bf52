"""Every option that a pass offers gives other kernels, and the same answers."""

import pytest
from narrow_models import encoder, sentences
from onnx_models import assert_same, floats, parse

from tilewright.compiler.advice import Advice, default_advisor
from tilewright.compiler.frontend.load import load
from tilewright.compiler.model import CompiledModel
from tilewright.compiler.runtime.host import resolve_target

TARGET = resolve_target(None)


def inverted_block():
    graph = """g (float[1, 8, 48, 48] x) => (float[1, 8, 48, 48] y) {
        a = Conv(x, up)  b = Relu(a)  c = Conv<pads=[1, 1, 1, 1], group=32>(b, each)  y = Conv(c, down) }"""
    return parse(graph, up=floats(32, 8, 1, 1), each=floats(32, 1, 3, 3), down=floats(8, 32, 1, 1))


def compiled(model, inputs, choices):
    advice = Advice(default_advisor(TARGET, 1)({}).picker, choices)
    return CompiledModel(model, target=TARGET, threads=1, inputs=inputs, advisor=lambda _: advice)


def keys(model):
    return [launch.kernel.key for region in model.variants[0].regions for launch in region.executable.launches]


@pytest.mark.parametrize(
    ("kind", "option", "source", "inputs"),
    [
        ("epilogue", "apart", encoder, sentences(1)[0]),
        ("stages", "apart", encoder, sentences(1, lengths=[96])[0]),
        ("layout", "planes", inverted_block, {"x": floats(1, 8, 48, 48)}),
        ("depthwise", "lower bands", inverted_block, {"x": floats(1, 8, 48, 48)}),
    ],
)
def test_an_option_changes_the_kernels_and_not_the_results(kind, option, source, inputs):
    model = load(source())
    usual = compiled(model, inputs, {})
    sites = [name for name, choice in usual.variants[0].offered.items() if choice.site.kind == kind]
    other = compiled(model, inputs, dict.fromkeys(sites, option))
    assert keys(other) != keys(usual)
    assert_same(other.run(inputs), usual.run(inputs), atol=1e-4)
