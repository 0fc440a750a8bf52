"""The block of channels in a model's NCHWc operators. It was the vector width of the CPU that saved the file, which
does not state it. The shapes of the filters may tell it, or else the pattern of their sizes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tilewright.base.errors import ModelError
from tilewright.compiler.frontend.model import Body, Node
from tilewright.compiler.frontend.operators.blocked_channels import NCHWC, plain_filters
from tilewright.compiler.frontend.registry import OPERATORS
from tilewright.compiler.ir import dim
from tilewright.compiler.ir.evaluate import evaluate
from tilewright.compiler.ir.graph import Tensor
from tilewright.compiler.runtime.host import runnable_targets

NARROW, WIDE = 8, 16  # On x86 without AVX-512, and elsewhere.
EXAMINED_LAYERS = 12
CERTAIN = 6  # Standard deviations of the evidence that weights without any pattern give.
SUSPECT = 3


def with_channel_blocks(body: Body) -> Body:
    """Each NCHWc node gets the attribute `block`."""
    blocked = {node for node in body.nodes if node.definition in OPERATORS.get((NCHWC, node.op), {}).values()}
    if not blocked:
        return body
    names = [node.inputs[1] for node in body.nodes if node in blocked and node.op == "Conv"]
    filters = [body.constants[name] for name in names if name in body.constants and body.constants[name].rank == 4]
    block = (_by_shapes(filters) or _by_values(filters)) if names else NARROW  # Only filters make it matter.
    if block is None:
        raise ModelError(
            "ONNX Runtime saved this model for one kind of CPU, with channels in blocks, and the file does not tell "
            "whether of 8 or of 16",
            "use the original model, or save it at ORT_ENABLE_EXTENDED",
        )

    def told(node: Node) -> Node:
        return replace(node, attributes={**node.attributes, "block": block}) if node in blocked else node

    return replace(body, nodes=tuple(map(told, body.nodes)))


def _by_shapes(filters: Sequence[Tensor]) -> int | None:
    """Filters are padded to whole blocks, and so are their channels, unless those fill less than one."""
    for count, depth in (map(dim.value_of, each.shape[:2]) for each in filters):
        if count % WIDE or (depth > WIDE and depth % WIDE):
            return NARROW
        if NARROW < depth < WIDE:
            return WIDE
    return None


def _by_values(filters: Sequence[Tensor]) -> int | None:
    """Filters, channels and taps each have a scale of their own, which is 0 for padding. The wrong block mixes them.

    Untrained weights show no such pattern. For them this CPU's block holds, as it does in ONNX Runtime.
    """
    examined = sorted((each for each in filters if each.size != 0), key=lambda each: dim.value_of(each.size))
    examined = examined[:EXAMINED_LAYERS]
    evidence = sum(_misfit(each, NARROW) - _misfit(each, WIDE) for each in examined)
    scales = sum(dim.value_of(extent) for each in examined for extent in each.shape)
    deviations, cpu = abs(evidence) / (2 * math.sqrt(scales)), runnable_targets()[0]
    suggested = WIDE if evidence > 0 else NARROW
    own = NARROW if cpu.architecture == "x86_64" and "avx512f" not in cpu.features else WIDE
    if deviations > CERTAIN or suggested == own:
        return suggested
    return None if deviations > SUSPECT else own


def _misfit(filters: Tensor, block: int) -> float:
    """Twice the negative log-likelihood of the weights' sizes, if each is a product of those scales and of noise."""
    sizes = np.abs(evaluate(plain_filters(filters, block)).astype(np.float64))
    rest = np.log(sizes.reshape(*sizes.shape[:2], -1) + 1e-3 * sizes.mean() + 1e-30)
    for others in ((1, 2), (0, 2), (0, 1)):
        rest -= rest.mean(others, keepdims=True)
    return float(rest.size) * math.log(rest.var() + 1e-6)
