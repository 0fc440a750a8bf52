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

ONNX_RUNTIME = """\
What its optimizers, its quantizers and onnxruntime-genai's builder write for a CPU runs as it is. That includes
LayerNormalization, MeanVarianceNormalization and ThresholdedRelu in opsets from before ONNX had them. Where ONNX's
specification leaves room, the answer is ONNX Runtime's: Concat passes over empty operands of any shape, and a pooling
window that exceeds its image by less than a stride gives one row.

A model saved at `ORT_ENABLE_ALL` may hold `com.microsoft.nchwc` operators, whose weights lie in blocks of 8 channels
(x86 without AVX-512) or 16. The file does not say which, so Tilewright tells from the filters' shapes and the pattern
of their sizes, and the file runs on any CPU. One that only hints at another CPU's block is refused. Untrained weights
may show nothing, and then get this CPU's block, as in ONNX Runtime. The original model is always portable."""

LEFT_OUT = {
    "BeamSearch, GreedySearch, Sampling, WhisperBeamSearch, NGramRepeatBlock, BifurcationDetector, "
    "DynamicTimeWarping": ("They are a program's generation loop and its helpers. Compile the decoder itself."),
    "Tokenizer, MurmurHash3, WordConvEmbedding": "They process text.",
    "SparseToDenseMatMul": "Its input is a sparse tensor.",
    "AttnLSTM, MatMulFpQ4, MaxpoolWithMask, SampleOp": "The common tools do not write them.",
    "GatedDeltaNet, VarlenCausalConvWithState, VarlenNGramHashMapping, MemcpyFromHost, MemcpyToHost": (
        "They belong to models that were built for a GPU."
    ),
    "BranchwiseRMSNorm, EngramGate, GatherPacked, HyperConnectionPreMix, HyperConnectionPostMix, MoEGroupRouter, "
    "NGramHashMapping, ScaledSiLU": "They serve single architectures, and onnxruntime-genai 0.18 does not write them.",
    "GroupNorm, NhwcConv, PagedAttention, the QOrdered family, and all else without a kernel for x86 CPUs": (
        "ONNX Runtime does not run them there either."
    ),
    "Attention and QAttention with `do_rotary` or a shared buffer; `state_window`; prepacked MatMulNBits": (
        "Export without them: they are options for GPUs."
    ),
    "GroupQueryAttention with a cache of 4 bits": "Use a cache of 8 bits or of floats.",
    "QMoE and GatherBlockQuantized with weights in floats of 8 bits or fewer": "Those types are not supported.",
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


def other_domains():
    """The sections on the operators that ONNX itself does not define."""
    known = {schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain}
    names = defaultdict(list)
    for domain, name in sorted(OPERATORS):
        if domain or name not in known:
            names[f"`{domain}`" if domain else "ONNX's own, as ONNX Runtime extends it"].append(name)
    return [
        "## Other domains",
        table(["Domain", "Operators"], *[(domain, ", ".join(group)) for domain, group in names.items()]),
        "[classical.md](classical.md) describes `ai.onnx.ml`. ZipMap and CategoryMapper work too.",
        "Model-local functions of any domain work too, and so does any operator that ONNX defines by a function body.",
        "## Files from ONNX Runtime's tools",
        ONNX_RUNTIME,
        "These are refused by name:",
        table(["Operator or mode", "Reason"], *LEFT_OUT.items()),
    ]


def page(verdicts):
    counts = Counter(verdict.status for verdict in verdicts)
    in_scope = len(verdicts) - counts["unsupported"]
    listed = [v for v in verdicts if v.status in ("rounding", "disputed", "refused", "wrong")]
    sections = [
        "# Operators",
        f"`make conformance` writes this page from the node tests of onnx {onnx.__version__}.",
        f"Tilewright takes opsets {OLDEST_OPSET} to {NEWEST_OPSET}, with tensors of float16, bfloat16, float32, "
        "float64, bool and integers of 4 to 64 bits.\nStrings, images, training, complex numbers, 2-bit integers "
        "and floats of 8 bits or fewer are refused by name, but for string class labels.",
        "## ONNX's node tests",
        f"Of {len(verdicts)} tests, {in_scope} use supported types and operators, and {counts['passed']} of those pass "
        f"({counts['passed'] / in_scope:.1%}).",
        table(["Result", "Tests", "Meaning"], *[(status, counts[status], text) for status, text in MEANINGS.items()]),
        "For rounding, the figure is the largest error as a share of the largest expected value.",
        table(["Test", "Result", "Detail"], *[(v.name, v.status, DISPUTED.get(v.name, v.detail)) for v in listed]),
        "## Random operators",
        "They draw new numbers in each run, by hashing the run, the node, the loop step and the position. With a\n"
        "`seed`, each compiled model repeats the same sequence of runs, at any thread count. The numbers are not\n"
        "NumPy's or ONNX Runtime's.",
        "## The default domain",
        "The counts are of the tests that hold this operator alone.",
        table(["Operator", "Supported", "Tests"], *operator_rows(verdicts)),
        *other_domains(),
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
