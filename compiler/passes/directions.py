"""A loop over independent halves, such as a recurrent layer's two directions, as one loop or as one for each.

In one loop, threads take a half each. In two, they divide each half's gates, and every core keeps its part of the
weights in its own cache.
"""

from __future__ import annotations

from tilewright.compiler.ir import dim, tensors
from tilewright.compiler.ir.dim import Axis, Symbol
from tilewright.compiler.ir.expr import Expr, Load
from tilewright.compiler.ir.graph import Compute, Input, Repeat, Result, Tensor, ancestors
from tilewright.compiler.ir.term import Term, substitute, transform, variables, walk
from tilewright.compiler.passes.fidelity import Fidelity
from tilewright.compiler.passes.patterns import Contraction, is_constant, points
from tilewright.compiler.passes.rewriting import Context, rule

HALVES = 2
CACHE_SHARE = 0.5  # Of L2, for the weights that each step reads.


@rule(Fidelity.EXACT)
def split_directions(tensor: Tensor, context: Context) -> Tensor | None:
    """repeat(f, [a, b])  ->  [repeat(f, a), repeat(f, b)], where the states' first axis never mixes its halves."""
    loop = tensor.loop
    body = None if loop is None else _separable_body(loop)
    if loop is None or body is None or not isinstance(tensor.primitive, Result):
        return None
    products = [product for part in body if (product := Contraction.within(part.body))]
    weights = [product.weight for product in products if is_constant(product.weight)]
    size = sum(points(walk(weight, Axis)) * weight.dtype.size for weight in weights)
    default = "together" if size <= CACHE_SHARE * context.target.l2_bytes else "apart"
    sizes = "x".join(str(dim.value_of(extent)) for extent in loop.states[0].shape)
    options = dict.fromkeys(("together", "apart"), Fidelity.EXACT)
    if not weights or context.choose("directions", f"{sizes} with {size >> 10} KiB", options, default) == "together":
        return None
    position = tensor.primitive.position
    results = [_half(loop, body, half)[position] for half in range(HALVES)]
    return tensors.concat(results, 0 if position < len(loop.states) else 1)


def _separable_body(loop: Repeat) -> list[Tensor] | None:
    """The tensors that change from step to step, if each reads the others only in its own half."""
    if loop.proceed is not None or not loop.states:
        return None
    changing = dict.fromkeys(loop.states)
    for tensor in ancestors([*loop.updates, *loop.records], stop=lambda tensor: tensor.is_constant):
        if loop.step in variables(tensor.primitive) or any(operand in changing for operand in tensor.operands):
            changing[tensor] = None
    for tensor in (*changing, *loop.updates, *loop.records):
        if tensor not in changing or tensor.shape[:1] != (HALVES,) or (tensor.body is None) != (tensor in loop.states):
            return None
        if any(load.source in changing and load.indices[0] is not tensor.axes[0] for load in walk(tensor.body, Load)):
            return None
    return list(changing)


def _half(loop: Repeat, body: list[Tensor], half: int) -> tuple[Tensor, ...]:
    """The same terms for each of the loop's results, so that they all come from one loop."""
    step = Symbol(f"{loop.step.name}_{half}", None, 0)
    own: dict[Tensor, Tensor] = {}

    def within(load: Term) -> Expr | None:
        if isinstance(load, Load) and isinstance(load.source, Tensor) and load.source in own:
            return own[load.source][(0, *load.indices[1:])]
        return None

    for tensor in body:
        shape = (1, *tensor.shape[1:])
        if isinstance(tensor.primitive, Input):
            own[tensor] = Tensor(tensor.dtype, shape, Input(f"{tensor.primitive.name} {half}", tensor.primitive.serial))
        else:
            element = substitute(tensor.body, {tensor.axes[0]: half, loop.step: step})
            assert element is not None
            own[tensor] = Tensor(tensor.dtype, shape, Compute(transform(element, within)))
    initial = [tensors.narrow(start, 0, half, 1) for start in loop.initial]
    states = [(own[x], start, own[update]) for x, start, update in zip(loop.states, initial, loop.updates, strict=True)]
    return tensors.repeat(loop.trips, step, states, [own[record] for record in loop.records])
