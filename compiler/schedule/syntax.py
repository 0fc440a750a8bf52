"""Reads a schedule from the text that it prints as."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from tilewright.compiler.schedule.schedule import KNOBS, WHOLE, Schedule, ScheduleError, StageSchedule, Tiles

_EXAMPLE = "tiles(i0=48 i1=all) parallel=1; registers(i0=6 i1=16) vector=i1:8 unroll=2"
_NUMBER = r"\d{1,12}"
_OUTER = {"parallel": f"=({_NUMBER})", "grain": f"=({_NUMBER})", "serial": ""}
_INNER = {name: "" if unset is False else f"=({_NUMBER})" for name, unset in KNOBS.items()}
_INNER |= {"vector": rf"=(\w+):({_NUMBER})", "pack": r"=(\w+(?:,\w+)*)"}


def parse(text: str) -> Schedule:
    """Whether it fits a kernel is for `validate` to say. Comments run from `#` to the end of the line."""
    outer, *stages = re.sub(r"#.*", "", text).split(";")
    tile, rest = _tiles("tiles", outer)
    options = dict(_options(rest, _OUTER))
    if options.keys() >= {"serial", "parallel"}:
        raise _malformed("it is both serial and parallel")
    parallel, grain = int(*options.get("parallel", [0])), int(*options.get("grain", [1]))
    return Schedule(tile, parallel, grain, tuple(map(_stage, stages)))


def _stage(text: str) -> StageSchedule:
    tile, rest = _tiles("registers", text)
    fields: dict[str, Any] = {}
    for name, values in _options(rest, _INNER):
        match name:
            case "vector":
                fields |= {"vector": values[0], "width": int(values[1])}
            case "pack":
                fields[name] = tuple(values[0].split(","))
            case _:
                fields[name] = int(values[0]) if values else True
    return StageSchedule(tile, **fields)


def _tiles(keyword: str, text: str) -> tuple[Tiles, str]:
    """The tiles that the text starts with, and the rest of it."""
    if not (found := re.fullmatch(rf"\s*{keyword}\(([^()]*)\)(.*)", text, re.DOTALL)):
        raise _malformed(f"expected {keyword}(...) at {text.strip()!r}")
    tiles = []
    for word in found[1].split():
        if not (pair := re.fullmatch(rf"(\w+)=({_NUMBER}|all)", word)):
            raise _malformed(f"{word!r} is no axis with the size of its tile")
        tiles.append((pair[1], WHOLE if pair[2] == "all" else int(pair[2])))
    return tuple(tiles), found[2]


def _options(text: str, known: dict[str, str]) -> Iterator[tuple[str, tuple[str, ...]]]:
    seen = set()
    for word in text.split():
        name = word.partition("=")[0]
        if name not in known:
            raise _malformed(f"{name!r} is none of {', '.join(known)}")
        if name in seen or not (found := re.fullmatch(name + known[name], word)):
            raise _malformed(f"{word!r} is repeated, or has no valid value")
        seen.add(name)
        yield name, found.groups()


def _malformed(reason: str) -> ScheduleError:
    return ScheduleError(f"the schedule is malformed: {reason}", _EXAMPLE)
