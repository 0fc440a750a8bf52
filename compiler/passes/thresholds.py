"""The values that reach a threshold: a comparison or a rounding, where the last bit can change a whole result."""

from __future__ import annotations

from tilewright.compiler.ir.expr import TRUE, Call, Const, Expr, Load, const
from tilewright.compiler.ir.graph import Graph, Result, Tensor, computed
from tilewright.compiler.ir.ops import COMPARISONS
from tilewright.compiler.ir.term import Term, replaced, transform, walk
from tilewright.compiler.passes.filters import is_learned
from tilewright.compiler.passes.patterns import Contraction

_STEPS = {"floor", "ceil", "trunc", "round", "rem", *COMPARISONS}
_ANY_NUMBER = 0.75


def before_thresholds(graph: Graph) -> set[Tensor]:
    """The search goes back as far as a product with learned weights, whose own rounding leaves no value exact."""
    found = set() if graph.final else set(graph.outputs)
    for tensor in reversed(computed(graph)):
        body = tensor.body
        if body is None:
            # A routine may sort or compare, and a loop may carry a value to a threshold in its next step.
            if tensor in found or isinstance(tensor.primitive, Result):
                found.update(tensor.operands)
            continue
        reaching = set(walk(body if tensor in found else _tested(body)))
        product = Contraction.within(body) if reaching else None
        if product is not None and product.reduce in reaching:
            found.add(tensor)
            if is_learned(product):
                reaching -= set(walk(product.reduce))
        found.update(term for term in reaching if isinstance(term, Tensor))
    return found


def _tested(body: Expr) -> tuple[Expr, ...]:
    """The floats that the expression compares or rounds."""
    calls = walk(body, Call)
    harmless = {call.operands[0] for call in calls if _is_continuous(call)}
    steps = [call for call in calls if _is_step(call) and call not in harmless]
    return tuple(operand for call in steps for operand in call.operands)


def _is_step(call: Call) -> bool:
    return call.operands[0].dtype.is_float and (call.op in _STEPS or (call.op == "cast" and not call.dtype.is_float))


def _is_continuous(call: Call) -> bool:
    """Whether it selects between two sides that meet at the threshold, as a leaky ReLU does."""
    match call:
        case Call(op="select", operands=(Call(op="lt" | "le", operands=(left, right)), then, otherwise)):
            edge, value = (left, right) if isinstance(left, Const) else (right, left)
            if isinstance(edge, Const):
                sides = transform(replaced((then, otherwise), value, edge), _as_any_number)
                return all(isinstance(side, Const) for side in sides) and sides[0].eq(sides[1]) is TRUE
    return False


def _as_any_number(term: Term) -> Expr | None:
    return const(_ANY_NUMBER, term.dtype) if isinstance(term, Load) and term.dtype.is_float else None
