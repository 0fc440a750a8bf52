"""`compile` and `tune` on a `torch.nn.Module`."""

import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import tilewright


class Masked(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.dropout = nn.Linear(4, 3), nn.Dropout()

    def forward(self, x, state, *, gain=1.0):
        y = self.dropout(self.linear(x)) * state["mask"] * gain
        return {"y": y, "pair": (y, None, y.argmax(1)), "x": x}


class Branching(nn.Module):
    def forward(self, x):
        return x + 1 if x.shape[0] < 6 else x - 1


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.calls = nn.Buffer(torch.zeros(()))

    def forward(self, x):
        return x + self.calls.add_(1)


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


def test_an_export_leaves_no_size_unbounded_that_a_branch_depends_on(tmp_path):
    with pytest.raises(tilewright.TilewrightError, match="axis 0 of 'x' is 6"):
        tilewright.export(Branching(), tmp_path, inputs=torch.ones(3), shapes={"x": (None,)})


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
        (nn.Linear(4, 3), {"inputs": torch.ones(2, 4), "shapes": {"input": (2, 5)}}, "axis 1 of 'input' is 5"),
        (nn.Linear(4, 3, device="meta"), {"inputs": torch.ones(4)}, "'weight' is on the device 'meta'"),
        (nn.Dropout(), {"inputs": torch.ones(4)}, r"module\.eval"),
        (nn.BatchNorm1d(4), {"inputs": torch.ones(2, 4)}, r"module\.eval"),
        (Branching(), {"inputs": torch.ones(3), "shapes": {"x": (range(2, 9),)}}, "axis 0 of 'x' is 6"),
        (Counting(), {"inputs": torch.ones(3)}, "changes its own 'module.calls'"),
    ],
)
def test_refusals(module, keywords, message):
    with pytest.raises(tilewright.TilewrightError, match=message):
        tilewright.compile(module, **keywords)
