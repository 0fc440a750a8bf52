"""What all pages are made of."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from http import HTTPStatus
from typing import TypeVar
from urllib.parse import quote, urlencode

from tilewright.inspect.report.svg import Markup, tag

T = TypeVar("T")

MOST_ROWS = 200

_REFUSAL_STYLE = """
:root { color-scheme: light dark } span { display: block }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 640px; margin: 12vh auto; padding: 0 20px }
main { overflow-wrap: anywhere }
"""
_TABS = {"Jobs": "/", "Models": "/models", "Kernels": "/kernels", "Targets": "/targets", "API": "/docs"}


@dataclass(frozen=True)
class Page:
    """`tab` is the part of the site that it belongs to."""

    tab: str
    title: str
    content: Sequence[Markup]

    def html(self) -> str:
        head = tag(
            "head",
            tag("meta", charset="utf-8"),
            tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
            tag("title", f"{self.title} \N{MIDDLE DOT} Tilewright"),
            tag("link", rel="icon", href="/static/icon.svg"),
            tag("link", rel="stylesheet", href="/static/site.css"),
            tag("script", type="module", src="/static/site.js"),
        )
        tabs = [tag("a", name, href=path, aria_current=_flag(name == self.tab)) for name, path in _TABS.items()]
        header = tag("header", tag("nav", tag("a", "Tilewright", href="/", class_="brand"), *tabs))
        outage = tag(
            "p", "The service does not answer. This page goes on trying.", id="outage", role="alert", hidden=""
        )
        main = tag("main", outage, tag("h1", self.title), *self.content)
        return "<!doctype html>\n" + tag("html", head, tag("body", header, main, _TOKEN_DIALOG), lang="en")


def _flag(value: bool) -> str:
    return str(value).lower()


def live(name: str, *content: Markup, changing: bool = True) -> Markup:
    """While it is `changing`, the script keeps fetching the page, and replaces this part."""
    return tag("div", *content, id=name, data_live=_flag(changing))


def address(*path: str) -> str:
    return "".join(f"/{quote(part, safe='', errors='replace')}" for part in path)


def link(text: str, *path: str, **query: str) -> Markup:
    return tag("a", text, href=f"{address(*path)}?{urlencode(query, errors='replace')}" if query else address(*path))


def refusal_page(status: HTTPStatus, cause: str, remedy: str) -> str:
    """It brings its own style, since whoever lacks a token gets no other file."""
    title = "Nothing to show" if status == HTTPStatus.NOT_FOUND else status.phrase
    head = [
        tag("meta", charset="utf-8"),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("link", rel="icon", href="data:,"),
        tag("title", f"{title} \N{MIDDLE DOT} Tilewright"),
        tag("style", Markup(_REFUSAL_STYLE)),
    ]
    body = tag("main", tag("h1", title), failure(cause, remedy), tag("a", "To the jobs of Tilewright", href="/"))
    return "<!doctype html>\n" + tag("html", tag("head", *head), tag("body", body), lang="en")


def note(*text: str) -> Markup:
    return tag("p", *text, class_="note")


def failure(cause: str, remedy: str) -> Markup:
    return tag("p", tag("strong", cause), tag("span", remedy and f"Try: {remedy}"), role="alert", class_="failure")


def listing(text: str) -> Markup:
    return tag("pre", *(part for line in text.splitlines() for part in (line, Markup("\n"))))


def moment(when: datetime | None) -> str:
    """In UTC, which the script turns into the reader's time."""
    return "-" if when is None else tag("time", f"{when:%Y-%m-%d %H:%M} UTC", datetime=when.isoformat())


def badge(word: str) -> Markup:
    return tag("span", word, class_="badge", data_word=word)


def facts(values: Mapping[str, object]) -> Markup:
    return tag("dl", *(tag("div", tag("dt", name), tag("dd", _text(value))) for name, value in values.items()))


def table(
    rows: Sequence[T],
    columns: Mapping[str, Callable[[T], object]],
    if_empty: str,
    key: Callable[[T], str] | None = None,
) -> Markup:
    """A header that starts with ">" is a column of numbers. By its `key`, a row keeps its place in a refresh."""
    if not rows:
        return tag("p", if_empty, class_="empty")

    def cell(kind: str, column: str, value: object) -> Markup:
        return tag(kind, _text(value), class_="number" if column[0] == ">" else "", data_label=column.lstrip(">"))

    def line(row: T) -> Markup:
        cells = (cell("td", name, value(row)) for name, value in columns.items())
        return tag("tr", *cells, **({"id": key(row)} if key else {}))

    head = tag("thead", tag("tr", *(cell("th", name, name.lstrip(">")) for name in columns)))
    return tag("div", tag("table", head, tag("tbody", *map(line, rows))), class_="table")


@dataclass(frozen=True)
class Paging:
    """One page of a long list. The address's `query` says which, as `page`."""

    query: Mapping[str, str]
    size: int = MOST_ROWS

    @property
    def number(self) -> int:
        text = self.query.get("page", "")
        return int(text) if re.fullmatch(r"[1-9][0-9]{0,4}", text) else 1

    @property
    def limit(self) -> int:
        """One row beyond the page shows that there are more."""
        return self.number * self.size + 1

    def cut(self, rows: Iterable[T], anchor: str = "") -> tuple[list[T], Markup]:
        """The page's rows, and links to the pages around it."""
        found = list(itertools.islice(rows, (self.number - 1) * self.size, self.limit))
        steps = {"Previous": self.number - 1, "Next": self.number + 1 if len(found) > self.size else 0}
        links = [
            tag("a", text, href=f"?{urlencode({**self.query, 'page': page}, errors='replace')}{anchor}")
            for text, page in steps.items()
            if page
        ]
        return found[: self.size], tag("p", *links, class_="paging")


def field(label: str, control: Markup) -> Markup:
    return tag("label", tag("span", label), control)


def _text(value: object) -> str:
    return value if isinstance(value, str) else str(value)  # str() would make text of markup.


_TOKEN_DIALOG = tag(
    "dialog",
    tag(
        "form",
        tag("p", "To change anything, this service needs its write token."),
        tag("p", "That token is wrong.", class_="refused", role="alert", hidden=""),
        field(
            "Write token",
            tag("input", type="password", name="token", required="", pattern=" *[!-~]+ *", autocomplete="off"),
        ),
        tag("button", "Go on", value="go", class_="primary"),
        tag("button", "Never mind", formnovalidate=""),
        method="dialog",
    ),
)
