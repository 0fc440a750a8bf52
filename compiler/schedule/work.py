"""A stage's work in plain numbers, at the hinted sizes: worked out once, then read for thousands of schedules."""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from tilewright.compiler.ir import dim
from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.expr import Call, Load
from tilewright.compiler.ir.kernel import Stage
from tilewright.compiler.ir.ops import ELEMENTARY, LANE_PRODUCTS
from tilewright.compiler.ir.term import Term, cached, walk
from tilewright.compiler.schedule import access

CACHE_LINE = 64
# In units of one simple vector instruction. Choices by index cost nothing once they are unrolled.
_COSTS = {"div": 24, "sqrt": 24, "rem": 40, "select": 0.5, "bitcast": 0}
_COSTS |= {op: form.instructions for op, form in LANE_PRODUCTS.items()}
_COSTS |= dict.fromkeys(ELEMENTARY, 16)
_WIDENING_COSTS = {DType.BF16: 2, DType.I8: 2, DType.U8: 2}
_NARROWING_COSTS = {DType.BF16: 7}


@dataclass(frozen=True, eq=False)
class Access:
    name: str
    role: str
    element_bytes: int
    strides: Mapping[str, int]  # By axis, for those that it depends on.

    def footprint(self, ranges: Mapping[str, float]) -> float:
        """Bytes of whole cache lines that it touches over these lengths of its axes."""
        by_stride: dict[int, float] = {}
        for axis, stride in self.strides.items():
            by_stride[stride] = by_stride.get(stride, 1) + ranges.get(axis, 1) - 1
        run, runs, reach = 1.0, 1.0, 1.0
        for stride in sorted(by_stride):
            count = by_stride[stride]
            if runs == 1 and (stride <= run or stride * self.element_bytes < CACHE_LINE):
                run += (count - 1) * stride
            else:
                runs *= count if stride >= reach else 1 + (count - 1) * stride / reach
            reach += (count - 1) * stride
        return runs * max(run * self.element_bytes, CACHE_LINE)


@dataclass(frozen=True)
class Part:
    """What one step of the reduction does, or what the epilogue does."""

    accesses: tuple[Access, ...]
    operations: Mapping[frozenset[str], float]  # By the axes that they depend on.


@dataclass(frozen=True, eq=False)
class Work:
    extents: Mapping[str, int]
    spatial: tuple[str, ...]
    reduced: tuple[str, ...]
    static: frozenset[str]  # The axes whose extents are more than hints.
    granules: Mapping[str, int]
    element_bytes: int
    temporaries: int  # Registers for what passes between the instructions of a lane product.
    step: Part
    epilogue: Part
    store: Access

    @cached
    def steps(self) -> int:
        return math.prod(self.extents[axis] for axis in self.reduced) if self.reduced else 0

    @cached
    def constants(self) -> tuple[str, ...]:
        """The constant operands of the reduction."""
        return tuple(load.name for load in self.step.accesses if load.role == "constant")


def _cost(call: Call) -> float:
    if call.op == "cast":
        return _WIDENING_COSTS.get(call.operands[0].dtype, 1) + _NARROWING_COSTS.get(call.dtype, 0)
    return _COSTS.get(call.op, 1)


@functools.lru_cache(maxsize=256)
def work_of(stage: Stage) -> Work:
    axes = (*stage.axes, *stage.reduce_axes)

    def accessed(load: Load) -> Access:
        strides = {axis.name: abs(access.stride(load, axis)) for axis in access.axes_in(load, axes)}
        return Access(load.source.sort_key, access.role(load), load.dtype.size, strides)

    def part(terms: Collection[Term]) -> Part:
        operations: dict[frozenset[str], float] = defaultdict(float)
        for call in (term for term in terms if isinstance(term, Call)):
            operations[frozenset(axis.name for axis in access.axes_in(call, axes))] += _cost(call)
        return Part(tuple(accessed(term) for term in terms if isinstance(term, Load)), operations)

    inner = dict.fromkeys(() if stage.reduce is None else walk(stage.reduce.value))
    floats = [call.dtype.size for call in walk(stage.value, Call) if call.dtype.is_float]
    widest = max(4, stage.place.dtype.size, *floats, 0 if stage.reduce is None else stage.reduce.dtype.size)
    forms = [LANE_PRODUCTS[term.op] for term in inner if isinstance(term, Call) and term.op in LANE_PRODUCTS]
    return Work(
        extents={axis.name: max(dim.value_of(axis.extent), 1) for axis in axes},
        spatial=tuple(axis.name for axis in stage.axes),
        reduced=tuple(axis.name for axis in stage.reduce_axes),
        static=frozenset(axis.name for axis in axes if isinstance(axis.extent, int)),
        granules={axis.name: access.granule(stage, axis) for axis in stage.axes},
        element_bytes=widest,
        temporaries=max((form.instructions - 1 for form in forms), default=0),
        step=part(inner),
        epilogue=part([term for term in walk(stage.value) if term not in inner]),
        store=accessed(stage.place),
    )
