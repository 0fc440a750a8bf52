"""A kernel in a few words, for tables: `conv 3x3 s1 64->64 56x56 +bias +relu`. The first word is its kind.

A kernel holds no names, so the words come from its pattern of accesses. A 1x1 convolution is a `matmul`.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from tilewright.compiler.ir import dim
from tilewright.compiler.ir.composites import TiledRoutine
from tilewright.compiler.ir.dim import Axis, Loaded
from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.expr import Call, Const, Load
from tilewright.compiler.ir.kernel import Kernel, Stage
from tilewright.compiler.ir.loops import Buffer
from tilewright.compiler.ir.ops import ELEMENTARY, LANE_PRODUCTS, PRODUCTS
from tilewright.compiler.ir.term import walk
from tilewright.compiler.ir.windows import PATCH_SIDES, USUAL_TAPS, Window, transform_of, window_of

_REDUCTIONS = {"add": "sum", "mul": "product", "larger": "max", "smaller": "min", "and": "all", "or": "any"}


@dataclass(frozen=True)
class _Product:
    """A contraction. `rows` move only its data, `columns` only its weights, and `batch` both."""

    stage: Stage
    data: Load
    weight: Load
    rows: list[Axis]
    columns: list[Axis]
    batch: list[Axis]
    per_lane: int
    precision: str

    @staticmethod
    def of(stage: Stage) -> _Product | None:
        reduce = stage.reduce
        if reduce is None or not isinstance(reduce.value, Call) or reduce.value.op not in PRODUCTS:
            return None
        loads = [load for side in reduce.value.operands for load in sorted(walk(side, Load), key=_size)[-1:]]
        if len(set(loads)) != 2:
            return None
        data, weight = sorted(loads, key=_is_weight)
        rows = [axis for axis in stage.axes if axis not in weight.variables]
        columns = [axis for axis in stage.axes if axis not in data.variables and axis not in rows]
        batch = [axis for axis in stage.axes if axis not in rows + columns]
        form = LANE_PRODUCTS.get(reduce.value.op)
        narrow = form.weight if form else weight.dtype
        precision = _type(narrow) if narrow.is_float == reduce.dtype.is_float else "packed"
        return _Product(stage, data, weight, rows, columns, batch, form.count if form else 1, precision)

    @property
    def depth(self) -> int:
        return _count(self.stage.reduce_axes) * self.per_lane

    @property
    def channels(self) -> str:
        return f"{self.depth}->{_count(self.columns)}"

    def __str__(self) -> str:
        groups, rows, depthwise = _count(self.batch), _shape(self.rows), bool(self.batch and not self.columns)
        window = window_of(self.data, self.rows, self.stage.reduce_axes, has_channels=not depthwise)
        if window is not None and depthwise:
            return _words("depthwise", self.precision, _geometry(window), f"{groups}ch", rows)
        if window is not None:
            channels = f"{window.depth * self.per_lane}->{_count(self.columns)}"
            return _words("conv", self.precision, _geometry(window), f"g{groups}" * (groups > 1), channels, rows)
        sides = PATCH_SIDES.get(groups, ())
        if len(sides) == 2 and _is_weight(self.weight) and self.stage.axes[0] in self.rows:
            patches = f"{_count(self.rows)} patches"
            return _winograd(self.precision, self.channels, patches, sides[0], (USUAL_TAPS,) * 2)
        return _words("matmul", self.precision, f"{groups}*" * (groups > 1) + rows, self.channels)


def describe(kernel: Kernel) -> str:
    if isinstance(kernel.routine, TiledRoutine):
        ends = kernel.buffers[0], next(buffer for buffer in kernel.buffers if buffer.role == "output")
        shapes = ("x".join(str(dim.value_of(extent)) for extent in buffer.shape) for buffer in ends)
        return f"{kernel.routine.name} {'->'.join(shapes)}"
    if kernel.routine is not None:
        return f"{kernel.routine.name} {dim.value_of(kernel.buffers[0].size) if kernel.buffers else 0}"
    stages = kernel.stages
    if all(not walk(stage.value, Load) for stage in stages):
        return f"fill {sum(_count(stage.axes) for stage in stages)}"
    products = [product for stage in stages if (product := _Product.of(stage))]
    winograd = _transformed(stages, products)
    extras = list(dict.fromkeys(word for stage in stages for word in _extras(stage, is_sum=winograd is not None)))
    head, implied = winograd or _of_products(products, extras) or _of_rows(stages, extras)
    return _words(head, *(f"+{word}" for word in extras if word not in implied))


Head = tuple[str, tuple[str, ...]]  # With the functions that go without saying.


def _transformed(stages: tuple[Stage, ...], products: list[_Product]) -> Head | None:
    """Winograd's convolution, or those of its three steps that the kernel holds."""
    transforms = [transform for stage in stages if (transform := transform_of(stage))]
    if not transforms:
        return None
    first, image = transforms[0], "x".join(map(str, transforms[0].image))
    if products:
        head = _winograd(products[0].precision, products[0].channels, image, first.side, first.taps)
        return " > ".join([head, *map(str, products[1:])]), ()
    head = _winograd("", f"{first.channels}ch", image, first.side, first.taps)
    return _words(head, "input" if first.is_input else "output"), ()


def _of_products(products: list[_Product], extras: list[str]) -> Head | None:
    if len(products) == 2 and "exp" in extras and not any(_is_weight(product.weight) for product in products):
        scores, heads = products[0], _count(products[0].batch)
        sizes = f"{heads}*" * (heads > 1) + f"{_count(scores.rows)}x{_count(scores.columns)}"
        return _words("attention", scores.precision, sizes, f"d{scores.depth}"), ("exp",)
    return (" > ".join(map(str, products)), ()) if products else None


def _of_rows(stages: tuple[Stage, ...], extras: list[str]) -> Head:
    if len(stages) == 1:
        return _single(stages[0]), ()
    reductions = [_REDUCTIONS.get(stage.reduce.op, stage.reduce.op) for stage in stages if stage.reduce is not None]
    shape = _shape(stages[-1].axes)
    if reductions == ["max", "sum"] and "exp" in extras:
        return f"softmax {shape}", ("exp",)
    if set(reductions) == {"sum"} and "sqrt" in extras:
        return f"norm {shape}", ("sqrt",)
    return _words("rows", shape, ",".join(reductions)), ()


def _single(stage: Stage) -> str:
    kind, shape = _type(stage.place.dtype), _shape(stage.axes)
    if stage.reduce is None:
        word = "gather" if walk(stage.value, Loaded) else "copy" if isinstance(stage.value, Load) else "map"
        return _words(word, kind, shape)
    word, loads = _REDUCTIONS.get(stage.reduce.op, stage.reduce.op), walk(stage.reduce, Load)
    window = window_of(loads[0], stage.axes, stage.reduce_axes, has_channels=False) if loads else None
    if window is not None and len(window.taps) > 1:
        return _words("pool", word, kind, _geometry(window), shape)
    return _words(word, kind, shape, "over", _shape(stage.reduce_axes))


def _extras(stage: Stage, *, is_sum: bool) -> list[str]:
    """What the epilogue does. A stage without a reduction has a bias only if it `is_sum` all the same."""
    words = []
    inner, sums = walk(stage.reduce, Call), is_sum or stage.reduce is not None
    for call in (call for call in walk(stage.value, Call) if call not in inner):
        load = next((operand for operand in call.operands if isinstance(operand, Load)), None)
        if call.op in ELEMENTARY or call.op == "sqrt":
            words.append(call.op)
        elif call.op in ("max", "min") and isinstance(call.operands[1], Const):
            words.append("relu" if call.op == "max" and call.operands[1].value == 0 else "clip")
        elif call.op == "add" and load is not None and load.offset != 0:
            words += ["bias"] if sums and _is_weight(load) else ["add"] if stage.reduce is not None else []
    return [word for word in words if word != "relu" or "clip" not in words]


def _winograd(precision: str, channels: str, image: str, side: int, taps: tuple[int, ...]) -> str:
    return _words("conv", precision, "x".join(map(str, taps)), "s1", channels, image, f"winograd{side - taps[0] + 1}")


def _geometry(window: Window) -> str:
    dilation = f"d{_per_axis(window.dilations)}" if max(window.dilations) > 1 else ""
    return _words("x".join(map(str, window.taps)), f"s{_per_axis(window.strides)}", dilation)


def _per_axis(values: tuple[int, ...]) -> str:
    return "x".join(map(str, values if len(set(values)) > 1 else values[:1]))


def _words(*words: str) -> str:
    return " ".join(filter(None, words))


def _type(dtype: DType) -> str:
    return "" if dtype is DType.F32 else str(dtype)


def _count(axes: Iterable[Axis]) -> int:
    return dim.value_of(dim.product(axis.extent for axis in axes))


def _shape(axes: Iterable[Axis]) -> str:
    return "x".join(str(dim.value_of(axis.extent)) for axis in axes) or "1"


def _size(load: Load) -> int:
    return dim.value_of(load.source.size)


def _is_weight(load: Load) -> bool:
    return isinstance(load.source, Buffer) and load.source.role == "constant"
