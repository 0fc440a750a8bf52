"""The operator that builds a user's formula into tensors. It trusts nothing: a formula may come from any file."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tilewright.compiler.frontend import formula as formulas
from tilewright.compiler.frontend import limits
from tilewright.compiler.frontend.formula import LEADING, Parameter, Step
from tilewright.compiler.frontend.operators import promotion
from tilewright.compiler.frontend.operators.einsum import Einsum
from tilewright.compiler.frontend.operators.promotion import Element
from tilewright.compiler.frontend.registry import operator
from tilewright.compiler.frontend.schemas import OperandTypeError
from tilewright.compiler.ir import dim, guards, tensors
from tilewright.compiler.ir.dim import Axis, Dim, Dims, Quotient
from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.expr import Expr, OperandError, as_dim, as_expr, const
from tilewright.compiler.ir.graph import Tensor, checked_shape, compute, elementwise, full, reduction
from tilewright.compiler.ir.term import substitute, walk

_DEEPEST = 64  # Passes recurse into an expression, so a deeper one is cut into several tensors.
_OUTSIDE = "keep the index inside with `clamp`, or give the tensor a border with `pad`"


@operator(domain=formulas.DOMAIN)
def Formula(*inputs: Tensor, formula: str) -> tuple[Tensor, ...]:
    parsed = formulas.Formula.from_json(formula)
    if len(inputs) != len(parsed.parameters) or not all(isinstance(x, Tensor) for x in inputs):
        raise OperandTypeError(f"it takes {len(parsed.parameters)} tensors")
    sizes: dict[str, Dims] = {}
    arguments = [_argument(parameter, x, sizes) for parameter, x in zip(parsed.parameters, inputs, strict=True)]
    results = _Builder(parsed, arguments).results()
    return tuple(_unflattened(result, sizes[LEADING]) for result in results) if LEADING in sizes else results


def _argument(parameter: Parameter, x: Tensor, sizes: dict[str, Dims]) -> Tensor:
    """`x`, with its leading axes as one. `sizes` has what each name stands for, from where it first appears."""
    if x.dtype is not parameter.dtype:
        raise OperandTypeError(f"{parameter.name!r} must be {parameter}, not of {x.dtype.value}")
    count = x.rank - len(parameter.shape) + 1
    if count < 0 or (count != 1 and not parameter.has_leading):
        raise OperandError(f"{parameter.name!r} must be {parameter}, but has the rank {x.rank}")
    groups = [x.shape[:count], *zip(x.shape[count:])] if parameter.shape else []
    for size, found in zip(parameter.shape, groups, strict=True):
        wanted = sizes.setdefault(size, found) if isinstance(size, str) else (size,)
        if len(wanted) != len(found) or not all(map(guards.same, wanted, found)):
            known = f" where {size} is {_show(wanted)}" if isinstance(size, str) else ""
            raise OperandError(f"{parameter.name!r} must be {parameter}{known}, but has the shape {_show(x.shape)}")
    return x if count == 1 else tensors.reshape(x, map(dim.product, groups))


def _unflattened(result: Tensor, leading: Dims) -> Tensor:
    if not result.rank or not guards.same(result.shape[0], dim.product(leading)):
        raise OperandError(f"the first axis of each result must be the '{LEADING}' of the inputs")
    return tensors.reshape(result, (*leading, *result.shape[1:]))


def _show(shape: Dims) -> str:
    return " x ".join(str(dim.value_of(size)) for size in shape) or "()"


class _Builder:
    """Each step gives a tensor or an element. A reduction becomes a tensor over the indices that it leaves open."""

    def __init__(self, formula: formulas.Formula, arguments: Sequence[Tensor]) -> None:
        self.formula, self.arguments = formula, arguments
        self.values: list[Tensor | Element] = []
        self.depths: list[int] = []
        self.extents: dict[int, Dim] = {}  # Of the steps that are indices.
        self.axes: dict[int, Axis] = {}  # Of those that take more than one value.
        self.envelopes: dict[Element, Element] = {}  # An index with each remainder as an axis, which has clear bounds.

    def results(self) -> tuple[Tensor, ...]:
        for number, step in enumerate(self.formula.steps):
            value = self._step(number, step)
            depth = 1 + max((self.depths[operand] for operand in step.operands), default=0)
            if isinstance(value, Tensor):
                value, depth = value if value.rank else Element(value[()]), 0
            elif depth > _DEEPEST:
                value, depth = Element(self._stored(value.expr), value.is_plain), 0
            self.values.append(value)
            self.depths.append(depth)
        return tuple(map(self._tensor, self.formula.results))

    def _step(self, number: int, step: Step) -> Tensor | Element:
        match step.op, step.operands, step.detail:
            case "input", (), int(position):
                return self.arguments[position]
            case "number", (), bool(value):
                return Element(as_expr(value))
            case "number", (), int(value) | float(value):
                return Element(const(value, DType.F64 if isinstance(value, float) else DType.I64), is_plain=True)
            case "size", (x,), int(axis):
                return Element(as_expr(self._tensor(x).shape[axis]), is_plain=True)
            case "index", (extent,), None:
                return self._index(number, self._size(extent))
            case "load", (x, *indices), None:
                return Element(self._load(number, x, indices))
            case "compute", (element, *indices), None:
                body, shape = self._element(element).settled, [self.extents[index] for index in indices]
                return compute(shape, lambda i: substitute(body, self._binding(indices, i)))
            case "reduce", (element, *indices), "add" | "mul" | "max" | "min" as op:
                return Element(self._reduced(op, self._element(element).settled, indices))
            case "einsum", (_, *_), str(equation):
                return Einsum(*map(self._tensor, step.operands), equation=equation)
            case "pad", (x, fill, *widths), None:
                return self._padded(self._tensor(x), self._element(fill), tuple(map(self._size, widths)))
            case "cast", (x,), str(dtype):
                return _cast(self.values[x], DType(dtype))
        return self._arithmetic(number, step)

    def _tensor(self, number: int) -> Tensor:
        value = self.values[number]
        if self.formula.scopes[number]:
            raise OperandError("it uses an element as a tensor")
        return value if isinstance(value, Tensor) else full((), value.settled)

    def _element(self, number: int) -> Element:
        value = self.values[number]
        if isinstance(value, Tensor):
            raise OperandError("it uses a whole tensor as an element")
        return value

    def _size(self, number: int) -> Dim:
        size = as_dim(self._element(number).expr)
        if size is None or not dim.is_size(size):
            raise OperandError("a size must be a whole number that follows from numbers and other sizes")
        return checked_shape([size])[0]

    def _index(self, number: int, extent: Dim) -> Element:
        self.extents[number] = extent
        if extent not in (0, 1):
            self.axes[number] = Axis(f"index{number}", extent)
        return Element(as_expr(self.axes.get(number, 0)), is_plain=True)

    def _binding(self, indices: Sequence[int], point: Dims) -> dict[Axis, Dim]:
        return {self.axes[index]: at for index, at in zip(indices, point, strict=True) if index in self.axes}

    def _reduced(self, op: str, body: Expr, indices: Sequence[int]) -> Expr:
        """`body`, reduced over these indices, as a load from a tensor of its own."""
        if indices and body.dtype is DType.BOOL:
            raise OperandError("`reduce` does not take bool: convert it with `astype`")
        used = body.variables
        outer = [index for index, axis in self.axes.items() if axis in used and index not in indices]
        shape, over = ([self.extents[index] for index in each] for each in (outer, indices))
        x = reduction(op, shape, over, lambda i, r: substitute(body, self._binding([*outer, *indices], (*i, *r))))
        limits.check_tensor(x.dtype, [dim.value_of(extent) for extent in shape])
        return x[[self.axes[index] for index in outer]]

    def _stored(self, body: Expr) -> Expr:
        return self._reduced("add", body, ())

    def _padded(self, x: Tensor, fill: Element, widths: Dims) -> Tensor:
        return tensors.pad(x, widths[::2], widths[1::2], fill.to(x.dtype))

    def _arithmetic(self, number: int, step: Step) -> Tensor | Element:
        operands = [self.values[operand] for operand in step.operands]
        elements = [operand for operand in operands if isinstance(operand, Element)]
        if len(elements) == len(operands):
            result = promotion.apply(step.op, elements)
            self._envelop(number, step.op, elements, result)
            return result
        if self.formula.scopes[number]:
            raise OperandError("it combines a whole tensor with an element: index the tensor")

        def element(*loaded: Expr | Element) -> Expr:
            return promotion.apply(step.op, [Element(x) if isinstance(x, Expr) else x for x in loaded]).settled

        return elementwise(element, *operands)  # type: ignore[arg-type]

    def _envelop(self, number: int, op: str, operands: Sequence[Element], result: Element) -> None:
        """`i % n` is `i - n * (i // n)`, whose terms, bounded one by one, do not show that it is below `n`."""
        if as_dim(result.expr) is None or not walk(result.expr, Quotient):
            return
        if op == "mod" and (size := promotion.positive_size(operands[1].expr)) is not None:
            self.envelopes[result] = Element(as_expr(Axis(f"remainder{number}", size)), is_plain=True)
        elif any(operand in self.envelopes for operand in operands):
            self.envelopes[result] = promotion.apply(op, [self.envelopes.get(each, each) for each in operands])

    def _load(self, number: int, source: int, indices: Sequence[int]) -> Expr:
        x, step = self._tensor(source), self.formula.steps[source]
        if any(self.extents[index] == 0 for index in self.formula.scopes[number]):
            return const(0, x.dtype)  # It is never read.
        name = repr(self.formula.parameters[step.detail].name) if isinstance(step.detail, int) else "a computed tensor"
        pairs = enumerate(zip(indices, x.shape, strict=True))
        return x[[self._position(self._element(i), size, f"axis {axis} of {name}") for axis, (i, size) in pairs]]

    def _position(self, index: Element, extent: Dim, where: str) -> Dim:
        """An index that follows from indices and sizes is proved to be inside. Any other is checked as it is used."""
        if not index.expr.dtype.is_integer:
            raise OperandError(f"the index into {where} is a {index.expr.dtype.value}, and no integer")
        if (position := as_dim(index.expr)) is None:
            value = index.expr.cast(DType.I64)
            if extent == 0:
                raise OperandError(f"it reads {where}, which is empty")
            return value.checked((value >= 0) & (value < extent), f"an index is outside {where}").as_index(extent)
        envelope = as_dim(self.envelopes.get(index, index).expr)
        _require_inside([position] if envelope is None else [envelope, position], extent, where)
        return position


def _cast(x: Tensor | Element, dtype: DType) -> Tensor | Element:
    return x.cast(dtype) if isinstance(x, Tensor) else Element(x.expr.cast(dtype))


def _require_inside(forms: Sequence[Dim], extent: Dim, where: str) -> None:
    """A bound of any of the `forms` of an index is a bound of that index."""
    lows, highs = ([b for form in forms if (b := _bound(form, upper)) is not None] for upper in (False, True))
    if not lows or not highs:
        raise OperandError(f"its index into {where} has no clear bounds: {_OUTSIDE}")
    if not (any(guards.at_most(0, low) for low in lows) and any(guards.at_most(high, extent - 1) for high in highs)):
        first, last, size = max(map(dim.value_of, lows)), min(map(dim.value_of, highs)), dim.value_of(extent)
        raise OperandError(f"it may read {where} from {first} to {last}, but the size there is {size}: {_OUTSIDE}")


def _bound(index: Dim, upper: bool) -> Dim | None:
    """In terms of sizes, or else as a number."""
    bound, number = dim.extreme(index, upper), dim.bounds(index)[upper]
    return int(number) if bound is None and math.isfinite(number) else bound
