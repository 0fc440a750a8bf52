"""Runs ONNX's own node tests against `tilewright.onnx_backend`.

ONNX ships them as modules that build their cases on import. Some are slow to import, so they are taken one by one.
"""

import importlib
import pkgutil
import warnings
from dataclasses import dataclass
from fnmatch import fnmatch

import numpy as np
import onnx
from onnx.backend.test.case import node as onnx_cases

from tilewright import TilewrightError, onnx_backend

MODULES = sorted(
    module.name.removeprefix(f"{onnx_cases.__name__}.")
    for module in pkgutil.walk_packages(onnx_cases.__path__, f"{onnx_cases.__name__}.")
    if not module.ispkg
)

# Their expected values come from NumPy's own generator, so only shapes and types can be compared.
RANDOM = ("test_bernoulli", "test_training_dropout")

# These miss ONNX's tolerance by rounding alone. Each is held to this error, relative to its largest expected value.
ROUNDING = {
    "test_attention_4d_causal_fp16_expanded": 1e-3,  # Two units in the last place of float16.
    "test_dft_inverse*": 1e-7,  # Where the exact result is 0, the expected data holds a rounding error.
    # The expanded graph takes the logarithm of 1 + x, for an x that is too small to change 1 in that type.
    "test_logsoftmax_small_log_probability_float16_*_expanded*": 1e-5,
    "test_logsoftmax_small_log_probability_float32_*_expanded*": 2e-9,
    "test_logsoftmax_small_log_probability_float64_*_expanded*": 3e-19,
}

DISPUTED = {
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": (
        "It counts cells beyond the declared padding in the divisor. ONNX Runtime agrees with Tilewright."
    ),
}


@dataclass(frozen=True)
class Verdict:
    """`status` is "passed", "rounding", "random", "disputed", "unsupported", "refused" or "wrong"."""

    name: str
    operator: str | None  # None unless the case is one node.
    status: str
    detail: str = ""


def cases_of(module):
    registered = onnx_cases._NodeTestCases
    before = len(registered)
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        importlib.import_module(f"{onnx_cases.__name__}.{module}")
    return registered[before:]


def judge(case):
    nodes = case.model.graph.node
    operator = nodes[0].op_type if len(nodes) == 1 and "_expanded" not in case.name else None
    try:
        prepared = onnx_backend.prepare(case.model)
        pairs = [pair for inputs, expected in case.data_sets for pair in _pairs(prepared.run(inputs), expected)]
        return Verdict(case.name, operator, *_compare(case, pairs))
    except TilewrightError as error:
        status = "unsupported" if error.message.startswith("the model uses unsupported") else "refused"
        return Verdict(case.name, operator, status, error.message.splitlines()[0])
    except Exception as error:
        return Verdict(case.name, operator, "wrong", repr(error))


def _pairs(actual, expected):
    if isinstance(expected, list | tuple):
        return [pair for ours, theirs in zip(actual, expected, strict=True) for pair in _pairs(ours, theirs)]
    if expected is None:
        assert actual is None
        return []
    expected = onnx.numpy_helper.to_array(expected) if isinstance(expected, onnx.TensorProto) else np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), (actual.dtype, actual.shape)
    return [(actual, expected)]


def _compare(case, pairs):
    if all(_is_close(actual, expected, case) for actual, expected in pairs):
        return ("passed",)
    if case.name.startswith(RANDOM):
        return ("random",)
    if case.name in DISPUTED:
        return ("disputed",)
    error = max(_relative_error(actual, expected) for actual, expected in pairs)
    is_rounding = any(fnmatch(case.name, pattern) and error <= bound for pattern, bound in ROUNDING.items())
    return "rounding" if is_rounding else "wrong", f"{error:.1e}"


def _is_close(actual, expected, case):
    """By the tolerances of ONNX's runner, except that integers must be equal."""
    if expected.dtype == object:
        return np.array_equal(actual, expected)
    if "float" not in expected.dtype.name:
        return actual.tobytes() == expected.tobytes()
    rtol = max(case.rtol, 2**-6) if expected.dtype.name == "bfloat16" else case.rtol
    return np.allclose(actual.astype(np.float64), expected.astype(np.float64), rtol, case.atol, equal_nan=True)


def _relative_error(actual, expected):
    ours, theirs = actual.astype(np.float64), expected.astype(np.float64)
    finite = np.isfinite(theirs)
    if not np.array_equal(ours[~finite], theirs[~finite], equal_nan=True) or not np.isfinite(ours[finite]).all():
        return np.inf
    return np.abs(ours[finite] - theirs[finite]).max(initial=0) / (np.abs(theirs[finite]).max(initial=0) or 1)
