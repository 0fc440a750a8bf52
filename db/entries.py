"""The lines of an export. Each stands for one row, and refers to other rows by what identifies them in every log."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, get_args

from tilewright.db.rows import Status, Verdict
from tilewright.db.statements import json_text, storable, storable_name


class EntryError(ValueError):
    """An entry is malformed, or refers to one that is missing."""


@dataclass(frozen=True)
class FieldType:
    """What a field holds. `store` turns its value into a column's, and `show` turns it back."""

    meaning: str
    fits: Callable[[Any], bool]
    store: Callable[[Any], Any] = lambda value: value
    show: Callable[[Any], Any] = lambda value: value


def _is_text(value: Any) -> bool:
    return type(value) is str


def _is_size(value: Any) -> bool:
    return type(value) is int and 0 <= value < 2**63


def _is_number(value: Any) -> bool:
    return 0 <= value < math.inf if type(value) is float else _is_size(value)


def _is_count(value: Any) -> bool:
    return _is_number(value) and value == int(value) < 2**31  # pandas writes 2 as 2.0.


def _list_of(fits: Callable[[Any], bool]) -> Callable[[Any], bool]:
    return lambda value: type(value) is list and all(map(fits, value))


def _object_of(fits: Callable[[Any], bool]) -> Callable[[Any], bool]:
    return lambda value: type(value) is dict and all(map(fits, value.values()))


def _parsed(text: Any) -> Any:
    """Damaged text stays text."""
    with suppress(ValueError, TypeError, RecursionError):
        return json.loads(text)
    return text


def _stored_moment(text: str) -> str:
    moment = datetime.fromisoformat(text)
    moment = moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment
    return moment.isoformat(" ", "microseconds")


def _shown_moment(value: datetime | str) -> str:
    text = value.isoformat(" ", "microseconds") if isinstance(value, datetime) else str(value)
    return f"{text.replace(' ', 'T')}Z"


def _json(meaning: str, fits: Callable[[Any], bool]) -> FieldType:
    return FieldType(meaning, fits, json_text, _parsed)


def _one_of(*words: str) -> FieldType:
    return FieldType(f"one of {', '.join(words)}", lambda value: value in words)


def _or_null(form: FieldType) -> FieldType:
    return FieldType(
        f"{form.meaning}, or null",
        lambda value: value is None or form.fits(value),
        lambda value: None if value is None else form.store(value),
        lambda value: None if value is None else form.show(value),
    )


TEXT = FieldType("a string", _is_text, storable)
NAME = FieldType("a string", _is_text, storable_name)
COUNT = FieldType("a whole number from 0 to 2147483647", _is_count, int)
NUMBER = FieldType("a number that is not negative", _is_number, float)
TIME = FieldType("a number above 0", lambda value: _is_number(value) and value > 0, float)
FLAG = FieldType("true or false", lambda value: type(value) is bool, show=bool)
MOMENT = FieldType("a time such as 2030-01-31T12:00:00Z", _is_text, _stored_moment, _shown_moment)
SIZES = _json("a list of whole numbers", _list_of(_is_size))
SAMPLES = _json("a list of numbers", _list_of(_is_number))
WORDS = _json("an object of strings", _object_of(_is_text))
SHAPES = _json("an object of shapes", _object_of(_list_of(_is_size)))
OPTIONS = _json("an object", lambda value: type(value) is dict)


@dataclass(frozen=True, eq=False)
class Kind:
    """The entries for the table `name`s. A reference to a kernel is the field `kernel`, and the column `kernel_id`.

    `identity` are the columns that no two rows share. An entry may leave out its `details`, which then are blank,
    and the fields that older formats lack, which are in `_SINCE_FORMAT_2`.
    """

    name: str
    identity: tuple[str, ...]
    references: tuple[str, ...]
    fields: Mapping[str, FieldType]
    details: Mapping[str, object] = field(default_factory=dict)

    @property
    def table(self) -> str:
        return f"{self.name}s"

    @property
    def columns(self) -> list[str]:
        return [*(f"{name}_id" for name in self.references), *self.fields]

    def values(self, entry: Mapping[str, Any]) -> dict[str, Any]:
        """The columns that an entry's own fields give."""
        values = {}
        for name, form in self.fields.items():
            if name not in entry and name not in self.details and name not in _SINCE_FORMAT_2:
                raise EntryError(f"the {self.name} has no {name!r}")
            value = entry[name] if name in entry else self.details.get(name)
            try:
                if not form.fits(value):
                    raise ValueError
                values[name] = form.store(value)
            except (ValueError, OverflowError, RecursionError):
                raise EntryError(f"the {self.name}'s {name!r} must be {form.meaning}") from None
        if self.name == "trial" and any((values[n] is None) == (values["status"] == "ok") for n in _MEASURED):
            raise EntryError("a trial has 'seconds' and 'relative' if its status is ok, and only then")
        if self.name == "plan" and "speedup_low" not in entry:
            from tilewright.db.account import bounds_of  # noqa: PLC0415 - a warm start should not wait for it

            values["speedup_low"], values["speedup_high"] = bounds_of(entry["before_samples"], entry["after_samples"])
        return values


_MEASURED = ("seconds", "relative")
_EVENT = {"uid": NAME, "created_at": MOMENT, "threads": COUNT, "codegen": COUNT}
_KERNEL = {"key": NAME, "description": TEXT, "family": NAME, "hints": SIZES, "outline": NAME, "extents": SIZES}
_KERNEL |= {"free": SIZES, "flops": NUMBER, "bytes": NUMBER, "text": TEXT}
_JOB = _EVENT | {"budget": NUMBER, "options": OPTIONS, "status": NAME, "finished_at": _or_null(MOMENT)}
_TRIAL = _EVENT | {"status": _one_of(*get_args(Status)), "seconds": _or_null(TIME), "relative": _or_null(TIME)}
_TRIAL |= {"predicted": _or_null(NUMBER), "schedule": TEXT, "point": WORDS, "message": TEXT}
_TRIAL |= {"samples": SAMPLES, "rival_samples": SAMPLES, "features": TEXT}
_RECORD = {"threads": COUNT, "codegen": COUNT, "verdict": _one_of(*get_args(Verdict)), "loops": TEXT}
_PLAN = _EVENT | {"shapes": SHAPES, "symbolic": FLAG, "choices": WORDS, "before_samples": SAMPLES}
_PLAN |= {"after_samples": SAMPLES, "before_seconds": _or_null(NUMBER), "after_seconds": _or_null(NUMBER)}
_PLANNED = {"launches": COUNT, "before_seconds": _or_null(NUMBER), "after_seconds": NUMBER}
_PLANNED |= {"schedule": _or_null(TEXT)}
_TEXT_OR_NULL = _or_null(TEXT)
_INTERVAL = {"speedup_low": _or_null(NUMBER), "speedup_high": _or_null(NUMBER)}
_LOSS = {"error": _or_null(NUMBER), "weights": _or_null(NAME), "accuracy": _or_null(OPTIONS)}
_SINCE_FORMAT_2 = {"cpu", "host", "path", "layers", "outcome", *_INTERVAL, *_LOSS}
_JOB |= {"cpu": _TEXT_OR_NULL, "host": _TEXT_OR_NULL, "path": _TEXT_OR_NULL}
_PLAN |= _INTERVAL | _LOSS
_PLANNED |= {"outcome": _TEXT_OR_NULL, **_INTERVAL}
_BLANK_SAMPLES: dict[str, object] = {"samples": [], "rival_samples": [], "features": ""}
_SETTING = ("kernel_id", "target_id", "threads", "codegen")

# Each refers only to those before it.
KINDS = {
    kind.name: kind
    for kind in (
        Kind("target", ("key",), (), {"key": NAME, "name": NAME, "description": TEXT}),
        Kind("model", ("structure", "name"), (), {"structure": NAME, "name": NAME}),
        Kind("kernel", ("key",), (), _KERNEL, {"text": ""}),
        Kind("model_kernel", ("model_id", "kernel_id"), ("model", "kernel"), {"layers": _TEXT_OR_NULL}),
        Kind("job", ("uid",), ("model", "target"), _JOB, {"host": None, "path": None}),
        Kind("trial", ("uid",), ("kernel", "target", "job"), _TRIAL, _BLANK_SAMPLES),
        Kind("record", _SETTING, ("kernel", "target", "trial"), _RECORD, {"loops": ""}),
        Kind("plan", ("uid",), ("model", "target", "job"), _PLAN),
        Kind("plan_kernel", ("plan_id", "kernel_id"), ("plan", "kernel"), _PLANNED),
    )
}


def kind_of(entry: Mapping[str, Any]) -> Kind:
    name = entry.get("type")
    if not _is_text(name) or name not in KINDS:
        raise EntryError(f"'type' must be one of {', '.join(KINDS)}")
    return KINDS[name]
