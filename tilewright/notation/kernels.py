"""From a Python function to a kernel. The function runs once, and what it did is kept as data."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from tilewright.compiler.frontend import custom
from tilewright.compiler.frontend.formula import DOMAIN, LEADING, Formula, Parameter, Step
from tilewright.compiler.ir.dtype import Array
from tilewright.compiler.ir.expr import OperandError
from tilewright.notation.values import NotationError, Value, as_value, element_type

_DECLARATION = re.compile(r"\s*(\w+)\s*\[(.*)\]\s*")
_RESERVED_DOMAINS = ("", "ai.onnx", DOMAIN)


class Kernel:
    """What `kernel` makes of a function. It serves wherever a model does."""

    def __init__(self, function: Callable[..., object], declarations: Mapping[str, str | Array]) -> None:
        self._name = getattr(function, "__name__", "kernel").strip("<>")
        names = _parameter_names(function, self._name, declarations)
        parameters = tuple(_parameter(name, declarations[name]) for name in names)
        inputs = {each.name: Value("input", (), n, len(each.shape)) for n, each in enumerate(parameters)}
        results = _by_name(function(**inputs), self._name, names)
        try:
            formula = _formula(parameters, list(results.values()))
        except OperandError as error:
            raise NotationError(f"the kernel {self._name!r}: {error}") from None
        given = [(each, declarations[each.name]) for each in parameters]
        constants = {each.name: np.asarray(x, each.dtype.numpy) for each, x in given if isinstance(x, np.ndarray)}
        self._model = formula.to_onnx(self._name, list(results), constants)
        self._signature = f"({', '.join(f'{each.name}: {each}' for each in parameters)}) -> {', '.join(results)}"
        self.__doc__ = function.__doc__

    def register(self, name: str, *, domain: str) -> None:
        """Make this the ONNX operator `name` of `domain`, for the models that this process loads from now on."""
        if not isinstance(name, str) or not name.isidentifier():
            raise NotationError(f"{name!r} is no name for an operator", "the node's op_type, such as 'Swish'")
        if not isinstance(domain, str) or domain in _RESERVED_DOMAINS:
            raise NotationError(f"{domain!r} is no domain for operators of your own", "domain='com.example'")
        custom.register(domain, name, self._model)

    def to_onnx(self) -> bytes:
        """The content of an .onnx file that holds the formula. Every command takes it, but other runtimes do not."""
        return self._model

    def __repr__(self) -> str:
        return f"<Kernel {self._name}{self._signature}>"


def kernel(**inputs: str | Array) -> Callable[[Callable[..., object]], Kernel]:
    """Decorates a function of tensors. Each is declared as in "float32[m, 64]", or is given as a constant array.

    The function returns one value, which is named "out", or a dict of them by name.
    """
    return lambda function: Kernel(function, inputs)


def _parameter_names(function: Callable[..., object], name: str, declarations: Mapping[str, object]) -> list[str]:
    """In the function's order, which is that of an operator's inputs."""
    try:
        signature = inspect.signature(function)
        signature.bind(**declarations)
    except TypeError as error:
        raise NotationError(
            f"the declarations do not match the parameters of {name!r}: {error}", "@kernel(x='float32[m, n]')"
        ) from None
    return [each for each in dict.fromkeys([*signature.parameters, *declarations]) if each in declarations]


def _parameter(name: str, declaration: object) -> Parameter:
    if isinstance(declaration, np.ndarray):
        return Parameter(name, element_type(declaration.dtype), declaration.shape)
    if isinstance(declaration, str) and (found := _DECLARATION.fullmatch(declaration)):
        sizes = [size.strip() for size in found[2].split(",")] if found[2].strip() else []
        if all(re.fullmatch(r"\d{1,18}", size) or size.isidentifier() for size in sizes[sizes[:1] == [LEADING] :]):
            return Parameter(name, element_type(found[1]), tuple(int(s) if s.isdecimal() else s for s in sizes))
    raise NotationError(
        f"{declaration!r} is no declaration for the input {name!r}", "'float32[m, 64]', 'int64[..., n]' or an array"
    )


def _by_name(returned: object, name: str, inputs: Sequence[str]) -> dict[str, Value]:
    results = returned if isinstance(returned, dict) else {"out": returned}
    if not results or returned is None or isinstance(returned, tuple | list):
        raise NotationError(f"the kernel {name!r} must return one value, or a dict of them by name")
    for result in results:
        if not isinstance(result, str) or not result or result in inputs:
            raise NotationError(f"{result!r} cannot name a result of {name!r}", "a name that no input has")
    return {result: as_value(value) for result, value in results.items()}


def _formula(parameters: tuple[Parameter, ...], results: Sequence[Value]) -> Formula:
    """Operands first, without recursion: a Python loop can build a long chain."""
    numbers: dict[int, int] = {}
    steps: list[Step] = []
    pending = list(reversed(results))
    while pending:
        value = pending.pop()
        if waiting := [operand for operand in value._operands if id(operand) not in numbers]:
            pending += [value, *reversed(waiting)]
        elif id(value) not in numbers:
            numbers[id(value)] = len(steps)
            steps.append(Step(value._op, tuple(numbers[id(operand)] for operand in value._operands), value._detail))
    return Formula(parameters, tuple(steps), tuple(numbers[id(result)] for result in results))
