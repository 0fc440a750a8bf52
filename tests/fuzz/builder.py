"""Grows a graph node by node, running each on ONNX Runtime as it is added.

Running gives the shapes, refuses what is invalid, and keeps the graph well conditioned: beside each value runs a twin
that takes noise at every node, and a node that drives the two apart is refused. So a mismatch means a fault.
"""

import itertools
import math
import random
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from onnx import helper

from fuzz.case import Case, common_shape
from fuzz.judge import TOLERANCE, magnitude, misses

MOST_ELEMENTS = 100_000
MOST_RANK = 6
LARGEST = 1000
NOISE = 1e-6
EXTENTS = (1, 1, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8, 8, 9, 11, 12, 13, 16, 16, 17, 19, 23, 24, 31, 32, 33, 48, 64, 67)


class UnfitError(Exception):
    """The step does not suit the values that it was tried on."""


def require(condition):
    if not condition:
        raise UnfitError


def sizes(extent):
    return (extent,) if isinstance(extent, int) else extent


@dataclass(frozen=True, eq=False)
class Value:
    name: str
    arrays: list  # One for each run.
    twins: list

    @property
    def shape(self):
        return common_shape(self.arrays)

    @property
    def rank(self):
        return self.arrays[0].ndim

    @property
    def dtype(self):
        return self.arrays[0].dtype

    def least(self, axis):
        return min(sizes(self.shape[axis]))

    def fixed(self, axis):
        """An extent that weights can be made for."""
        require(-self.rank <= axis < self.rank and isinstance(self.shape[axis], int))
        return self.shape[axis]


class Builder(random.Random):
    def __init__(self, seed, run_count):
        super().__init__(seed)
        self.numbers = np.random.default_rng(seed)
        self.run_count = run_count
        self.is_exact = False
        self.serials = itertools.count()
        self.nodes, self.inputs, self.constants, self.values = [], [], [], []

    def chance(self, probability):
        return self.random() < probability

    def extent(self, most=EXTENTS[-1]):
        return self.choice([extent for extent in EXTENTS if extent <= most])

    def axis(self, x):
        require(x.rank)
        return self.randrange(-x.rank, x.rank)

    def constant(self, values, dtype=None):
        array = np.asarray(values, dtype or (np.float32 if isinstance(values, float) else None))
        self.constants.append(Value(f"c{next(self.serials)}", [array] * self.run_count, [array] * self.run_count))
        return self.constants[-1]

    def input(self, arrays):
        self.inputs.append(Value(f"x{next(self.serials)}", arrays, arrays))
        return self.inputs[-1]

    def fresh(self, shape, draw, constant=0.5):
        """A new input, or with the given probability a constant. `draw` makes an array of a given shape."""
        shapes = [[e if isinstance(e, int) else e[run] for e in shape] for run in range(self.run_count)]
        require(max(map(math.prod, shapes)) <= MOST_ELEMENTS)
        if shapes[0] == shapes[-1] and self.chance(constant):
            return self.constant(draw(shapes[0]))
        return self.input([np.asarray(draw(concrete)) for concrete in shapes])

    def normal(self, shape, scale=1.0, constant=0.5):
        return self.fresh(shape, lambda s: self.numbers.normal(0, scale, s).astype(np.float32), constant)

    def positive(self, shape, constant=0.8):
        return self.fresh(shape, lambda s: self.numbers.uniform(0.5, 2, s).astype(np.float32), constant)

    def weights(self, shape, fan_in):
        return self.normal(shape, fan_in**-0.5, constant=0.85)

    def add(self, op, *operands, **attributes):
        return self.add_many(1, op, *operands, **attributes)[0]

    def add_many(self, count, op, *operands, **attributes):
        """An operand is a value, None if it is left out, or the content of a constant."""
        operands = [x if x is None or isinstance(x, Value) else self.constant(x) for x in operands]
        names = [f"v{next(self.serials)}" for _ in range(count)]
        node = helper.make_node(op, [x.name if x else "" for x in operands], names, **attributes)
        values = self._run(node, [x for x in operands if x])
        self.nodes.append(node)
        self.values += values
        return values

    @contextmanager
    def attempt(self):
        """Takes back all that an unfit step has added."""
        lists = (self.nodes, self.inputs, self.constants, self.values)
        lengths = [len(items) for items in lists]
        try:
            yield
        except UnfitError:
            for items, length in zip(lists, lengths, strict=True):
                del items[length:]

    @contextmanager
    def exactly(self):
        """For values that take no noise and have no bound. Later steps do not get to read them."""
        known, self.is_exact = len(self.values), True
        try:
            yield
        finally:
            self.is_exact = False
        del self.values[known:]

    def case(self, outputs, options):
        runs = [{x.name: x.arrays[run] for x in self.inputs} for run in range(self.run_count)]
        constants = {x.name: x.arrays[0] for x in self.constants}
        return Case(self.nodes, constants, runs, [x.name for x in outputs], options).pruned()

    def _run(self, node, operands):
        runs = [{x.name: (x.arrays + x.twins)[run] for x in operands} for run in range(2 * self.run_count)]
        try:
            results = Case([node], {}, runs, list(node.output)).expected
        except Exception as error:  # ONNX Runtime's errors have no other common base.
            raise UnfitError from error
        return [self._accepted(name, [result[name] for result in results]) for name in node.output]

    def _accepted(self, name, results):
        arrays, twins = results[: self.run_count], results[self.run_count :]
        for array, twin in zip(arrays, twins, strict=True):
            require(0 < array.size <= MOST_ELEMENTS and array.ndim == arrays[0].ndim <= MOST_RANK)
            require(self.is_exact or (np.abs(array).max() <= LARGEST and not misses(twin, array, TOLERANCE / 4).any()))
        return Value(name, arrays, twins if self.is_exact else [self._noisy(twin) for twin in twins])

    def _noisy(self, array):
        if array.dtype.kind != "f" or array.dtype == np.float16:
            return array
        return np.asarray(array + NOISE * magnitude(array) * self.numbers.uniform(-1, 1, array.shape), array.dtype)
