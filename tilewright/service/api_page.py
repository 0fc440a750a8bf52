"""The OpenAPI document as a page. FastAPI's own would load its scripts from another site."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from typing import Any

from tilewright.inspect.report.svg import Markup, tag

Schema = Mapping[str, Any]

_HEAD = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,"><title>Tilewright API</title><style>
:root { color-scheme: light dark }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 960px; margin: 0 auto; padding: 24px 20px 48px }
h2 { margin: 36px 0 8px } h3 { font: 600 15px ui-monospace, monospace; margin: 0 } p { margin: 4px 0 }
section { border-top: 1px solid #8884; padding: 12px 0; overflow-x: auto } section:target { background: #8882 }
h3 b { display: inline-block; width: 52px; color: #2b7bd6 } h3 .post { color: #c8641a }
td { padding: 2px 20px 2px 0; vertical-align: top; font-size: 14px } td:first-child { min-width: 130px }
td:nth-child(2) { width: 280px; opacity: .8 } code { font: 13px ui-monospace, monospace }
</style>
"""


def render(document: Schema) -> str:
    info, groups = document["info"], dict[str, list[Markup]]()
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            groups.setdefault(operation["tags"][0], []).append(_operation(method, path, operation))
    groups["Objects"] = [_object(name, schema) for name, schema in document["components"]["schemas"].items()]
    source = tag("p", "For tools: ", tag("a", "openapi.json", href="openapi.json"), ".")
    top = tag("h1", f"{info['title']} API"), _prose(info["description"]), source
    parts = (part for title, sections in groups.items() for part in (tag("h2", title), *sections))
    return f"{_HEAD}{tag('main', *top, *parts)}</html>\n"


def _operation(method: str, path: str, operation: Schema) -> Markup:
    rows = [
        _row(each["name"], each["schema"], each["in"], each.get("description", ""))
        for each in operation.get("parameters", [])
    ]
    bodies = {"body": operation["requestBody"]} if "requestBody" in operation else {}
    bodies |= {status: answer for status, answer in operation["responses"].items() if status.isdigit()}
    for label, body in bodies.items():
        kinds = [
            _type(each["schema"]) if each.get("schema") else name for name, each in body.get("content", {}).items()
        ]
        rows.append(tag("tr", tag("td", tag("strong", label)), tag("td", *kinds or [body.get("description", "")])))
    title = tag("h3", tag("b", method.upper(), class_=method), path)
    return tag("section", title, _prose(operation.get("description", "")), tag("table", *rows))


def _object(name: str, schema: Schema) -> Markup:
    rows = (_row(field, kind, "", kind.get("description", "")) for field, kind in schema.get("properties", {}).items())
    return tag("section", tag("h3", name), _prose(schema.get("description", "")), tag("table", *rows), id=name)


def _row(name: str, schema: Schema, place: str, description: str) -> Markup:
    default = f" = {json.dumps(schema['default'])}" if "default" in schema else ""
    kind = tag("td", f"{place}: " if place else "", _type(schema), default)
    return tag("tr", tag("td", tag("code", name)), kind, tag("td", _prose(description, "span")))


def _type(schema: Schema) -> Markup:
    match schema:
        case {"$ref": str(reference)}:
            name = reference.rpartition("/")[2]
            return tag("a", name, href=f"#{name}")
        case {"anyOf": options}:
            return _either(map(_type, options))
        case {"enum": values}:
            return _either(tag("code", json.dumps(value)) for value in values)
        case {"items": item}:
            return tag("span", "[", _type(item), "]")
    return tag("span", schema.get("format") or schema.get("type", "any"))


def _either(options: Iterable[Markup]) -> Markup:
    return tag("span", *[part for option in options for part in (" | ", option)][1:])


def _prose(text: str, element: str = "p") -> Markup:
    pieces = " ".join(text.split()).split("`")
    return tag(element, *(tag("code", piece) if position % 2 else piece for position, piece in enumerate(pieces)))
