"""Moments, as people give them to a filter."""

from __future__ import annotations

from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta

from tilewright.base.text import read_duration
from tilewright.db.errors import LogError

When = str | date | datetime

_DAYS_AGO = {"today": 0, "yesterday": 1}


def now() -> datetime:
    """As the log stores it: in UTC, without a zone."""
    return datetime.now(UTC).replace(tzinfo=None)


def span_of(when: When) -> tuple[datetime, datetime]:
    """Its first and last instant, as the log stores them: in UTC, without a zone. A date spans the whole day."""
    try:
        moment = _parsed(when.strip()) if isinstance(when, str) else when
        if isinstance(moment, datetime):
            instant = moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment
            return instant, instant
        return datetime.combine(moment, time.min), datetime.combine(moment, time.max)
    except (ValueError, TypeError, OverflowError):
        raise LogError(f"{when!r} is no date", "2025-03-31, 2025-03-31T14:00, today, or an age: 12h, 7d") from None


def _parsed(text: str) -> date | datetime:
    if text in _DAYS_AGO:
        return now().date() - timedelta(days=_DAYS_AGO[text])
    if text[-1:].isalpha() and (age := read_duration(text)) is not None:
        return now() - timedelta(seconds=age)
    with suppress(ValueError):
        return date.fromisoformat(text)
    return datetime.fromisoformat(text)
