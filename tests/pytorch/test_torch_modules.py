"""`compile` and `tune` on a `torch.nn.Module`."""

import functools
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import tilewright
from tilewright.interop.torch_export import to_onnx


class Masked(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.dropout = nn.Linear(4, 3), nn.Dropout()

    def forward(self, x, state, *, gain=1.0):
        y = self.dropout(self.linear(x)) * state["mask"] * gain
        return {"y": y, "pair": (y, None, y.argmax(1)), "x": x}


class Branching(nn.Module):
    def __init__(self, condition):
        super().__init__()
        self.condition, self.gain = condition, nn.Parameter(torch.randn(()))

    def forward(self, x):
        return x * self.gain + torch.tensor(1.0) if self.condition(x) else x - self.gain * torch.tensor(2.0)


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.calls = nn.Buffer(torch.zeros(()))

    def forward(self, x):
        return x + self.calls.add_(1)


@pytest.mark.slow
def test_the_example(capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples/pytorch_module.py"))
    assert "conv 3x3" in capsys.readouterr().out


def test_names_fixed_arguments_and_free_sizes():
    module = Masked().eval()
    samples = {"gain": 3.0, "state": {"mask": np.ones((1, 1), np.float32)}, "x": torch.randn(1, 4)}
    model = tilewright.compile(module, inputs=samples, shapes={"x": (range(1, 9), 4), "state_mask": (range(1, 9), 1)})
    for rows in (1, 5):
        x, mask = torch.randn(rows, 4), torch.rand(rows, 1)
        y = module(x, {"mask": mask}, gain=3.0)["y"]
        outputs = {name: torch.from_numpy(array) for name, array in model.run({"x": x, "state_mask": mask}).items()}
        assert_close(outputs, {"y": y, "pair_0": y, "pair_2": y.argmax(1), "x_out": x})


slow = functools.partial(pytest.param, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("condition", "shapes"),
    [
        (lambda x: x.shape[1] == 1, [(4, 1), (4, 2)]),
        slow(lambda x: x.shape[1] > 1, [(1, 1), (1, 2)]),
        slow(lambda x: x.squeeze(0).ndim == 1, [(1, 3), (2, 3)]),
        slow(lambda x: x.squeeze().ndim == 1, [(1, 3), (3, 1), (1, 1), (2, 3)]),
        slow(lambda x: x.numel() % 7 == 0, [(2, 7), (7, 3), (3, 3), (1, 1)]),
        slow(lambda x: x.shape[0] > x.shape[1], [(8, 4), (4, 4), (2, 1)]),
        slow(lambda x: x.shape[1] == 8, [(4, 8), (4, 7), (4, 9)]),
        slow(lambda x: x.shape[1] / 2 > 1.6, [(4, 3), (4, 4)]),
    ],
)
def test_each_size_takes_the_branch_that_the_module_takes(condition, shapes):
    module = Branching(condition)
    model = tilewright.compile(
        module, inputs=torch.ones(4, 8), shapes={"x": tuple(map(span, zip(*shapes, strict=True)))}
    )
    for x in map(torch.randn, shapes):
        assert_close(torch.from_numpy(model.run({"x": x})["output"]), module(x).detach())


@pytest.mark.slow
def test_a_size_that_follows_from_others_hides_no_branch():
    class Decoder(nn.Module):
        def forward(self, past, new, mask):
            return torch.cat([past, new]) * mask + (100 if new.shape[0] == 1 else 0)

    shapes = {"past": (range(2, 20),), "new": (range(1, 20),), "mask": (range(3, 40),)}
    model = tilewright.compile(Decoder(), inputs=tuple(map(torch.ones, (4, 3, 7))), shapes=shapes)
    for sizes in [(5, 1, 6), (5, 2, 7)]:
        inputs = dict(zip(shapes, map(torch.randn, sizes), strict=True))
        assert_close(torch.from_numpy(model.run(inputs)["output"]), Decoder()(**inputs))


def span(sizes):
    return range(min(sizes), max(sizes) + 1)


def test_a_branch_that_was_not_traced_is_refused_by_a_model_and_by_an_export(tmp_path):
    module, shapes = Branching(lambda x: x.shape[0] * x.shape[1] // 3 < 20), {"x": (range(2, 5), range(2, 9))}
    source, _ = to_onnx(module, torch.ones(4, 8), shapes)
    model, x = tilewright.compile(source), torch.randn(7, 8)
    assert_close(torch.from_numpy(model.run({"x": x})["output"]), module(x).detach())
    with pytest.raises(tilewright.TilewrightError, match=r"not traced for inputs of these sizes(.|\n)*\[6, 10\]"):
        model.run({"x": torch.ones(6, 10)})

    tilewright.export(source, tmp_path / "out", shapes={"x": (6, range(2, 20))}, shared=True)
    exported = tilewright.load(tmp_path / "out")
    assert_close(torch.from_numpy(exported.run({"x": x[:6].numpy()})["output"]), module(x[:6]).detach())
    with pytest.raises(tilewright.TilewrightError, match=r"shape|size"):
        exported.run({"x": np.ones((6, 10), np.float32)})


@pytest.mark.slow
def test_what_is_tuned_at_two_sizes_is_found_again():
    given = {"inputs": torch.randn(2, 4), "threads": 1}
    report = tilewright.tune(nn.Linear(4, 3), shapes={"input": ([2, 16], 4)}, budget="5m", trials=1, **given)
    assert len(report.results) == 2
    model = tilewright.compile(nn.Linear(4, 3), shapes={"input": (range(2, 17), 4)}, records="require", **given)
    assert model.run({"input": torch.ones(16, 4)})["output"].shape == (16, 3)


@pytest.mark.parametrize(
    ("module", "keywords", "message"),
    [
        (nn.Linear(4, 3), {}, "needs sample inputs"),
        (nn.Linear(4, 3), {"inputs": {"x": torch.ones(4)}}, r"does not fit Linear.forward\(input\)"),
        (nn.Linear(4, 3), {"inputs": ([1.0, 2.0, 3.0, 4.0],)}, "no tensor among"),
        (nn.Linear(4, 3), {"inputs": torch.ones(2, 5)}, "cannot export.*RuntimeError"),
        (nn.Linear(4, 3), {"inputs": torch.ones(2, 4).to_sparse()}, "sparse"),
        (nn.Linear(4, 3), {"inputs": torch.ones(2, 4), "shapes": {"inpt": (2, 4)}}, "no input named 'inpt'"),
        (nn.Linear(4, 3), {"inputs": torch.ones(2, 4), "shapes": {"input": (4,)}}, "is no shape"),
        (nn.Linear(4, 3), {"inputs": torch.ones(2, 4), "shapes": {"input": (2, 5)}}, "not traced for"),
        (nn.Linear(4, 3, device="meta"), {"inputs": torch.ones(4)}, "'weight' is on the device 'meta'"),
        (nn.Dropout(), {"inputs": torch.ones(4)}, r"module\.eval"),
        (nn.BatchNorm1d(4), {"inputs": torch.ones(2, 4)}, r"module\.eval"),
        slow(Branching(len), {"inputs": torch.ones(3), "shapes": {"x": (range(2, 20),)}}, "more than 8 traces"),
        (Counting(), {"inputs": torch.ones(3)}, "changes its own 'module.calls'"),
    ],
)
def test_refusals(module, keywords, message):
    with pytest.raises(tilewright.TilewrightError, match=message):
        tilewright.compile(module, **keywords)
