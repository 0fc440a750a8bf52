"""Mixtures of experts: each token goes through the few feed-forward networks that its router picks."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

from tilewright.compiler.frontend.operators import activations
from tilewright.compiler.frontend.operators.arguments import refuse, require_choice
from tilewright.compiler.frontend.operators.gather import GatherElements
from tilewright.compiler.frontend.operators.layers import narrowed, shaped, share, widened
from tilewright.compiler.frontend.operators.packed_weights import unpacked
from tilewright.compiler.frontend.operators.products import GroupedMatMul
from tilewright.compiler.frontend.operators.softmax import softmax
from tilewright.compiler.frontend.operators.sorting import TopK
from tilewright.compiler.frontend.registry import MICROSOFT, Builder, attributes_of, operator
from tilewright.compiler.ir import dim, tensors
from tilewright.compiler.ir.expr import OperandError
from tilewright.compiler.ir.graph import Tensor

_Layer = tuple[Tensor, Tensor | None]  # Weights by expert, output and input, and biases by expert and output.


def _mixture(
    x: Tensor,
    logits: Tensor,
    up: _Layer,
    down: _Layer,
    gated: _Layer | None,
    shares: Tensor | None = None,
    *,
    activation_alpha: float = 1.0,
    activation_beta: float = 0.0,
    activation_type: str = "relu",
    k: int = 1,
    normalize_routing_weights: int = 0,
    swiglu_fusion: int = 0,
    swiglu_limit: float = math.inf,
    swiglu_limit_after_activation: int = 0,
    use_sparse_mixer: int = 0,
) -> Tensor:
    """ONNX Runtime on a CPU takes the `k` best experts also with `use_sparse_mixer`."""
    refuse(swiglu_limit_after_activation=swiglu_limit_after_activation)
    require_choice(activation_type, "activation_type", (*_ACTIVATIONS, "swiglu"))
    tokens = widened(tensors.reshape(x, (dim.product(x.shape[:-1]), x.shape[-1])))
    count = tokens.shape[0]
    logits = widened(tensors.reshape(logits, (count, up[0].shape[0])))
    experts = TopK(logits, k=k)[1]
    weights = GatherElements(softmax(logits) if shares is None else widened(shares), experts, axis=1)
    if normalize_routing_weights:
        weights /= tensors.reduce("add", weights, [1])

    hidden = _through(tokens, up, experts)
    linear = None if gated is None else _through(tokens, gated, experts)
    if activation_type == "swiglu":
        gate, linear = _halves(hidden, interleaved=swiglu_fusion != 2) if linear is None else (hidden, linear)
        hidden = activations.Swish(gate.minimum(swiglu_limit), alpha=activation_alpha)
        linear = linear.clamp(-swiglu_limit, swiglu_limit) + activation_beta
    else:
        hidden = _ACTIVATIONS[activation_type](hidden)
    hidden = tensors.reshape(hidden if linear is None else hidden * linear, (count * k, hidden.shape[2]))

    answers = tensors.reshape(_through(hidden, down, tensors.reshape(experts, (count * k, 1))), (count, k, x.shape[-1]))
    y = tensors.reduce("add", answers * tensors.reshape(weights, (count, k, 1)), [1])
    return narrowed(tensors.reshape(y, x.shape), x)


_ACTIVATIONS: dict[str, Builder] = {
    "gelu": partial(activations.Gelu, approximate="tanh"),
    "identity": lambda x: x,
    "relu": activations.Relu,
    "silu": activations.Swish,
}


def _through(x: Tensor, layer: _Layer, experts: Tensor) -> Tensor:
    weights, bias = layer
    return GroupedMatMul(x, weights, experts, bias, transB=1)


def _halves(x: Tensor, interleaved: bool) -> tuple[Tensor, Tensor]:
    half = share("features", x.shape[2], 2)
    step, second = (2, 1) if interleaved else (1, half)
    return tensors.narrow(x, 2, 0, half, step), tensors.narrow(x, 2, second, half, step)


@operator(domain=MICROSOFT)
@attributes_of(_mixture)
def MoE(
    x: Tensor,
    logits: Tensor,
    w1: Tensor,
    b1: Tensor | None,
    w2: Tensor,
    b2: Tensor | None = None,
    w3: Tensor | None = None,
    b3: Tensor | None = None,
    **attributes: Any,
) -> Tensor:
    return _mixture(x, logits, (w1, b1), (w2, b2), None if w3 is None else (w3, b3), **attributes)


def _expanded(packed: Tensor, scales: Tensor, zeros: Tensor | None, bits: int) -> Tensor:
    """Scales and zero points are for whole rows, or for blocks of each."""
    if bits not in (2, 4, 8):
        raise OperandError(f"weights of {bits} bits are not supported")
    experts, rows, size = shaped("the weights", packed, None, None, None)
    depth, blocks = size * (8 // bits), scales.shape[2] if scales.rank == 3 else 1
    shape = (experts, rows, blocks, share("weights", depth, blocks))
    levels = tensors.reshape(unpacked("the weights", packed, experts * rows, depth, bits), shape)
    if zeros is None:
        centred = levels - 2 ** (bits - 1)
    else:
        lines = (experts * rows, blocks) if scales.rank == 3 else (experts, rows)
        centred = levels - tensors.reshape(unpacked("the zero points", zeros, *lines, bits), (*shape[:3], 1))
    factors = widened(tensors.reshape(scales, (*shape[:3], 1)))
    return tensors.reshape(narrowed(centred, factors) * factors, (experts, rows, depth))


@operator(domain=MICROSOFT)
@attributes_of(_mixture)
def QMoE(
    x: Tensor,
    logits: Tensor,
    w1: Tensor,
    scales1: Tensor,
    b1: Tensor | None,
    w2: Tensor,
    scales2: Tensor,
    b2: Tensor | None = None,
    w3: Tensor | None = None,
    scales3: Tensor | None = None,
    b3: Tensor | None = None,
    zeros1: Tensor | None = None,
    zeros2: Tensor | None = None,
    zeros3: Tensor | None = None,
    router_weights: Tensor | None = None,
    *,
    accuracy_level: int = 0,
    block_size: int = 0,
    expert_weight_bits: int = 4,
    fc1_expert_weight_bits: int = 0,
    fc2_expert_weight_bits: int = 0,
    fc3_expert_weight_bits: int = 0,
    quant_type: str = "int",
    weights_prepacked: int = -1,
    **attributes: Any,
) -> Tensor:
    """The scales' shapes give the blocks. On a CPU nothing is prepacked, and the softmax spans the chosen experts."""
    require_choice(quant_type, "quant_type", ["int"])
    up = _expanded(w1, scales1, zeros1, fc1_expert_weight_bits or expert_weight_bits), b1
    down = _expanded(w2, scales2, zeros2, fc2_expert_weight_bits or expert_weight_bits), b2
    gated = None
    if w3 is not None and scales3 is not None:
        gated = _expanded(w3, scales3, zeros3, fc3_expert_weight_bits or expert_weight_bits), b3
    if router_weights is None:
        attributes["normalize_routing_weights"] = 1
    return _mixture(x, logits, up, down, gated, router_weights, **attributes)
