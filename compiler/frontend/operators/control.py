"""Control flow: If, Loop and Scan."""

from __future__ import annotations

from collections.abc import Sequence

from tilewright.compiler.frontend.model import Value
from tilewright.compiler.frontend.operators.arguments import integer, require_count, require_rank, scalar, size
from tilewright.compiler.frontend.operators.iteration import UNLIMITED, StepResult, is_like, iterate, take
from tilewright.compiler.frontend.registry import operator
from tilewright.compiler.frontend.subgraph import Subgraph
from tilewright.compiler.ir import guards
from tilewright.compiler.ir.dim import Dim
from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.expr import Check, OperandError
from tilewright.compiler.ir.graph import Repeat, Result, Tensor, ancestors, full
from tilewright.compiler.ir.tensors import axis_number, narrow, pad, transpose
from tilewright.compiler.ir.term import walk
from tilewright.compiler.ports import Port


@operator()
def If(condition: Tensor, *, then_branch: Subgraph, else_branch: Subgraph) -> tuple[Value, ...]:
    """Only the branch that is taken is compiled, under a guard."""
    if len(then_branch.body.outputs) != len(else_branch.body.outputs):
        raise OperandError("its branches have different numbers of outputs")
    try:
        taken = then_branch if size(condition, "the condition") else else_branch
    except guards.UndecidableError:
        return _selected(scalar(condition, "the condition"), then_branch, else_branch)
    return taken()


def _selected(condition: Tensor, *branches: Subgraph) -> tuple[Tensor, ...]:
    """In a native loop, the condition changes from step to step. Running both branches keeps the loop native."""
    then, otherwise = (_harmless_results(branch) for branch in branches)
    if not all(map(is_like, then, otherwise)):
        raise guards.UndecidableError("the branches give different shapes")
    return tuple(condition.where(a, b) for a, b in zip(then, otherwise, strict=True))


def _harmless_results(branch: Subgraph) -> list[Tensor]:
    results = _tensors(branch())
    for tensor in ancestors(results, stop=branch.captured.__contains__):
        is_loop = isinstance(tensor.primitive, Result) and isinstance(tensor.primitive.of, Repeat)
        if is_loop or walk(tensor.primitive, Check):
            raise guards.UndecidableError("a branch might fail or never end where it is not to be taken")
    return results


@operator()
def Loop(limit: Tensor | None, condition: Tensor | None, *initial: Value, body: Subgraph) -> tuple[Value, ...]:
    """The body can end the loop even where no `condition` is given, as in ONNX Runtime and ONNX's own reference."""
    recorded = _recorded(body, 1 + len(initial))
    # Exporters thread shapes and other invariants through a loop. As states, they would hide what is known of them.
    pairs = zip(body.body.inputs[2:], body.body.outputs[1 : 1 + len(initial)], strict=False)
    changing = [n for n, (before, after) in enumerate(pairs) if body.body.aliases.get(after, after) != before]

    def carried(states: Sequence[Value]) -> list[Value]:
        changed = dict(zip(changing, states, strict=True))
        return [changed.get(n, value) for n, value in enumerate(initial)]

    def argument(position: int, value: Dim, dtype: DType) -> Tensor:
        """Some exporters declare the counter and the condition with rank 1."""
        ports = [body.body.declared.get(name) for name in body.body.inputs[position : position + 1]]
        return full((1,) if any(port and port.shape for port in ports) else (), value, dtype)

    def step(number: Dim, states: Sequence[Value]) -> StepResult:
        first, *rest = body(argument(0, number, DType.I64), argument(1, True, DType.BOOL), *carried(states))
        if not isinstance(first, Tensor) or first.dtype is not DType.BOOL:
            raise OperandError("the first output of its body must be a bool")
        return StepResult([rest[n] for n in changing], _tensors(rest[len(initial) :]), scalar(first, "its condition"))

    trips = full((), UNLIMITED, DType.I64) if limit is None else scalar(limit, "the trip count")
    start = StepResult(
        [initial[n] for n in changing], (), None if condition is None else scalar(condition, "the condition")
    )
    outcome = iterate(step, trips, start, recorded)
    return *carried(outcome.states), *outcome.records


@operator(since=9)
def Scan(
    *operands: Tensor,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> tuple[Value, ...]:
    initial, sequences = _split(operands, num_scan_inputs)
    recorded = _recorded(body, len(initial))
    inputs = [
        _directed(_moved(x, axis, 0), backward)
        for x, axis, backward in _with_settings(sequences, scan_input_axes, scan_input_directions)
    ]
    if not all(guards.same(x.shape[0], inputs[0].shape[0]) for x in inputs):
        raise OperandError(f"its scan inputs have different lengths: {[x.shape[0] for x in inputs]}")

    def step(number: Dim, states: Sequence[Value]) -> StepResult:
        results = body(*states, *[take(x, 0, number) for x in inputs])
        return StepResult(results[: len(states)], _tensors(results[len(states) :]))

    outcome = iterate(step, full((), inputs[0].shape[0], DType.I64), StepResult(initial, ()), recorded)
    records = _with_settings(outcome.records, scan_output_axes, scan_output_directions)
    return *outcome.states, *[_moved(_directed(x, backward), 0, axis) for x, axis, backward in records]


@operator("Scan", since=8)
def BatchedScan(
    lengths: Tensor | None, *operands: Tensor, body: Subgraph, num_scan_inputs: int, directions: Sequence[int] = ()
) -> tuple[Tensor, ...]:
    """Every operand has a batch axis first, and each sequence of the batch may have a length of its own."""
    initial, sequences = _split(operands, num_scan_inputs)
    for x in sequences:
        require_rank(x, "a scan input", 2, or_more=True)
    batch, longest = sequences[0].shape[:2]
    if not all(x is None or (x.rank and guards.same(x.shape[0], batch)) for x in (lengths, *operands)):
        raise OperandError("its inputs have different batch sizes")

    def step(row: Dim, _: Sequence[Value]) -> StepResult:
        length = longest if lengths is None else integer(take(lengths, 0, row), "a sequence length")
        if not all(guards.at_most(0, length) and guards.at_most(length, x.shape[1]) for x in sequences):
            raise OperandError(f"the sequence length {length} does not fit its scan inputs")
        arguments = [take(x, 0, row) for x in initial] + [narrow(take(x, 0, row), 0, 0, length) for x in sequences]
        results = _tensors(
            Scan(*arguments, body=body, num_scan_inputs=len(sequences), scan_input_directions=directions)
        )
        padded = [pad(x, (0,) * x.rank, (longest - length, *[0] * (x.rank - 1))) for x in results[len(initial) :]]
        return StepResult((), results[: len(initial)] + padded)

    return tuple(iterate(step, full((), batch, DType.I64), StepResult((), ()), _recorded(body, 0)).records)


def _recorded(body: Subgraph, others: int) -> list[Port | None]:
    if len(body.body.outputs) < others:
        raise OperandError(f"its body has {len(body.body.outputs)} outputs, but needs at least {others}")
    return [body.body.declared.get(name) for name in body.body.outputs[others:]]


def _tensors(results: Sequence[Value]) -> list[Tensor]:
    tensors = [result for result in results if isinstance(result, Tensor)]
    if len(tensors) < len(results):
        raise OperandError("its subgraph gives a sequence or an optional where a tensor is needed")
    return tensors


def _split(operands: Sequence[Tensor], scanned: int) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
    if not 1 <= scanned <= len(operands):
        raise OperandError(f"num_scan_inputs is {scanned}, but must be from 1 to {len(operands)}")
    return operands[:-scanned], operands[-scanned:]


def _with_settings(
    tensors: Sequence[Tensor], axes: Sequence[int], directions: Sequence[int]
) -> list[tuple[Tensor, int, int]]:
    axes, directions = axes or [0] * len(tensors), directions or [0] * len(tensors)
    require_count(axes, "the scan axes", len(tensors))
    require_count(directions, "the scan directions", len(tensors))
    return list(zip(tensors, axes, directions, strict=True))


def _moved(x: Tensor, source: int, target: int) -> Tensor:
    order = list(range(x.rank))
    order.insert(axis_number(target, x.rank), order.pop(axis_number(source, x.rank)))
    return x if order == sorted(order) else transpose(x, order)


def _directed(x: Tensor, backward: int) -> Tensor:
    return narrow(x, 0, x.shape[0] - 1, x.shape[0], -1) if backward else x
