"""Reading a job file as editors save it, and saying where it is wrong."""

from __future__ import annotations

import difflib
import re
import tomllib
import unicodedata
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from tilewright.base.errors import TilewrightError
from tilewright.base.files import open_text
from tilewright.batch.schema import FORMAT, TABLES, JobFile

_LARGEST_FILE = 2**20
_MOST_PROBLEMS = 10
_SYNTAX = 'put text in straight quotes, as in budget = "90s" and x = "1x128", and write paths with forward slashes'


class JobFileError(TilewrightError):
    """The job file cannot be read, or says something that has no meaning."""


def read_job_file(path: Path) -> JobFile:
    text = _text(path)
    try:
        content = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise JobFileError(f"{path} is not valid TOML: {error}{_culprit(text, str(error))}", _SYNTAX) from None
    if isinstance(content.get("format"), int) and content["format"] > FORMAT:
        message = f"{path} has format {content['format']}, and this release reads up to format {FORMAT}"
        raise JobFileError(message, "upgrade Tilewright")
    try:
        return JobFile.model_validate(content, context={"folder": path.absolute().parent})
    except ValidationError as error:
        # A misspelt key comes first, since it explains why the right one is missing.
        problems = sorted(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        lines = [f"{path}: {_explain(problem)}" for problem in problems[:_MOST_PROBLEMS]]
        raise JobFileError("\n".join(lines)) from None


def _text(path: Path) -> str:
    try:
        with open_text(path) as file:
            text = file.read(_LARGEST_FILE + 1)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise JobFileError(f"{path}, line {line}: this is not Unicode text", "save the file as UTF-8") from None
    except (OSError, ValueError) as error:
        raise JobFileError(f"cannot read the job file {path}: {getattr(error, 'strerror', error)}") from None
    if len(text) > _LARGEST_FILE:
        raise JobFileError(f"{path} is too large to be a job file", "give --config a .toml file")
    if "\0" in text:
        raise JobFileError(f"{path} is not text", "save the file as UTF-8")
    return text


def _culprit(text: str, complaint: str) -> str:
    """Copying brings in characters that look like others. The line itself is not shown: it may hold a password."""
    place = re.search(r"line (\d+), column (\d+)", complaint)
    if place is None:
        return ""
    rest = text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :]
    if rest.startswith("```"):
        return ", at a Markdown code fence"
    return "" if rest[:1].isascii() else f", at the character {unicodedata.name(rest[0], ascii(rest[0]))}"


def _explain(problem: Mapping[str, Any]) -> str:
    """Values are quoted only where a check of ours does so, because a log's URL may hold a password."""
    *table, key = place = problem["loc"]
    match problem["type"]:
        case "extra_forbidden":
            return f"unknown key {key!r} {_where(table)}\n  try: {_nearest(key, str(table[0]) if table else '')}"
        case "missing" | "too_short" | "list_type" if place == ("models",):
            return 'it has no list of models\n  try: a line [[models]] for each, and under it path = "model.onnx"'
        case "missing":
            return f"the key {key!r} is missing {_where(table)}"
        case "value_error":
            return f"{_name(place)}: {problem['ctx']['error']}"
        case "model_type" | "dict_type":
            return f"{_name(place)}: should be a table of keys and values"
    return f"{_name(place)}: {problem['msg'].removeprefix('Input ')}"


def _name(place: tuple[str | int, ...]) -> str:
    """("models", 1, "shapes", "x") is "shapes.x in [[models]] number 2"."""
    depth = {"models": 2, "search": 1}.get(str(place[0]), 0)
    if len(place) <= depth:
        return _where(list(place)).removeprefix("in ")
    return f"{'.'.join(map(str, place[depth:]))} {_where(list(place[:depth]))}"


def _where(table: list[str | int]) -> str:
    match table:
        case ["models", int(position)]:
            return f"in [[models]] number {position + 1}"
        case [name]:
            return f"in [{name}]"
    return "at the top level"


def _nearest(key: str, table: str) -> str:
    """The key of this table that is spelled most alike, or the table that has this very key."""
    own, spelled = list(TABLES[table][0].model_fields), key.lower().replace("-", "_")
    if spelled not in own:
        for schema, where in TABLES.values():
            if spelled in schema.model_fields:
                return f"put {spelled!r} {where}"
    close = difflib.get_close_matches(spelled, own, n=1)
    return f"did you mean {close[0]!r}?" if close else f"one of: {', '.join(own)}"
