"""Whether Tilewright gets a case right."""

import itertools
import traceback
from dataclasses import dataclass, replace

import numpy as np
from onnx import TensorProto, helper
from onnx_models import reference

import tilewright
from tilewright.compiler.advice import default_advisor
from tilewright.compiler.model import CompiledModel

TOLERANCE = 1e-4


@dataclass(frozen=True)
class Fault:
    kind: str  # What stays the same while a case shrinks.
    detail: str


def magnitude(array):
    """What rounding errors are proportional to: an element's size, and that of the terms which it was summed from."""
    array = array.astype(np.float64)
    return np.abs(array) + np.sqrt(np.mean(np.where(np.isfinite(array), array, 0) ** 2)) + 0.01


def misses(actual, expected, tolerance=TOLERANCE):
    """Where two arrays of one shape differ."""
    if expected.dtype.kind != "f":
        return actual != expected
    with np.errstate(invalid="ignore"):
        is_near = np.abs(actual.astype(np.float64) - expected) <= tolerance * magnitude(expected)
    return ~np.where(np.isfinite(expected), is_near, (actual == expected) | (np.isnan(actual) & np.isnan(expected)))


def find_fault(case):
    expected = case.expected
    try:
        results = list(_results(case))
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        return Fault(f"{type(error).__name__} in {place.name}", "".join(traceback.format_exception(error, limit=-6)))
    for run, choices, outputs in results:
        if list(outputs) != list(expected[run]):
            return Fault("wrong outputs", f"{list(outputs)}, not {list(expected[run])}")
        for name, actual in outputs.items():
            fault = _compare(f"{name} in run {run} with {choices or 'default choices'}", actual, expected[run][name])
            if fault and not _agrees_with_float64(case, run, name, actual):
                return fault
    return None


def _results(case):
    """The outputs of each run: as compiled by default, then with every other algorithm that a tuner could choose."""
    model = tilewright.compile(case.model(), **case.options)
    yield from ((run, {}, model.run(feeds)) for run, feeds in enumerate(case.runs))
    offers = {site: offer for variant in model.variants for site, offer in variant.offered.items()}
    others = [[option for option in offer.options if option != offer.default] for offer in offers.values()]
    for options in itertools.zip_longest(*others):
        choices = {site: option for site, option in zip(offers, options, strict=True) if option}
        other = _with_choices(model, choices)
        yield from ((run, choices, other.run(feeds)) for run, feeds in enumerate(case.runs))


def _with_choices(model, choices):
    advice = replace(default_advisor(model.target, model.threads)({}), choices=choices)
    return CompiledModel(model.model, target=model.target, threads=model.threads, advisor=lambda _: advice)


def _compare(label, actual, expected):
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return Fault("wrong type", f"{label} is {actual.dtype}{actual.shape}, not {expected.dtype}{expected.shape}")
    wrong = misses(actual, expected)
    if not wrong.any():
        return None
    first = tuple(np.argwhere(wrong)[0].tolist())
    detail = f"{wrong.sum()} of {wrong.size} differ, first at {first}: {actual[first]}, not {expected[first]}"
    return Fault("wrong values", f"{label}: {detail}")


def _agrees_with_float64(case, run, name, actual):
    """ONNX Runtime rounds too, and has faults of its own. ONNX's reference, in float64, may overrule it."""
    case = replace(case, outputs=[name]).pruned()
    constants, feeds = (
        {key: array.astype(np.float64) if array.dtype == np.float32 else array for key, array in arrays.items()}
        for arrays in (case.constants, case.runs[run])
    )
    wide = replace(case, nodes=[_widened(node) for node in case.nodes], constants=constants, runs=[feeds])
    try:
        (exact,) = reference(wide.model(), feeds)
    except Exception:  # The reference lacks some attributes, and then the verdict stands.
        return False
    return _compare(name, actual, exact.astype(actual.dtype) if exact.dtype == np.float64 else exact) is None


def _widened(node):
    if node.op_type == "Cast" and helper.get_node_attr_value(node, "to") == TensorProto.FLOAT:
        return helper.make_node("Cast", node.input, node.output, to=TensorProto.DOUBLE)
    return node
