"""A user's kernel as plain data. It travels as the text of one attribute, in a model of one node."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from onnx import helper, numpy_helper

from tilewright.compiler.frontend.element_types import CODES
from tilewright.compiler.ir.dtype import Array, DType
from tilewright.compiler.ir.expr import OperandError

FORMAT = 1
DOMAIN = "tilewright"
LEADING = "..."  # As the first size of an input: any number of axes, which the formula sees as one.
MOST_STEPS = 20_000
_IR_VERSION = 10


@dataclass(frozen=True)
class Parameter:
    """A size with a name is free, and is the same wherever that name appears."""

    name: str
    dtype: DType
    shape: tuple[int | str, ...]

    @property
    def has_leading(self) -> bool:
        return self.shape[:1] == (LEADING,)

    def __str__(self) -> str:
        return f"{self.dtype.value}[{', '.join(map(str, self.shape))}]"


@dataclass(frozen=True)
class Step:
    """`operands` are the numbers of earlier steps.

        op        operands               detail
        input                            its position
        number                           its value
        size      tensor                 the axis
        index     extent
        load      tensor, indices
        compute   element, indices
        reduce    element, indices       the operation
        einsum    tensors                the equation
        pad       tensor, fill, widths
        cast      value                  the type

    Any other `op` is arithmetic, on elements or on whole tensors.
    """

    op: str
    operands: tuple[int, ...] = ()
    detail: int | float | str | None = None


@dataclass(frozen=True)
class Formula:
    """Raises `OperandError` unless its steps are in order, and each index stays within what binds it."""

    parameters: tuple[Parameter, ...]
    steps: tuple[Step, ...]
    results: tuple[int, ...]

    def __post_init__(self) -> None:
        if len(self.steps) > MOST_STEPS:
            raise OperandError(f"it has over {MOST_STEPS:,} operations: write long sums with `reduce`")
        for number, operands in enumerate([*(step.operands for step in self.steps), self.results]):
            if not all(type(operand) is int and 0 <= operand < number for operand in operands):
                raise OperandError("a step of its formula uses one that does not come before it")
        if any(self.scopes[result] for result in self.results):
            raise OperandError("a result depends on an index, outside the function that was given that index")

    @cached_property
    def scopes(self) -> list[frozenset[int]]:
        """For each step, the indices that it depends on."""
        scopes: list[frozenset[int]] = []
        for number, step in enumerate(self.steps):
            scope = frozenset[int]().union(*[scopes[operand] for operand in step.operands])
            if step.op in ("compute", "reduce"):
                scope -= set(step.operands[1:])
            if scope and step.op == "index":
                raise OperandError("a size depends on an index: take the whole range, and mask it with `where`")
            if scope and step.op in ("compute", "einsum", "pad"):
                raise OperandError(f"`{step.op}` depends on an index from outside: give its tensor an axis for that")
            scopes.append(frozenset([number]) if step.op == "index" else scope)
        return scopes

    def to_json(self) -> str:
        parameters = [(each.name, each.dtype.value, each.shape) for each in self.parameters]
        steps = [(step.op, step.operands, step.detail) for step in self.steps]
        fields = {"format": FORMAT, "parameters": parameters, "steps": steps, "results": self.results}
        return json.dumps(fields, separators=(",", ":"))

    @staticmethod
    def from_json(text: str) -> Formula:
        try:
            fields = json.loads(text)
            version = fields["format"]
            if version == FORMAT:
                parameters = tuple(Parameter(n, DType(t), tuple(shape)) for n, t, shape in fields["parameters"])
                steps = tuple(Step(str(op), tuple(operands), detail) for op, operands, detail in fields["steps"])
                results = tuple(fields["results"])
                if not all(type(size) in (int, str) for each in parameters for size in each.shape):
                    raise TypeError("a size is neither a number nor a name")
        except (ValueError, TypeError, KeyError, RecursionError) as error:
            raise OperandError(f"its formula is malformed: {error!r}") from None
        if version != FORMAT:
            raise OperandError(f"its formula has format {version!r}, but this Tilewright reads {FORMAT}: upgrade it")
        return Formula(parameters, steps, results)

    def to_onnx(self, name: str, outputs: Sequence[str], constants: Mapping[str, Array]) -> bytes:
        """The parameters that are not among `constants` are the model's inputs."""
        names = [parameter.name for parameter in self.parameters]
        graph = helper.make_graph(
            [helper.make_node("Formula", names, outputs, name, domain=DOMAIN, formula=self.to_json())],
            name,
            [
                helper.make_tensor_value_info(each.name, CODES[each.dtype], None if each.has_leading else each.shape)
                for each in self.parameters
                if each.name not in constants
            ],
            [helper.make_empty_tensor_value_info(output) for output in outputs],
            [numpy_helper.from_array(array, constant) for constant, array in constants.items()],
        )
        model = helper.make_model(graph, ir_version=_IR_VERSION, opset_imports=[helper.make_opsetid(DOMAIN, 1)])
        content: bytes = model.SerializeToString()
        return content
