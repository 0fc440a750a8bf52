"""Recurrent layers. The product with the input is made for all steps at once, and the rest in a native loop."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tilewright.compiler.frontend.operators.arguments import require_choice
from tilewright.compiler.frontend.operators.layers import narrowed, shaped, slab, stacked, widened
from tilewright.compiler.frontend.operators.products import matmul, transposed
from tilewright.compiler.frontend.registry import operator
from tilewright.compiler.ir import tensors
from tilewright.compiler.ir.dim import Dim
from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.expr import OperandError
from tilewright.compiler.ir.graph import Tensor, compute, elementwise, full, loop_counter, placeholder

Activation = Callable[[Tensor], Tensor]
States = Sequence[Tensor]

# Each function, and the defaults of as many of alpha and beta as it takes.
_ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], tuple[float, ...]]] = {
    "relu": (lambda x: x.maximum(0), ()),
    "tanh": (lambda x: x.tanh(), ()),
    "sigmoid": (lambda x: x.sigmoid(), ()),
    "affine": (lambda x, alpha, beta: x * alpha + beta, (1.0, 0.0)),
    "leakyrelu": (lambda x, alpha: (x < 0).where(x * alpha, x), (0.01,)),
    "thresholdedrelu": (lambda x, alpha: (x > alpha).where(x, 0), (1.0,)),
    "scaledtanh": (lambda x, alpha, beta: (x * beta).tanh() * alpha, (1.0, 1.0)),
    "hardsigmoid": (lambda x, alpha, beta: (x * alpha + beta).clamp(0, 1), (0.2, 0.5)),
    "elu": (lambda x, alpha: (x < 0).where(x.expm1() * alpha, x), (1.0,)),
    "softsign": (lambda x: x / (1 + abs(x)), ()),
    "softplus": (lambda x: x.maximum(0) + (-abs(x)).exp().log1p(), ()),
}


def _activations(names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]) -> list[Activation]:
    supplies = iter(alphas), iter(betas)

    def bound(name: str) -> Activation:
        require_choice(name.lower(), "an activation", _ACTIVATIONS)
        function, defaults = _ACTIVATIONS[name.lower()]
        parameters = [next(supply, default) for supply, default in zip(supplies, defaults, strict=False)]
        return lambda x: function(x, *parameters)

    return [bound(name) for name in names]


@dataclass(frozen=True)
class _Direction:
    """The parameters of one direction. Its gates lie side by side, each as wide as the hidden state."""

    number: int
    w: Tensor
    r: Tensor
    input_bias: Tensor
    state_bias: Tensor
    activations: list[Activation]
    clip: float | None

    def gate(self, values: Tensor, first: int, count: int = 1) -> Tensor:
        return tensors.narrow(values, -1, first * self.r.shape[0], count * self.r.shape[0])

    def activate(self, which: int, x: Tensor) -> Tensor:
        return self.activations[which](x if self.clip is None else x.clamp(-self.clip, self.clip))


# From the direction, this step's product with the input (its bias included) and the states, to the next states.
Cell = Callable[[_Direction, Tensor, States], States]


def _sweep(cell: Cell, way: _Direction, x: Tensor, initial: States, lengths: Tensor | None, backward: bool) -> States:
    """The hidden state at each time, then the final states. Times beyond a sequence's length change nothing."""
    trips, step = x.shape[0], loop_counter()
    time = trips - 1 - step if backward else step
    states = [placeholder("state", state.dtype, state.shape) for state in initial]
    updates = cell(way, slab(matmul(x, way.w) + way.input_bias, time), states)
    record = updates[0]
    if lengths is not None:
        active = lengths > time
        record = active.where(record, 0)
        updates = [active.where(new, old) for new, old in zip(updates, states, strict=True)]
    *final, history = tensors.repeat(trips, step, list(zip(states, initial, updates, strict=True)), [record])
    if lengths is not None:
        final = [(lengths > 0).where(state, 0) for state in final]
    return tensors.narrow(history, 0, trips - 1, trips, -1) if backward else history, *final


def _lengths(sequence_lens: Tensor, trips: Dim, batch: Dim) -> Tensor:
    shaped("sequence_lens", sequence_lens, batch)
    column = tensors.reshape(sequence_lens, (batch, 1)).cast(DType.I64)
    return elementwise(lambda n: n.checked((n >= 0) & (n <= trips), "a sequence length is out of range"), column)


def _layer(
    cell: Cell,
    gates: int,
    defaults: tuple[str, ...],
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None,
    sequence_lens: Tensor | None,
    *initial: Tensor | None,
    activation_alpha: tuple[float, ...] = (),
    activation_beta: tuple[float, ...] = (),
    activations: tuple[str, ...] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
) -> tuple[Tensor, ...]:
    require_choice(direction, "direction", ("forward", "reverse", "bidirectional"))
    backward = {"forward": [False], "reverse": [True]}.get(direction, [False, True])
    ways, each = len(backward), len(defaults)
    functions = _activations(activations or defaults * ways, activation_alpha, activation_beta)
    if len(functions) < each * ways:
        raise OperandError(f"expected {each * ways} activations, not {len(functions)}")

    def relaid(tensor: Tensor) -> Tensor:
        return tensors.transpose(tensor, (1, 0, 2)) if layout else tensor

    inputs = widened(relaid(x))
    trips, batch, features = shaped("X", inputs, None, None, None)
    hidden = shaped("R", r, ways, None, hidden_size)[2]
    width = shaped("R", r, ways, gates * hidden, hidden)[1]
    shaped("W", w, ways, width, features)
    bias = full((ways, 2 * width), 0, x.dtype) if bias is None else bias
    shaped("B", bias, ways, 2 * width)
    starts = [full((ways, batch, hidden), 0, x.dtype) if state is None else relaid(state) for state in initial]
    for state in starts:
        shaped("an initial state", state, ways, batch, hidden)
    lengths = None if sequence_lens is None else _lengths(sequence_lens, trips, batch)

    def sweep(n: int) -> States:
        own_w, own_r = (transposed(widened(slab(weights, n))) for weights in (w, r))
        input_bias, state_bias = (tensors.narrow(widened(slab(bias, n)), 0, start, width) for start in (0, width))
        way = _Direction(n, own_w, own_r, input_bias, state_bias, functions[n * each :], clip)
        states = [compute((batch, hidden), widened(slab(state, n)).__getitem__) for state in starts]
        return _sweep(cell, way, inputs, states, lengths, backward[n])

    histories, *finals = zip(*map(sweep, range(ways)), strict=True)
    y = tensors.transpose(stacked(histories, 1), (2, 0, 1, 3)) if layout else stacked(histories, 1)
    return narrowed(y, x), *[narrowed(relaid(stacked(final, 0)), x) for final in finals]


@operator(since=7)
def RNN(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None = None,
    sequence_lens: Tensor | None = None,
    initial_h: Tensor | None = None,
    **attributes: Any,
) -> tuple[Tensor, ...]:
    def cell(way: _Direction, fed: Tensor, states: States) -> States:
        return [way.activate(0, matmul(states[0], way.r) + way.state_bias + fed)]

    return _layer(cell, 1, ("Tanh",), x, w, r, bias, sequence_lens, initial_h, **attributes)


@operator(since=7)
def GRU(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None = None,
    sequence_lens: Tensor | None = None,
    initial_h: Tensor | None = None,
    *,
    linear_before_reset: int = 0,
    **attributes: Any,
) -> tuple[Tensor, ...]:
    def cell(way: _Direction, fed: Tensor, states: States) -> States:
        def recurrence(h: Tensor, first: int, count: int) -> Tensor:
            return matmul(h, way.gate(way.r, first, count)) + way.gate(way.state_bias, first, count)

        (h,) = states
        early = recurrence(h, 0, 3 if linear_before_reset else 2)
        update, reset = (way.activate(0, way.gate(fed, n) + way.gate(early, n)) for n in (0, 1))
        late = reset * way.gate(early, 2) if linear_before_reset else recurrence(reset * h, 2, 1)
        return [(1 - update) * way.activate(1, way.gate(fed, 2) + late) + update * h]

    return _layer(cell, 3, ("Sigmoid", "Tanh"), x, w, r, bias, sequence_lens, initial_h, **attributes)


@operator(since=7)
def LSTM(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None = None,
    sequence_lens: Tensor | None = None,
    initial_h: Tensor | None = None,
    initial_c: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    input_forget: int = 0,
    **attributes: Any,
) -> tuple[Tensor, ...]:
    def cell(way: _Direction, fed: Tensor, states: States) -> States:
        h, c = states
        gates = matmul(h, way.r) + way.state_bias + fed

        def opening(n: int, memory: Tensor) -> Tensor:
            if peepholes is None:
                return way.activate(0, way.gate(gates, n))
            shaped("P", peepholes, r.shape[0], 3 * r.shape[2])
            return way.activate(0, way.gate(gates, n) + way.gate(widened(slab(peepholes, way.number)), n) * memory)

        admit = opening(0, c)
        c = (1 - admit if input_forget else opening(2, c)) * c + admit * way.activate(1, way.gate(gates, 3))
        return opening(1, c) * way.activations[2](c), c

    defaults = ("Sigmoid", "Tanh", "Tanh")
    return _layer(cell, 4, defaults, x, w, r, bias, sequence_lens, initial_h, initial_c, **attributes)
