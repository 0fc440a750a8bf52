import os
from dataclasses import replace

import onnx
import pytest
from onnx_models import floats

from fuzz.generator import generate
from fuzz.judge import find_fault, misses
from fuzz.sandbox import Sandbox, WorkerError
from fuzz.shrinking import shrink

QUICK_SEEDS = range(60)


@pytest.mark.parametrize("seed", QUICK_SEEDS)
def test_a_random_graph_agrees_with_onnx_runtime(seed):
    case = generate(seed)
    fault = find_fault(case)
    assert fault is None, f"{fault.kind}: {fault.detail}\n{case.text()}"


def test_a_seed_always_gives_the_same_graph():
    assert generate(7).model() == generate(7).model()


def test_one_wrong_element_is_noticed():
    expected = floats(100, 100)
    actual = expected.copy()
    actual[3, 4] += 1e-3
    actual[5, 6] = float("nan")
    assert misses(actual, expected).sum() == 2


def test_shrinking_leaves_only_the_node_at_fault():
    def convolves(case):
        return any(node.op_type == "Conv" for node in case.nodes)

    case = next(case for case in map(generate, QUICK_SEEDS) if convolves(case) and len(case.nodes) > 6)
    minimal = shrink(replace(case, options={}), convolves)
    assert [node.op_type for node in onnx.parser.parse_graph(minimal.text()).node] == ["Conv"]


def test_the_sandbox_outlives_a_crash():
    with Sandbox() as sandbox:
        with pytest.raises(WorkerError, match="status 3"):
            sandbox.call(os._exit, 3)
        assert sandbox.call(abs, -2) == 2
