"""`torch.compile(..., backend="tilewright")` against eager PyTorch. Compiling is slow, so cases share graphs."""

import copy
import gc
import re
import weakref

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

import tilewright
from tilewright import TilewrightError, api
from tilewright.interop.torch_backend import native, translation


@pytest.fixture(autouse=True)
def inference():
    torch.manual_seed(0)
    torch.compiler.reset()
    with torch.no_grad():
        yield


@pytest.fixture
def models(monkeypatch):
    """Those that the back end compiles, in order."""
    made, compile_model = [], api.compile
    monkeypatch.setattr(api, "compile", lambda *a, **k: made.append(compile_model(*a, **k)) or made[-1])
    return made


def compiled(function, **keywords):
    return torch.compile(function, backend="tilewright", **keywords)


def test_channels_last_tensors_cross_without_copies(monkeypatch):
    runs, run = [], api.Model.run
    monkeypatch.setattr(api.Model, "run", lambda self, given: runs.append((given, run(self, given))) or runs[-1][1])
    module = nn.Conv2d(3, 4, 3).to(memory_format=torch.channels_last)
    image = torch.randn(2, 3, 6, 5).to(memory_format=torch.channels_last)
    with torch.inference_mode():
        result = compiled(module)(image)
    assert_close(result, module(image), check_stride=True)
    (((given,), (taken,)),) = [(inputs.values(), outputs.values()) for inputs, outputs in runs]
    assert given.flags.c_contiguous
    assert (given.ctypes.data, taken.ctypes.data) == (image.data_ptr(), result.data_ptr())


def test_one_model_serves_all_sizes_and_numbers(models):
    def function(x, count, temperature):
        return (x[:count] / temperature).softmax(-1) * x.shape[0], count + 1

    fast = compiled(function, dynamic=True)
    for rows, count, temperature in [(9, 3, 0.5), (7, 5, 0.25), (12, 2, 3.0)]:
        x = torch.randn(rows, 4)
        assert_close(fast(x, count, temperature), function(x, count, temperature))
    assert len(models) == 1


def test_sizes_that_break_what_the_exporter_assumed_get_another_model(models):
    fast = compiled(lambda x: functional.adaptive_avg_pool2d(x, 2), dynamic=True)
    for channels, height in [(3, 4), (3, 6), (5, 4)]:
        x = torch.randn(1, channels, height, 8)
        assert_close(fast(x), functional.adaptive_avg_pool2d(x, 2))
    assert len(models) == 2


def test_changes_in_place_and_views_outlive_a_graph_break(models):
    def function(x, y):
        x.add_(y)
        product = x * y
        row, turned = x[1], product.t()
        torch._dynamo.graph_break()
        row.zero_()
        turned.neg_()
        return product, row

    x, y = torch.randn(3, 4), torch.randn(3, 8)[:, ::2]
    ours, theirs = x.clone(), x.clone()
    assert_close(compiled(function)(ours, y), function(theirs, y))
    assert_close(ours, theirs)
    assert len(models) == 2


def writes_to(layer):
    """Each changes its weights. PyTorch counts only the first two."""
    return [
        lambda: layer.load_state_dict({name: value + 1 for name, value in layer.state_dict().items()}),
        lambda: layer.weight[0, 0].fill_(7),
        lambda: layer.weight.data[0].zero_(),
        lambda: layer.weight.detach().numpy()[-1, -1:].fill(3),
        lambda: setattr(layer.weight, "data", torch.randn_like(layer.weight)),
        lambda: setattr(layer, "weight", nn.Parameter(torch.randn_like(layer.weight))),
    ]


def test_any_write_to_a_table_or_a_matrix_is_seen_without_a_compile(models):
    module, ids = nn.Sequential(nn.Embedding(50, 8), nn.Linear(8, 40)), torch.tensor([0, 5, 49])
    fast = compiled(module)
    fast(ids)
    for write in (*writes_to(module[0]), *writes_to(module[1])):
        write()
        assert_close(fast(ids), module(ids))
    assert len(models) == 1


def test_any_write_to_a_packed_filter_or_its_batch_norm_is_seen(models):
    module, x = nn.Sequential(nn.Conv2d(4, 8, 3), nn.BatchNorm2d(8)).eval(), torch.rand(1, 4, 6, 6)
    fast = compiled(module)
    fast(x)
    writes = [*writes_to(module[0])[3:], lambda: module[1].running_mean.numpy()[-1:].fill(2)]
    for count, write in enumerate(writes, 2):
        write()
        for _ in range(6):
            assert_close(fast(x), module(x))
        assert len(models) == count
    assert all(len(model.model.inputs) == 1 for model in models)

    models.clear()
    for _ in range(8):
        module[0].bias.data[0] += 1
        assert_close(fast(x), module(x))
    assert [len(model.model.inputs) for model in models] == [1, 1, 2]


@pytest.mark.parametrize(("options", "switch"), [({"freeze": True}, False), ({}, True)])
def test_frozen_weights_are_constants_until_pytorch_counts_a_change(models, options, switch):
    module, x = nn.Linear(8, 4), torch.randn(2, 8)
    with torch._inductor.config.patch(freezing=switch):
        fast = compiled(module, options=options | {"max_error": 0})
        assert_close(fast(x), module(x))
        module.weight[0, 0].fill_(7)
        assert_close(fast(x), module(x))
    assert [(len(model.model.inputs), model.numerics.max_error) for model in models] == [(1, 0), (1, 0)]


def test_modules_of_one_class_keep_their_own_weights_and_state(models, monkeypatch):
    class Counting(nn.Module):
        def __init__(self):
            super().__init__()
            self.scale, self.calls = nn.Parameter(torch.randn(4)), nn.Buffer(torch.zeros(()))

        def forward(self, x):
            self.calls.add_(1)
            return x * self.scale + self.calls

    traces, trace = [], translation.trace
    monkeypatch.setattr(translation, "trace", lambda *given: traces.append(1) or trace(*given))
    modules, x = [Counting(), Counting()], torch.randn(4)
    twins, fast = copy.deepcopy(modules), compiled(lambda module, x: module(x), options={"freeze": True})
    for at in (0, 1, 0, 0, 1):
        assert_close(fast(modules[at], x), twins[at](x))
    assert (len(traces), len(models)) == (1, 2)

    last = weakref.ref(models.pop())
    del modules[1]
    gc.collect()
    assert last() is None


def test_attention_with_grouped_heads_and_a_query_that_sees_nothing():
    def function(query, key, mask):
        attend = functional.scaled_dot_product_attention
        return attend(query, key, key, mask, enable_gqa=True), attend(query, query, query, is_causal=True, scale=0.3)

    inputs = torch.randn(2, 4, 5, 8), torch.randn(2, 2, 5, 8), torch.rand(2, 1, 5, 5) > 0.3
    inputs[2][0, 0, 1] = False
    assert_close(compiled(function)(*inputs), function(*inputs))


@pytest.mark.parametrize("norm_first", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_the_fused_layers_of_a_transformer(norm_first):
    activation = "gelu" if norm_first else "relu"
    layer = nn.TransformerEncoderLayer(8, 2, 16, activation=activation, batch_first=True, norm_first=norm_first).eval()
    for parameter in layer.parameters():
        parameter.normal_(0, 0.4)

    def function(x, padding, future):
        if not norm_first:
            return layer(x, src_key_padding_mask=padding)
        x = layer(x, src_mask=future)
        return layer.self_attn(x, x, x)

    inputs = torch.randn(2, 5, 8), torch.arange(5) >= torch.tensor([[5], [3]]), torch.ones(5, 5).triu(1).bool()
    assert_close(compiled(function, fullgraph=True)(*inputs), function(*inputs))


def test_types_that_numpy_lacks_and_results_that_are_copies():
    def function(x, ids):
        return x * 2, x.clone(), x.clone(), ids > 1, x.half()

    inputs = torch.randn(3, 4).bfloat16(), torch.arange(4)
    assert_close(compiled(function)(*inputs), function(*inputs), rtol=0, atol=0)


def test_outside_no_grad_it_infers_and_refuses_gradients(models):
    module, x = nn.Linear(4, 3), torch.randn(2, 4)
    with torch.enable_grad():
        fast = compiled(module)
        assert_close(fast(x), result := fast(x))
        assert_close(result, module(x))
        assert len(models) == 1
        with pytest.raises(TilewrightError, match="computes no gradients"):
            (result.relu_().sum() + module.weight.sum()).backward()


@pytest.mark.slow
def test_a_budget_tunes_into_the_log_for_later_compiles(tmp_path, models):
    module, x, options = nn.Linear(32, 32), torch.randn(8, 32), {"db": tmp_path / "log.db", "threads": 1}

    with pytest.raises(TilewrightError, match=r"log\.db"):
        compiled(module, options=options)(x)
    tune, frozen = api.tune, options | {"freeze": True}
    with pytest.MonkeyPatch.context() as patch:  # A count of trials ends the job alike on any machine.
        patch.setattr(api, "tune", lambda *given, **keywords: tune(*given, **keywords, trials=2, strategy="random"))
        assert_close(compiled(module, options=frozen | {"budget": "5m"})(x), module(x))
    assert_close(compiled(module, options=frozen | {"records": "require"})(x), module(x))
    direct = tilewright.compile(module, inputs=x, **options)
    for model in (*models, direct):  # Each finds the kernel's record. Whether that beats the default is up to timing.
        assert re.search("1 tuned|its best schedule was no faster|its tuning was cut short", model.explain())


@pytest.mark.parametrize(
    ("function", "x", "keywords", "message"),
    [
        (nn.Dropout(), torch.ones(2, 4), {}, r"random numbers(.|\n)*module\.eval"),
        (nn.BatchNorm1d(4), torch.ones(2, 4), {}, r"training mode(.|\n)*module\.eval"),
        (lambda x: x + torch.randn(4), torch.ones(4), {}, "pass them as an input"),
        (lambda x: x + 1, torch.ones(4, device="meta"), {}, "device 'meta'"),
        (lambda x: x + 1, torch.ones(4, dtype=torch.complex64), {}, "complex64"),
        (lambda x: x.as_strided((2,), (1,)) + 1, torch.ones(2, 4).t(), {}, "reads by strides"),
        (lambda x: torch.linalg.svdvals(x), torch.ones(2, 4), {}, "cannot export.*_linalg_svd"),
        (lambda x: x + 1, torch.ones(4), {"options": {"bugdet": 5}}, "no option named 'bugdet'"),
        (lambda x: x + 1, torch.ones(4), {"options": {"budget": "soon"}}, "budget must be a time"),
        (lambda x: x + 1, torch.ones(4), {"options": {"budget": 5, "records": "ignore"}}, "unused"),
        (lambda x: x + 1, torch.ones(4), {"options": {"freeze": "no"}}, "True or False"),
        (lambda x: x + 1, torch.ones(4), {"options": {"max_error": -1}}, "max_error must be"),
        (lambda x: x + 1, torch.ones(4), {"mode": "max-autotune"}, "is Inductor's"),
    ],
)
def test_refusals(function, x, keywords, message):
    with pytest.raises(TilewrightError, match=message):
        compiled(function, **keywords)(x)


def test_a_bounded_job_takes_the_first_calls_as_its_samples(monkeypatch):
    jobs = []
    monkeypatch.setattr(api, "tune", lambda model, **options: jobs.append(options))
    monkeypatch.setattr(native, "CALIBRATING_CALLS", 3)
    module, xs = nn.Linear(8, 4), [torch.zeros(2, 8), *torch.randn(4, 2, 8)]
    fast = compiled(module, options={"budget": "1m", "max_error": 0.05, "freeze": True})
    for x in (xs[0], xs[1], *xs[1:]):
        assert_close(fast(x), module(x))
    [options] = jobs
    assert options["max_error"] == 0.05
    assert [next(iter(each.values())).tolist() for each in options["samples"]] == [x.tolist() for x in xs[1:4]]
