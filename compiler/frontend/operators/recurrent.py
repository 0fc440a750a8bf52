"""Recurrent layers. The product with the input is made for all steps at once, and the rest in a native loop."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tilewright.compiler.frontend.operators.arguments import require_choice
from tilewright.compiler.frontend.operators.layers import narrowed, shaped, widened
from tilewright.compiler.frontend.operators.products import matmul, transposed
from tilewright.compiler.frontend.operators.quantization import DequantizeLinear, DynamicQuantizeLinear
from tilewright.compiler.frontend.registry import attributes_of, operator
from tilewright.compiler.ir import tensors
from tilewright.compiler.ir.dim import Dim
from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.expr import OperandError
from tilewright.compiler.ir.graph import Tensor, compute, elementwise, full, loop_counter, placeholder, reduction

States = Sequence[Tensor]
Rounding = Callable[[Tensor], Tensor]  # What the inputs and the hidden state go through on their way into a product.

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


@dataclass(frozen=True)
class _Activation:
    name: str
    parameters: tuple[float, ...]

    def __call__(self, x: Tensor) -> Tensor:
        return _ACTIVATIONS[self.name][0](x, *self.parameters)


def _activations(names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]) -> list[_Activation]:
    supplies = iter(alphas), iter(betas)

    def bound(name: str) -> _Activation:
        require_choice(name, "an activation", _ACTIVATIONS)
        defaults = zip(supplies, _ACTIVATIONS[name][1], strict=False)
        return _Activation(name, tuple(next(supply, default) for supply, default in defaults))

    return [bound(name.lower()) for name in names]


@dataclass(frozen=True)
class _Directions:
    """The directions of one loop, along the first axis of each tensor. Gates lie side by side along the last."""

    first: int
    backward: Sequence[bool]
    w: Tensor
    r: Tensor
    input_bias: Tensor
    state_bias: Tensor
    activations: list[_Activation]
    clip: float | None
    rounding: Rounding

    def gate(self, values: Tensor, first: int, count: int = 1) -> Tensor:
        return tensors.narrow(values, -1, first * self.r.shape[1], count * self.r.shape[1])

    def time(self, direction: Dim, step: Dim, trips: Dim) -> Dim:
        """The time that a direction is at in this step, which is also the step in which it is at this time."""
        flipped = direction if len(self.backward) > 1 else int(self.backward[0])
        return step + flipped * (trips - 1 - 2 * step)

    def activate(self, which: int, x: Tensor) -> Tensor:
        return self.activations[which](x if self.clip is None else x.clamp(-self.clip, self.clip))


# From the directions, this step's product with the input (its bias included) and the states, to the next states.
Cell = Callable[[_Directions, Tensor, States], States]


def _sweep(cell: Cell, way: _Directions, x: Tensor, initial: States, lengths: Tensor | None) -> States:
    """The hidden states at each time, then the final states. Times beyond a sequence's length change nothing."""
    (trips, batch, features), (ways, _, width), step = x.shape, way.w.shape, loop_counter()
    x = way.rounding(x)
    products = reduction(
        "add", (trips, batch, ways, width), (features,), lambda i, r: x[*i[:2], *r] * way.w[i[2], *r, i[3]]
    )
    fed = compute(products.shape, lambda i: products[i] + way.input_bias[i[2:]])
    states = [placeholder("state", state.dtype, state.shape) for state in initial]
    now = compute((ways, batch, width), lambda i: fed[way.time(i[0], step, trips), i[1], i[0], i[2]])
    updates = cell(way, now, states)
    record = updates[0]
    if lengths is not None:
        active = compute((ways, batch, 1), lambda i: lengths[i[1:]] > way.time(i[0], step, trips))
        record = active.where(record, 0)
        updates = [active.where(new, old) for new, old in zip(updates, states, strict=True)]
    *final, history = tensors.repeat(trips, step, list(zip(states, initial, updates, strict=True)), [record])
    if lengths is not None:
        final = [(lengths > 0).where(state, 0) for state in final]
    return compute(history.shape, lambda i: history[way.time(i[1], i[0], trips), *i[1:]]), *final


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
    rounding: Rounding = widened,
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

    def sweep(first: int, count: int) -> States:
        def own(tensor: Tensor) -> Tensor:
            return widened(tensors.narrow(tensor, 0, first, count))

        input_bias, state_bias = (tensors.narrow(own(bias), 1, start, width) for start in (0, width))
        weights = transposed(own(w)), transposed(own(r)), input_bias, tensors.reshape(state_bias, (count, 1, width))
        way = _Directions(first, backward[first : first + count], *weights, functions[first * each :], clip, rounding)
        states = [compute((count, batch, hidden), own(state).__getitem__) for state in starts]
        return _sweep(cell, way, inputs, states, lengths)

    alike = functions[:each] == functions[each : 2 * each]
    together = ways if alike and rounding is widened else 1  # Each direction's state has a range of its own.
    histories, *finals = zip(*(sweep(first, together) for first in range(0, ways, together)), strict=True)
    y = tensors.concat(histories, 1)
    y = tensors.transpose(y, (2, 0, 1, 3)) if layout else y
    return narrowed(y, x), *[narrowed(relaid(tensors.concat(final, 0)), x) for final in finals]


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
    def cell(way: _Directions, fed: Tensor, states: States) -> States:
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
    def cell(way: _Directions, fed: Tensor, states: States) -> States:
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
    def cell(way: _Directions, fed: Tensor, states: States) -> States:
        h, c = states
        gates = matmul(way.rounding(h), way.r) + way.state_bias + fed

        def opening(n: int, memory: Tensor) -> Tensor:
            if peepholes is None:
                return way.activate(0, way.gate(gates, n))
            shaped("P", peepholes, r.shape[0], 3 * r.shape[2])
            own = compute((len(way.backward), 1, peepholes.shape[1]), lambda i: peepholes[way.first + i[0], i[2]])
            return way.activate(0, way.gate(gates, n) + way.gate(widened(own), n) * memory)

        admit = opening(0, c)
        c = (1 - admit if input_forget else opening(2, c)) * c + admit * way.activate(1, way.gate(gates, 3))
        return opening(1, c) * way.activations[2](c), c

    defaults = ("Sigmoid", "Tanh", "Tanh")
    return _layer(cell, 4, defaults, x, w, r, bias, sequence_lens, initial_h, initial_c, **attributes)


@operator(domain="com.microsoft")
@attributes_of(LSTM, _layer)
def DynamicQuantizeLSTM(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None,
    sequence_lens: Tensor | None,
    initial_h: Tensor | None,
    initial_c: Tensor | None,
    peepholes: Tensor | None,
    w_scale: Tensor,
    w_zero: Tensor,
    r_scale: Tensor,
    r_zero: Tensor,
    **attributes: Any,
) -> tuple[Tensor, ...]:
    def weights(name: str, levels: Tensor, scale: Tensor, zero: Tensor) -> Tensor:
        """Stored transposed, with a scale for each direction or for each of its gates' outputs."""
        ways = shaped(name, levels, None, None, None)[0]
        scale, zero = (tensors.reshape(each, (ways, 1, each.size // ways)) for each in (scale, zero))
        return transposed((levels.cast(DType.I32) - zero.cast(DType.I32)).cast(scale.dtype) * scale)

    def rounding(values: Tensor) -> Tensor:
        return DequantizeLinear(*DynamicQuantizeLinear(values))

    operands = weights("W", w, w_scale, w_zero), weights("R", r, r_scale, r_zero), bias, sequence_lens
    return LSTM(x, *operands, initial_h, initial_c, peepholes, rounding=rounding, **attributes)
