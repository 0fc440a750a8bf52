"""Results go to standard output and all else to standard error. No text is ever read as markup."""

from __future__ import annotations

import csv
import json
import math
import sys
from collections.abc import Iterable, Mapping, Sequence
from datetime import date
from decimal import Decimal

from tilewright.base.text import printable, printable_lines

_UNWRAPPED = 10_000  # In a pipe, a row is one line however long it is.
_FORMULA_STARTS = ("=", "+", "-", "@")


def tell(message: str) -> None:
    print(printable_lines(message), file=sys.stderr, flush=True)


def print_text(text: str) -> None:
    print(printable_lines(text))


def print_json(data: object) -> None:
    print(json.dumps(_plain(data), indent=2))


def print_json_rows(rows: Iterable[Mapping[str, object]]) -> None:
    """One array with a row on each line, printed as the rows arrive."""
    opening = "["
    for row in rows:
        sys.stdout.write(f"{opening}\n  {json.dumps(_plain(row))}")
        opening = ","
    print("[]" if opening == "[" else "\n]")


def print_csv(headers: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(map(_csv_cell, headers))
    writer.writerows(map(_csv_cell, row) for row in rows)


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]], footer: Sequence[object] = ()) -> None:
    """A header that starts with ">" is a column of numbers. Only the other columns give way on a narrow terminal."""
    from rich import box, console, table, text  # noqa: PLC0415 - slow to import, and JSON and CSV do without it

    grid = table.Table(box=box.HORIZONTALS, show_edge=False, pad_edge=False, collapse_padding=True)
    for header in headers:
        numeric, title = header.startswith(">"), text.Text(printable(header.removeprefix(">")))
        grid.add_column(title, justify="right" if numeric else "left", no_wrap=numeric, overflow="fold")
    for row in rows:
        grid.add_row(*(text.Text(printable(str(cell))) for cell in row))
    if footer:
        grid.add_section()
        grid.add_row(*(text.Text(str(cell)) for cell in footer), style="bold")
    console.Console(width=None if sys.stdout.isatty() else _UNWRAPPED).print(grid)


def _csv_cell(value: object) -> object:
    """A spreadsheet would run text that starts like a formula, unless an apostrophe comes first."""
    plain = _plain(value)
    if isinstance(plain, dict | list):
        return json.dumps(plain)
    if not isinstance(plain, str):
        return plain
    line = printable(plain)
    return f"'{line}" if line.lstrip().startswith(_FORMULA_STARTS) else line


def _plain(data: object) -> object:
    """In JSON's types. It has no infinity and no NaN, so they become null."""
    match data:
        case str() | int() | None:
            return data
        case float() | Decimal():
            return float(data) if math.isfinite(data) else None
        case dict():
            return {key: _plain(value) for key, value in data.items()}
        case list() | tuple():
            return [_plain(item) for item in data]
        case date():
            return data.isoformat()
        case bytes():
            return data.hex()
    return str(data)
