"""Models to give to the commands, and a way to call them."""

import io
import json
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass

import numpy as np
import onnx
import pytest
from onnx import helper
from onnx_models import floats, parse

from tilewright.cli.app import main

WEIGHTS = floats(48, 40)
X = floats(24, 48, seed=1)
EXPECTED = np.maximum(X @ WEIGHTS, 0)

# Markup of Rich and of Graphviz, a terminal's escape sequence, and what numpy.savez takes for its own arguments.
AWKWARD_NAMES = [
    "[bold]x[/red] :smile:",
    'a"]; b -> c [label="\\',
    "\x1b[2J\r\nline",
    "file",
    "allow_pickle",
    "../é 語&lt;",
]


def dense(rows=24):
    return parse(f"dense (float[{rows}, 48] x) => (float[{rows}, 40] y) {{ p = MatMul(x, w)  y = Relu(p) }}", w=WEIGHTS)


def awkwardly_named():
    """Each output is the negated input. The graph, its input and its nodes are named as awkwardly as the outputs."""
    name = " ".join(AWKWARD_NAMES)
    model = parse("g (float[3] x) => (float[3] y) { y = Neg(x) }")
    nodes = [helper.make_node("Neg", [name], [output], name=output) for output in AWKWARD_NAMES]
    ports = [helper.make_tensor_value_info(each, onnx.TensorProto.FLOAT, [3]) for each in (name, *AWKWARD_NAMES)]
    model.graph.CopyFrom(helper.make_graph(nodes, name, ports[:1], ports[1:]))
    return model, name


def lay_out(folder):
    onnx.save(dense(), folder / "dense.onnx")
    onnx.save(dense("rows"), folder / "free.onnx")
    np.savez(folder / "in.npz", x=X)


@dataclass(frozen=True)
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out, parse_constant=pytest.fail)


def command(line):
    """Run `tilewright` in this process. Any exception but an exit fails the test, as a traceback would."""
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err, pytest.raises(SystemExit) as end:
        main(line.split() if isinstance(line, str) else line)
    return Outcome(end.value.code, out.getvalue(), err.getvalue())
