"""Models in ONNX's text syntax, compiled without a tuning log."""

import subprocess
import sys
import textwrap
from pathlib import Path

from onnx_models import parse

from tilewright.compiler.advice import Advice, default_advisor
from tilewright.compiler.frontend.load import load
from tilewright.compiler.model import CompiledModel
from tilewright.compiler.runtime import host

TARGET = host.resolve_target()

ADD = "g (float[n, 3] x, float[n, 3] y) => (float[n, 3] z) { z = Add(x, y) }"
NEGATE = "g (float[rows, columns] x) => (float[rows, columns] y) { y = Neg(x) }"
POSITIONS = "g (float[n] x) => (int64[1, m] y) { y = NonZero(x) }"


def compiled(graph, constants=None, threads=2, **options):
    """Its advice has no identity, so that it meets no variant that another test has stored."""
    advice = Advice(default_advisor(TARGET, threads)({}).picker)
    options.setdefault("advisor", lambda _: advice)
    return CompiledModel(load(parse(graph, **constants or {})), target=TARGET, threads=threads, **options)


def run_apart(code):
    """In a process of its own, for tests of the whole process's state. It can import this module."""
    folders = [str(Path(__file__).parent), str(Path(__file__).parent.parent)]
    script = f"import sys\nsys.path += {folders}\n{textwrap.dedent(code)}"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
