"""Users' own operators. Each is defined by a small serialized model, so it can be hashed and sent to any process."""

from __future__ import annotations

from collections.abc import Mapping

import xxhash

Definitions = Mapping[str, bytes]  # By "domain.Name".

_REGISTERED: dict[str, bytes] = {}


def register(domain: str, name: str, definition: bytes) -> None:
    _REGISTERED[f"{domain}.{name}"] = definition


def registered() -> Definitions:
    """As of now. A model keeps the definitions that it was loaded with."""
    return dict(_REGISTERED)


def digest(definitions: Definitions) -> str:
    """Empty if there are none."""
    parts = [(name, xxhash.xxh3_128_hexdigest(content)) for name, content in sorted(definitions.items())]
    return xxhash.xxh3_128_hexdigest(ascii(parts).encode()) if parts else ""
