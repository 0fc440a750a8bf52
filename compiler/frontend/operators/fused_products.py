"""Convolutions and products that ONNX Runtime's optimizer has joined with the activation after them."""

from __future__ import annotations

from functools import partial
from typing import Any

from tilewright.compiler.frontend.operators import activations
from tilewright.compiler.frontend.operators.arguments import require_choice
from tilewright.compiler.frontend.operators.convolution import biased, convolve
from tilewright.compiler.frontend.operators.layers import fitting, narrowed, widened
from tilewright.compiler.frontend.operators.products import Gemm
from tilewright.compiler.frontend.operators.retired import ParametricSoftplus, ScaledTanh
from tilewright.compiler.frontend.operators.unary import Clip
from tilewright.compiler.frontend.registry import MICROSOFT, Builder, attributes_of, operator
from tilewright.compiler.ir.graph import Tensor

# Each with the names of its parameters, in the order that a node lists them.
_ACTIVATIONS: dict[str, tuple[Builder, tuple[str, ...]]] = {
    "": (lambda x: x, ()),
    "Clip": (Clip, ("min", "max")),
    "Elu": (activations.Elu, ("alpha",)),
    "HardSigmoid": (activations.HardSigmoid, ("alpha", "beta")),
    "HardSwish": (activations.HardSwish, ()),
    "LeakyRelu": (activations.LeakyRelu, ("alpha",)),
    "ParametricSoftplus": (partial(ParametricSoftplus, alpha=1.0, beta=1.0), ("alpha", "beta")),
    "Relu": (activations.Relu, ()),
    "ScaledTanh": (partial(ScaledTanh, alpha=1.0, beta=1.0), ("alpha", "beta")),
    "Selu": (activations.Selu, ("alpha", "gamma")),
    "Sigmoid": (lambda x: x.sigmoid(), ()),
    "Softplus": (activations.Softplus, ()),
    "Softsign": (activations.Softsign, ()),
    "Tanh": (lambda x: x.tanh(), ()),
    "ThresholdedRelu": (activations.ThresholdedRelu, ("alpha",)),
}


def _activation(name: str) -> tuple[Builder, tuple[str, ...]]:
    require_choice(name, "activation", _ACTIVATIONS)
    return _ACTIVATIONS[name]


@operator(domain=MICROSOFT)
@attributes_of(convolve)
def FusedConv(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    addend: Tensor | None = None,
    *,
    activation: str = "",
    activation_params: tuple[float, ...] = (),
    **attributes: Any,
) -> Tensor:
    function, names = _activation(activation)
    y = biased(convolve(widened(x), widened(w), **attributes), bias)
    if addend is not None:
        y += widened(fitting("the addend", addend, y.shape))
    return narrowed(function(y, **dict(zip(names, activation_params, strict=False))), x)


@operator(domain=MICROSOFT)
@attributes_of(Gemm)
def FusedGemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    **attributes: Any,
) -> Tensor:
    function, names = _activation(activation)
    given = {"alpha": activation_alpha, "beta": activation_beta, "gamma": activation_gamma}
    y = Gemm(widened(a), b, c, **attributes)
    return narrowed(function(y, **{name: given[name] for name in names if given.get(name) is not None}), a)
