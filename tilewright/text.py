"""Names and quantities as text for people."""

from __future__ import annotations

from collections.abc import Iterable


def printable(text: str) -> str:
    """One line that no terminal acts on. A model's names may hold line breaks and escape sequences."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def printable_lines(text: str) -> str:
    return "\n".join(printable(line.expandtabs()) for line in text.split("\n"))


def show_seconds(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "us")
    value = seconds * scale
    return f"{value:.{0 if value >= 100 else 1 if value >= 10 else 2}f} {unit}"


def show_bytes(count: float) -> str:
    return f"{count / 2**20:.0f} MiB"


def show_shape(shape: Iterable[object]) -> str:
    return "x".join(map(str, shape)) or "scalar"


def show_count(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
