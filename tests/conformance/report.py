"""Runs all of ONNX's node tests, and writes docs/operators.md. Fails if any gives a wrong value or crashes."""

import multiprocessing
import sys
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

import onnx
from node_tests import DISPUTED, MODULES, Verdict, cases_of, judge

from tilewright.compiler.frontend import operators  # noqa: F401 - fills the registry
from tilewright.compiler.frontend.registry import OPERATORS
from tilewright.compiler.frontend.schemas import NEWEST_OPSET, OLDEST_OPSET, find_schema

PAGE = Path(__file__).parents[2] / "docs" / "operators.md"

MEANINGS = {
    "passed": "Within ONNX's tolerance. Integers are equal.",
    "rounding": "Misses the tolerance by rounding alone. Listed below.",
    "random": "Shapes and types match. The expected values are those of NumPy's random generator.",
    "disputed": "The expected values contradict the specification. Listed below.",
    "refused": "A mode of a supported operator is refused by name. Listed below.",
    "wrong": "A wrong value or a crash.",
    "unsupported": "Needs a type or an operator that is not supported, and is refused by name.",
}


def judge_module(module):
    return [judge(case) for case in cases_of(module)]


def run(modules):
    """In a worker process, so that a crash costs the verdicts of one module and is reported like any other fault."""
    worker = None
    for module in modules:
        worker = worker or ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        try:
            verdicts = worker.submit(judge_module, module).result()
        except BrokenProcessPool:
            worker, verdicts = None, [Verdict(module, None, "wrong", "crashed")]
        print(module, dict(Counter(verdict.status for verdict in verdicts)), file=sys.stderr)
        yield from verdicts


def table(heading, *rows):
    lines = [heading, ["---"] * len(heading), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def implementation(name):
    if ("", name) in OPERATORS:
        return "yes"
    return "no" if find_schema("", name, NEWEST_OPSET).function_opset is None else "through its ONNX function body"


def operator_rows(verdicts):
    counts = defaultdict(Counter)
    for verdict in verdicts:
        counts[verdict.operator][verdict.status] += 1
    for name in sorted({schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain}):
        yield name, implementation(name), ", ".join(f"{counts[name][s]} {s}" for s in MEANINGS if counts[name][s])


def page(verdicts):
    counts = Counter(verdict.status for verdict in verdicts)
    in_scope = len(verdicts) - counts["unsupported"]
    listed = [v for v in verdicts if v.status in ("rounding", "disputed", "refused", "wrong")]
    others = ", ".join(f"`{domain}.{name}`" for domain, name in sorted(OPERATORS) if domain)
    sections = [
        "# Operators",
        f"`make conformance` writes this page from the node tests of onnx {onnx.__version__}.",
        f"Tilewright takes opsets {OLDEST_OPSET} to {NEWEST_OPSET}, with tensors of float16, bfloat16, float32, "
        "float64, bool and integers of 4 to 64 bits.\nStrings, images, training, complex numbers, 2-bit integers "
        "and floats of 8 bits or fewer are refused by name.",
        "## ONNX's node tests",
        f"Of {len(verdicts)} tests, {in_scope} use supported types and operators, and {counts['passed']} of those pass "
        f"({counts['passed'] / in_scope:.1%}).",
        table(["Result", "Tests", "Meaning"], *[(status, counts[status], text) for status, text in MEANINGS.items()]),
        "For rounding, the figure is the largest error as a share of the largest expected value.",
        table(["Test", "Result", "Detail"], *[(v.name, v.status, DISPUTED.get(v.name, v.detail)) for v in listed]),
        "## Random operators",
        "They hash the seed, the node, the loop step and the position. So a model draws the same numbers in every run\n"
        "and at any thread count, and they are not NumPy's or ONNX Runtime's. No seed means seed 0. To vary the\n"
        "noise, feed it as an input.",
        "## The default domain",
        "The counts are of the tests that hold this operator alone.",
        table(["Operator", "Supported", "Tests"], *operator_rows(verdicts)),
        "## Other domains",
        f"{others}.",
        "Model-local functions of any domain work too, and so does any operator that ONNX defines by a function body.",
    ]
    return "\n\n".join(sections) + "\n"


def main(modules):
    """Given the names of some modules, it runs only those and leaves the page alone."""
    verdicts = list(run(modules or MODULES))
    if not modules:
        PAGE.write_text(page(verdicts))
    wrong = [verdict for verdict in verdicts if verdict.status == "wrong"]
    for verdict in wrong:
        print(f"{verdict.name}: {verdict.detail}")
    print(dict(Counter(verdict.status for verdict in verdicts)))
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
