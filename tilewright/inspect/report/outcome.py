"""How the report and a job's page open: what happened, the code that uses it, and what that holds for."""

from __future__ import annotations

from tilewright.base.text import show_shapes
from tilewright.db.account import Circumstances
from tilewright.db.front import show_numbers
from tilewright.inspect.report.svg import Markup, tag

STYLE = """
.outcome { font-size: 19px; font-weight: 600; margin: 14px 0 10px }
.use { white-space: pre-wrap; overflow-wrap: anywhere; margin: 8px 0; padding: 10px 14px; border-radius: 8px }
.use { font: 13px/1.5 ui-monospace, monospace; background: #8881; border: 1px solid #8883 }
.holds { font-size: 13px; margin-bottom: 18px } .holds span { display: inline-block; margin-right: 18px }
.holds b { font-weight: 400; opacity: .7 }
"""


def sentence(text: str) -> Markup:
    return tag("p", text, class_="outcome")


def code(line: str) -> Markup:
    return tag("pre", line, class_="use")


def how_to_use(held: Circumstances, db: str) -> Markup:
    facts = {
        "Shapes": "; ".join(map(show_shapes, held.sizes)),
        "Threads": str(held.threads),
        "Format": show_numbers(held.precision, held.max_error),
        "CPU": held.machine,
    }
    holds = tag("p", *(tag("span", tag("b", f"{name} "), text) for name, text in facts.items()), class_="holds")
    return tag("div", code(held.code(db)), holds)
