"""Names and quantities as text, for people and from them."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar

from tilewright.base.errors import InputError

S = TypeVar("S")
Extent = int | range | None  # None is any size.

_NUMBER = r"(\d+(?:\.\d+)?)"
_LONGEST_RUN = 6
_UNITS = {
    "w(?:eeks?)?": 7 * 24 * 3600,
    "d(?:ays?)?": 24 * 3600,
    "h(?:ours?|rs?)?": 3600,
    "m(?:inutes?|ins?)?": 60,
    "s(?:econds?|ecs?)?": 1,
}
_DURATION = "".join(f"(?:{_NUMBER} ?{unit} ?)?" for unit in _UNITS) + f"|{_NUMBER}"
_EXTENT = r"(\d{1,18})(?:\.\.(\d{1,18}))?|any"
_MOST_SHAPES = 1000  # Far more than anything takes, and few enough to list.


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
    return "x".join("?" if size is None else str(size) for size in shape) or "scalar"


def show_shapes(shapes: Mapping[str, Iterable[object]]) -> str:
    """A long run of equal shapes, as a decoder's caches have, is named once."""
    parts = []
    for shape, run in itertools.groupby(shapes, key=lambda name: show_shape(shapes[name])):
        first, *others = (f"{name}={shape}" for name in run)
        parts += [first, *others] if len(others) < _LONGEST_RUN else [f"{first} and {len(others)} more"]
    return " ".join(parts) or "its only size"


def show_count(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def show_duration(seconds: float) -> str:
    """As a budget is written, to the second."""
    hours, rest = divmod(round(seconds), 3600)
    parts = zip((hours, *divmod(rest, 60)), "hms", strict=True)
    return "".join(f"{count}{unit}" for count, unit in parts if count) or f"{seconds:.1g}s"


def read_duration(text: str) -> float | None:
    """The seconds in `90s`, `2 min`, `1h30m` or a bare number."""
    match = re.fullmatch(_DURATION, " ".join(text.lower().split()), re.ASCII)
    if match is None:
        return None
    return sum(float(part) * unit for part, unit in zip(match.groups("0"), (*_UNITS.values(), 1), strict=True))


def read_extents(text: str) -> list[tuple[Extent, ...]]:
    """The shapes in `1x128`, `1x1..512`, `1xany` or `scalar`, and none in other text.

    `1x16,64` is short for `1x16` and `1x64`.
    """
    text = text.strip().lower().replace("\N{MULTIPLICATION SIGN}", "x")
    if text == "scalar":
        return [()]
    axes = []
    for axis in text.split("x"):
        matches = [re.fullmatch(_EXTENT, size.strip(), re.ASCII) for size in axis.split(",")]
        if not all(matches):
            return []
        axes.append([_extent(*match.groups()) for match in matches if match])
    return list(itertools.islice(itertools.product(*axes), _MOST_SHAPES))


def _extent(low: str | None, high: str | None) -> Extent:
    if low is None:
        return None
    return int(low) if high is None else range(int(low), int(high) + 1)


def read_shapes(text: str) -> list[tuple[int, ...]]:
    """As `read_extents`, where every size must be a number."""
    found = read_extents(text)
    shapes = [tuple(size for size in shape if isinstance(size, int)) for shape in found]
    return shapes if shapes == found else []


def read_named_shapes(options: Iterable[str], read: Callable[[str], list[S]], example: str) -> dict[str, list[S]]:
    """Each input's shapes, from texts like `input_ids=1x128`."""
    shapes: dict[str, list[S]] = {}
    for option in options:
        name, _, text = option.rpartition("=")
        if not name or not (found := read(text)):
            raise InputError(f"{option!r} is no input name with a shape.", example)
        shapes.setdefault(name, []).extend(found)
    return shapes


def show_gain(factor: float | None) -> str:
    return "-" if factor is None else f"{factor:.2f}x"
