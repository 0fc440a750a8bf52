"""The table of supported operators."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

Builder = Callable[..., Any]
F = TypeVar("F", bound=Builder)

MICROSOFT = "com.microsoft"  # The domain of ONNX Runtime's own operators.
ML = "ai.onnx.ml"  # That of classical models.

OPERATORS: dict[tuple[str, str], dict[int, Builder]] = {}


def operator(*names: str, since: int = 1, domain: str = "") -> Callable[[F], F]:
    """Register a function as an operator, by default under its own name, from opset `since` until a later version.

    Inputs arrive by position: a `Tensor`, a list of them for a sequence, or None if absent. Attributes arrive by
    keyword, as `int`, `float`, `str`, `Tensor`, a subgraph, or a tuple of these. A keyword `outputs` receives the
    number of outputs that the node has, `opset` the model's version of the domain, and `site` integers that tell this
    application from every other, in every step of the loops around it.

    The function returns one value or a tuple, and raises `OperandError` for what it cannot accept. The tracer adds the
    node's name to that message, and to the fault of every `Check`.
    """

    def register(builder: F) -> F:
        for name in names or (builder.__name__,):
            OPERATORS.setdefault((domain, name), {})[since] = builder
        return builder

    return register


def attributes_of(*functions: Builder) -> Callable[[F], F]:
    """Declare that an operator's `**attributes` are the keywords of these functions, so that any other is refused."""

    def declare(builder: F) -> F:
        own = inspect.signature(builder).parameters.values()
        parameters = {p.name: p for p in own if p.kind != p.VAR_KEYWORD}
        for function in functions:
            for p in inspect.signature(function).parameters.values():
                if p.kind == p.KEYWORD_ONLY:
                    parameters.setdefault(p.name, p)
        builder.__signature__ = inspect.Signature(list(parameters.values()))  # type: ignore[attr-defined]
        return builder

    return declare


def find(domain: str, name: str, opset: int) -> Builder | None:
    versions = OPERATORS.get((domain, name), {})
    return versions.get(max((since for since in versions if since <= opset), default=0))
