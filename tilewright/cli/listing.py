"""Rows as a table, JSON or CSV, up to a limit."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Generic, Literal, TypeVar

from tilewright.base.errors import TilewrightError
from tilewright.cli.output import print_csv, print_json_rows, print_table, print_text, tell

T = TypeVar("T")

DEFAULT_LIMIT = 100


@dataclass(frozen=True)
class Layout(Generic[T]):
    """JSON and CSV have every field of a row. A table has `columns`, and starts anew whenever `heading` changes."""

    row_type: type[T]
    noun: str
    columns: Mapping[str, Callable[[T], object]]
    heading: Callable[[T], str] = lambda _: ""


@dataclass(frozen=True)
class RowListing:
    format: Literal["table", "json", "csv"]
    limit: int | None

    @staticmethod
    def of(*, json: bool, csv: bool, limit: int | None, everything: bool, endless: bool = False) -> RowListing:
        """Left to itself, only a table has a limit, unless the rows are so many as to be `endless`."""
        if json and csv:
            raise TilewrightError("--json and --csv cannot be combined.", "one after the other")
        if everything and limit is not None:
            raise TilewrightError("--all and --limit cannot be combined.", "one of them")
        if limit is None and not everything and (endless or not (json or csv)):
            limit = DEFAULT_LIMIT
        return RowListing("json" if json else "csv" if csv else "table", limit)

    @property
    def to_fetch(self) -> int | None:
        """One row beyond the limit shows that some were left out."""
        return None if self.limit is None else self.limit + 1

    def print(self, layout: Layout[T], rows: Iterable[T]) -> None:
        names = [field.name for field in fields(layout.row_type)]  # type: ignore[arg-type]
        if self.format == "table":
            self._print(rows, lambda shown: print_tables(layout, shown), layout.noun)
        else:
            self.print_values(names, ([getattr(row, name) for name in names] for row in rows), layout.noun)

    def print_values(self, names: Sequence[str], rows: Iterable[Sequence[Any]], noun: str) -> None:
        printers: dict[str, Callable[[Iterator[Sequence[Any]]], None]] = {
            "json": lambda shown: print_json_rows(dict(zip(_distinct(names), row, strict=True)) for row in shown),
            "csv": lambda shown: print_csv(names, shown),
            "table": lambda shown: _print_plain_table(names, list(shown)),
        }
        self._print(rows, printers[self.format], noun)

    def _print(self, rows: Iterable[T], printer: Callable[[Iterator[T]], None], noun: str) -> None:
        rest = iter(rows)
        first = list(itertools.islice(rest, 1))  # A query that fails does so here, before anything is printed.
        printer(itertools.islice(itertools.chain(first, rest), self.limit))
        if not first:
            (print_text if self.format == "table" else tell)(f"No {noun} found.")
        elif next(rest, None) is not None:
            tell(f"Only the first {self.limit} {noun} are shown. For more, give --limit N or --all.")


def print_tables(layout: Layout[T], rows: Iterable[T]) -> None:
    for number, (heading, group) in enumerate(itertools.groupby(rows, layout.heading)):
        if heading:
            print_text("\n" * (number > 0) + f"{heading}\n")
        print_table(list(layout.columns), ([cell(row) for cell in layout.columns.values()] for row in group))


def _print_plain_table(names: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    if rows:
        numeric = [all(isinstance(value, int | float | None) for value in column) for column in zip(*rows, strict=True)]
        headers = [">" * (right or name.startswith(">")) + name for name, right in zip(names, numeric, strict=True)]
        print_table(
            headers, (["-" if v is None else f"{v:.6g}" if isinstance(v, float) else v for v in r] for r in rows)
        )


def _distinct(names: Sequence[str]) -> Iterator[str]:
    """SQL lets columns share a name, and a JSON object would keep only the last."""
    return (f"{name}:{position}" if name in names[:position] else name for position, name in enumerate(names))
