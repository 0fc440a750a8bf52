"""What all pages are made of."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import TypeVar
from urllib.parse import quote, urlencode

from tilewright.inspect.report.svg import Markup, tag

T = TypeVar("T")

MOST_ROWS = 200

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


def link(text: str, *path: str, **query: str) -> Markup:
    href = "".join(f"/{quote(part, safe='', errors='replace')}" for part in path)
    return tag("a", text, href=f"{href}?{urlencode(query, errors='replace')}" if query else href)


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


def table(rows: Sequence[T], columns: Mapping[str, Callable[[T], object]], if_empty: str) -> Markup:
    """A header that starts with ">" is a column of numbers. Rows beyond `MOST_ROWS` only cause a remark."""
    if not rows:
        return tag("p", if_empty, class_="empty")

    def line(kind: str, values: Iterable[object]) -> Markup:
        cells = zip(columns, values, strict=True)
        return tag("tr", *(tag(kind, _text(v), class_="number" if name[0] == ">" else "") for name, v in cells))

    head = tag("thead", line("th", (name.removeprefix(">") for name in columns)))
    body = tag("tbody", *(line("td", (cell(row) for cell in columns.values())) for row in rows[:MOST_ROWS]))
    more = [note(f"Only the first {MOST_ROWS} are shown.")] * (len(rows) > MOST_ROWS)
    return tag("div", tag("div", tag("table", head, body), class_="table"), *more)


def field(label: str, control: Markup) -> Markup:
    return tag("label", tag("span", label), control)


def _text(value: object) -> str:
    return value if isinstance(value, str) else str(value)  # str() would make text of markup.


_TOKEN_DIALOG = tag(
    "dialog",
    tag(
        "form",
        tag("p", "To change anything, this service needs its write token."),
        field(
            "Write token",
            tag("input", type="password", name="token", required="", pattern=" *[!-~]+ *", autocomplete="off"),
        ),
        tag("button", "Go on", value="go", class_="primary"),
        tag("button", "Never mind", formnovalidate=""),
        method="dialog",
    ),
)
