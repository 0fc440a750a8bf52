import numpy as np

from tilewright.compiler.ir.evaluate import evaluate
from tilewright.compiler.ir.expr import as_expr, choose
from tilewright.compiler.ir.graph import compute


def test_a_known_index_chooses_what_an_axis_would():
    values = [7, -1, 4, 4, 0]
    options = [as_expr(value) for value in values]
    np.testing.assert_array_equal(evaluate(compute((len(values),), lambda i: choose(i[0], options))), values)
    assert [choose(position, options).value for position in range(len(values))] == values
