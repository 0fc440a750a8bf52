"""Results go to standard output and all else to standard error. No text is ever read as markup."""

from __future__ import annotations

import json
import math
import sys
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from tilewright.text import printable, printable_lines

_UNWRAPPED = 10_000  # In a pipe, a row is one line however long it is.


def tell(message: str) -> None:
    print(printable_lines(message), file=sys.stderr, flush=True)


def print_text(text: str) -> None:
    print(printable_lines(text))


def print_json(data: object) -> None:
    print(json.dumps(_finite(data), indent=2))


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]], footer: Sequence[object] = ()) -> None:
    """A header that starts with ">" is a column of numbers. Only the other columns give way on a narrow terminal."""
    table = Table(box=box.HORIZONTALS, show_edge=False, pad_edge=False, collapse_padding=True)
    for header in headers:
        numeric = header.startswith(">")
        table.add_column(header.lstrip(">"), justify="right" if numeric else "left", no_wrap=numeric, overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(str(cell))) for cell in row))
    if footer:
        table.add_section()
        table.add_row(*(Text(str(cell)) for cell in footer), style="bold")
    Console(width=None if sys.stdout.isatty() else _UNWRAPPED).print(table)


def _finite(data: object) -> object:
    """JSON has no infinity and no NaN, so they become null."""
    match data:
        case float():
            return data if math.isfinite(data) else None
        case dict():
            return {key: _finite(value) for key, value in data.items()}
        case list() | tuple():
            return [_finite(item) for item in data]
    return data
