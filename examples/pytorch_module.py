"""Compiles a PyTorch module in both ways: as a back end of torch.compile, and directly."""

import torch
from torch import nn

import tilewright

module = nn.Sequential(nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.AdaptiveAvgPool2d(1)).eval()
image = torch.randn(1, 3, 32, 32)

with torch.no_grad():
    expected = module(image)
    compiled = torch.compile(module, backend="tilewright")  # options={"budget": "1m"} would tune it first.
    torch.testing.assert_close(compiled(image), expected)

model = tilewright.compile(module, inputs=image)
torch.testing.assert_close(torch.from_numpy(model.run({"input": image})["output"]), expected)
print(model.explain())
