"""Frozen values as JSON, followed by the bytes that they hold. Reading builds only the types that were listed."""

from __future__ import annotations

import json
import operator
from enum import Enum
from typing import Any


class Codec:
    """Besides its `kinds` (records, terms and enumerations), it takes scalars, bytes, tuples, lists and dicts."""

    def __init__(self, *kinds: type) -> None:
        self._kinds = {kind.__name__: kind for kind in kinds}

    def encode(self, value: object) -> bytes:
        attached = bytearray()

        def plain(value: Any) -> Any:
            kind = type(value)
            if kind in (tuple, list):
                return {kind.__name__: [plain(item) for item in value]}
            if kind is dict:
                return {"dict": [[plain(key), plain(item)] for key, item in value.items()]}
            if kind is bytes:
                attached.extend(value)
                return {"bytes": [len(attached) - len(value), len(attached)]}
            if self._kinds.get(kind.__name__) is kind:
                names = ("value",) if isinstance(value, Enum) else value.__match_args__
                return {kind.__name__: [plain(getattr(value, name)) for name in names]}
            return value

        text = json.dumps(plain(value), separators=(",", ":"), default=operator.index)  # NumPy's integers.
        return text.encode() + b"\n" + attached

    def decode(self, content: bytes) -> Any:
        text, _, attached = content.partition(b"\n")

        def build(plain: dict[str, list[Any]]) -> Any:
            kind, fields = plain.popitem()
            if kind in _CONTAINERS:
                return _CONTAINERS[kind](fields)
            return attached[slice(*fields)] if kind == "bytes" else self._kinds[kind](*fields)

        return json.loads(text, object_hook=build)


_CONTAINERS: dict[str, Any] = {"tuple": tuple, "list": list, "dict": dict}
