"""A compiled model in Graphviz's DOT: a box for each launch, and an arrow for each value that passes between two."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence

from tilewright.base.text import printable
from tilewright.compiler.ir.describe import describe
from tilewright.compiler.ir.program import Copy, Launch, Loop, Step, Storage
from tilewright.compiler.model import CompiledModel
from tilewright.compiler.runtime.signature import label_of
from tilewright.compiler.runtime.variant import Variant

_MOST_NODE_NAMES = 3
_LONGEST_LINE = 80


def draw(model: CompiledModel, numbers: Mapping[Launch, int]) -> str:
    """`numbers` has each launch's kernel, as the summary counts them."""
    identifiers = (f"n{number}" for number in itertools.count())
    lines = [line for variant in model.variants for line in _Drawing(numbers, identifiers).lines(model, variant)]
    style = 'node [shape=box, style=rounded, fontname="Helvetica", fontsize=10];'
    return "\n  ".join([f"digraph {_label(model.model.name)} {{", style, *lines]) + "\n}"


def _label(*lines: str) -> str:
    """Graphviz reads backslash escapes and HTML entities even inside quotes."""
    short = [line if len(line) <= _LONGEST_LINE else f"...{line[-_LONGEST_LINE:]}" for line in map(printable, lines)]
    escaped = [line.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for line in short]
    return '"' + "\\n".join(escaped) + '"'


class _Drawing:
    """One variant."""

    def __init__(self, numbers: Mapping[Launch, int], identifiers: Iterator[str]) -> None:
        self._numbers, self._identifiers = numbers, identifiers
        self._lines: list[str] = []
        self._writers: dict[Storage, list[str]] = {}
        self._reads: list[tuple[Storage, str]] = []

    def lines(self, model: CompiledModel, variant: Variant) -> list[str]:
        ports = zip(model.model.inputs, variant.form.patterns, strict=True)
        labels = [label_of(port, n) for port, patterns in ports for n in range(len(patterns or ()))]
        values = [[self._node(label, shape="ellipse")] for label in labels]
        for leg in variant.legs:
            program = leg.region.program
            self._writers |= {storage: list(values[n]) for storage, n in zip(program.inputs, leg.needs, strict=True)}
            self._steps(program.steps)
            values += [self._writers.get(storage, []) for storage in program.outputs]
        results = variant.regions[-1].program.outputs
        for name, positions in variant.positions.items():
            node = self._node(name, shape="ellipse")
            self._reads += [
                (results[n], node) for n in ([positions] if isinstance(positions, int) else positions or ())
            ]
        edges = [f"{writer} -> {node};" for storage, node in self._reads for writer in self._writers.get(storage, ())]
        return [*self._lines, *dict.fromkeys(edges)]

    def _node(self, *lines: str, shape: str = "box") -> str:
        identifier = next(self._identifiers)
        self._lines.append(f"{identifier} [label={_label(*lines)}, shape={shape}];")
        return identifier

    def _steps(self, steps: Sequence[Step]) -> None:
        for step in steps:
            match step:
                case Launch():
                    self._launch(step)
                case Copy():
                    node = self._node("zero" if step.source is None else "copy", shape="plain")
                    self._writers.setdefault(step.target, []).append(node)
                    self._reads += [] if step.source is None else [(step.source, node)]
                case Loop():
                    self._lines.append(f'subgraph cluster_{next(self._identifiers)} {{ label="loop";')
                    self._steps(step.body)
                    self._lines.append("}")

    def _launch(self, launch: Launch) -> None:
        names = list(launch.origins)
        if len(names) > _MOST_NODE_NAMES:
            names[_MOST_NODE_NAMES - 1 :] = [f"and {len(names) - _MOST_NODE_NAMES + 1} more nodes"]
        node = self._node(f"{self._numbers[launch]}: {describe(launch.kernel)}", *names)
        for buffer, storage in zip(launch.kernel.buffers, launch.buffers, strict=True):
            if isinstance(storage, Storage) and buffer.role == "output":
                self._writers.setdefault(storage, []).append(node)
            elif isinstance(storage, Storage):
                self._reads.append((storage, node))
