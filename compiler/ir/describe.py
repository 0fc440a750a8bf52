"""A kernel in a few words, for tables: `conv 3x3 64->64 56x56 +add +max`."""

from __future__ import annotations

from collections.abc import Iterable

from tilewright.compiler.ir import dim
from tilewright.compiler.ir.dim import Axis, Loaded
from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.expr import Call, Const, Load, Reduce
from tilewright.compiler.ir.kernel import Kernel, Stage
from tilewright.compiler.ir.loops import Buffer
from tilewright.compiler.ir.ops import ELEMENTARY, PRODUCTS
from tilewright.compiler.ir.term import walk

_REDUCTIONS = {"add": "sum", "mul": "product", "larger": "max", "smaller": "min", "and": "all", "or": "any"}


def describe(kernel: Kernel) -> str:
    if kernel.routine is not None:
        return f"{kernel.routine.name} {dim.value_of(kernel.buffers[0].size) if kernel.buffers else 0}"
    if all(not walk(stage.value, Load) for stage in kernel.stages):
        return f"fill {sum(_count(stage.axes) for stage in kernel.stages)}"
    if len(kernel.stages) == 1:
        return " ".join([_head(kernel.stages[0]), *_extras(kernel.stages[0])])
    products = [_head(stage) for stage in kernel.stages if _factors(stage.reduce)]
    others = dict.fromkeys(word for stage in kernel.stages for word in _extras(stage))
    reductions = [_head(stage).split()[0] for stage in kernel.stages if stage.reduce is not None]
    head = " > ".join(products) or f"rows {_shape(kernel.stages[-1].axes)} {','.join(reductions)}".rstrip()
    return " ".join([head, *others, f"({len(kernel.stages)} stages)"])


def _count(axes: Iterable[Axis]) -> int:
    return dim.value_of(dim.product(axis.extent for axis in axes))


def _shape(axes: Iterable[Axis]) -> str:
    return "x".join(str(dim.value_of(axis.extent)) for axis in axes) or "1"


def _factors(reduce: Reduce | None) -> list[Load]:
    """The two operands of a contraction, a constant last."""
    if reduce is None or not isinstance(reduce.value, Call) or reduce.value.op not in PRODUCTS:
        return []
    loads = [load for side in reduce.value.operands for load in walk(side, Load)[-1:]]
    return sorted(loads, key=_is_weight) if len(set(loads)) == 2 else []


def _is_weight(load: Load) -> bool:
    return isinstance(load.source, Buffer) and load.source.role == "constant"


def _head(stage: Stage) -> str:
    factors, kind = _factors(stage.reduce), "" if stage.place.dtype is DType.F32 else f"{stage.place.dtype} "
    if stage.reduce is None:
        word = "gather" if walk(stage.value, Loaded) else "copy" if isinstance(stage.value, Load) else "map"
        return f"{word} {kind}{_shape(stage.axes)}"
    if not factors:
        word = _REDUCTIONS.get(stage.reduce.op, stage.reduce.op)
        return f"{word} {kind}{_shape(stage.axes)} over {_shape(stage.reduce_axes)}"
    data, weight = factors
    rows = [axis for axis in stage.axes if axis not in weight.variables]
    columns = [axis for axis in stage.axes if axis not in data.variables]
    batch = [axis for axis in stage.axes if axis not in rows + columns]
    depth = _count(stage.reduce_axes) << PRODUCTS.index(walk(stage.reduce, Call)[-1].op)  # 1, 2 or 4 in a lane.
    kind = "" if stage.reduce.dtype is DType.F32 else f"{stage.reduce.dtype} "
    if not columns and batch and rows:
        return f"depthwise {kind}{_shape(stage.reduce_axes)} {_count(batch)}ch {_shape(rows)}"
    windows = _count([*rows, *batch, *stage.reduce_axes]) > dim.value_of(data.source.size)
    times = f"{_count(batch)}*" if batch else ""
    return f"{'conv' if windows else 'matmul'} {kind}{times}{_shape(rows)} {depth}->{_count(columns)}"


def _extras(stage: Stage) -> list[str]:
    """What the epilogue does."""
    words = []
    inner = walk(stage.reduce, Call)
    for call in (call for call in walk(stage.value, Call) if call not in inner):
        load = next((operand for operand in call.operands if isinstance(operand, Load)), None)
        if call.op in ELEMENTARY or call.op == "sqrt":
            words.append(call.op)
        elif call.op in ("max", "min") and isinstance(call.operands[1], Const):
            words.append("relu" if call.op == "max" and call.operands[1].value == 0 else "clip")
        elif call.op == "add" and load is not None and stage.reduce is not None and load.offset != 0:
            words.append("bias" if _is_weight(load) else "add")
    return [f"+{word}" for word in dict.fromkeys(words)]
