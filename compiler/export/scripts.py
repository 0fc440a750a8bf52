"""What Python does around a variant's run, as scripts for the driver: guards, result shapes and checks of arrays.

Each takes three arguments: the caller's inputs, the caller's outputs, and *notes*, which are words on the stack.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

from tilewright.compiler.build.driver import Op
from tilewright.compiler.build.script import WORD, ScriptWriter, Word
from tilewright.compiler.ir.dim import Dim, from_terms, terms
from tilewright.compiler.runtime.draws import DRAWS
from tilewright.compiler.runtime.exported.abi import BYTES, DATA, NO_AXIS, SHAPE, Status
from tilewright.compiler.runtime.exported.manifest import Manifest
from tilewright.compiler.runtime.limits import TENSOR_BYTES
from tilewright.compiler.runtime.memory import ALIGNMENT
from tilewright.compiler.runtime.script import Listing
from tilewright.compiler.runtime.signature import Free
from tilewright.compiler.runtime.variant import Variant

_BEYOND_SIZES = 2**62  # A guard may compare with a sentinel such as "to the end", which leaves no room to add.
_SAME_SIZES, _FARTHEST = 2**10, 2**30  # Distances, in fixed point.


@dataclass(frozen=True)
class Notes:
    """Where things lie in the notes. Word 0 is a script's answer, and from `spans` on, each tensor's start and end."""

    tensors: int
    draws: int = 1
    spans: int = 1 + len(DRAWS)

    @property
    def weights(self) -> int:
        """The weights' address. The run's arguments follow it, and then the values of its symbols."""
        return self.spans + 2 * self.tensors


@dataclass(frozen=True)
class Scripts:
    admit: Listing  # Returns 0 if the variant serves the inputs' shapes, and answers how far off it was tuned.
    plan: Listing  # Writes the outputs' shapes and bytes, and answers the arena's bytes.
    bind: Listing  # Checks all arrays, writes the outputs' shapes and the notes, and answers the arena's bytes.
    run: Listing  # Its arguments are those in the notes.
    echo: Listing  # Fills each output that is the same tensor as an earlier one.
    note_words: int


def scripts_of(variant: Variant, manifest: Manifest) -> Scripts:
    admit, plan, bind, echo = (_Writer(variant, manifest) for _ in range(4))
    admit.admit()
    plan.plan()
    note_words = bind.bind()
    echo.echo()
    run = variant.legs[0].region.executable.listing
    return Scripts(admit.assemble(), plan.assemble(), bind.assemble(), run, echo.assemble(), note_words)


class _Writer(ScriptWriter):
    """Tensors are numbered through: the inputs, and then the outputs."""

    def __init__(self, variant: Variant, manifest: Manifest) -> None:
        super().__init__()
        self._variant, self._manifest, self._leg = variant, manifest, variant.legs[0]
        self._inputs, self._outputs, self._notes = map(self.argument, range(3))
        self._first_output = len(manifest.inputs)
        self._patterns = [tensors[0] for tensors in variant.form.patterns if tensors is not None]
        self._shapes: list[list[Word]] = [
            [
                self._field(n, SHAPE + axis) if isinstance(extent, Free) else extent
                for axis, extent in enumerate(pattern)
            ]
            for n, pattern in enumerate(self._patterns)
        ]
        places = zip(chain(*self._patterns), chain(*self._shapes), strict=True)
        self._sizes = [word for extent, word in places if isinstance(extent, Free)]
        self._symbols = dict(zip(self._leg.wiring.names, self._sizes, strict=True))
        positions = [variant.positions[output.name] for output in manifest.outputs]
        self._results = [position for position in positions if isinstance(position, int)]

    def admit(self) -> None:
        for number, pattern in enumerate(self._patterns):
            for axis, extent in enumerate(pattern):
                if isinstance(extent, int):
                    self._require_equal(self._field(number, SHAPE + axis), extent, Status.BAD_SHAPE)
        for one, other in self._variant.twins:
            self._require_equal(self._sizes[one], self._sizes[other], Status.BAD_SHAPE)
        for guard in self._variant.guards:
            slack = self.size(_without_sentinel(guard.slack), self._symbols)
            self.require(self.add(self._magnitude(slack), -1) if guard.nonzero else slack, Status.BAD_SHAPE)
        for size in self._leg.wiring.tensor_bytes:
            self.require(self._minus(TENSOR_BYTES, self.size(size, self._symbols)), Status.BAD_SHAPE)
        self._note(0, self._distance())

    def plan(self) -> None:
        for number, size in list(enumerate(self._lay_out()))[self._first_output :]:
            self.store(*self._place(number, BYTES), size)

    def bind(self) -> int:
        """Gives the number of words in the notes."""
        sizes = self._lay_out()
        notes, data = Notes(len(sizes)), [self._data(number) for number in range(len(sizes))]
        for number, tensor in enumerate((*self._manifest.inputs, *self._manifest.outputs)):
            address, size, width = data[number], sizes[number], tensor.dtype.size
            self.require(self._minus(self._field(number, BYTES), size), Status.SMALL_BUFFER)
            self.require(self._minus(self._magnitude(address), self.compute(Op.LEAST, size, 1)), Status.BAD_ARGUMENT)
            rounded = self._times(self.compute(Op.DIVIDE, address, width), width)
            self.require(self._minus(rounded, address), Status.BAD_ARGUMENT)
            self._note(notes.spans + 2 * number, address)
            self._note(notes.spans + 2 * number + 1, self.add(address, size))
        arrays = [data[number] for number in self._leg.needs]
        arrays += [data[self._holder(result)] for result in range(len(self._leg.wiring.results))]
        draws = {name: self.load(self._notes, place * WORD) for place, name in enumerate(DRAWS, notes.draws)}
        symbols = [(self._symbols | draws)[name] for name in self._leg.region.executable.symbols]
        first_symbol = notes.weights + 1 + len(arrays) + 1
        words = [*arrays, self.add(self._notes, first_symbol * WORD), *symbols]
        for place, word in enumerate(words, notes.weights + 1):
            self._note(place, word)
        return notes.weights + 1 + len(words)

    def echo(self) -> None:
        for number, result in enumerate(self._results, self._first_output):
            if self._holder(result) != number:
                size = self._bytes(number, self._result_shape(result))
                self.copy(self._data(number), self._data(self._holder(result)), size)

    def _lay_out(self) -> list[Word]:
        """Writes the outputs' shapes and answers the arena's bytes. Gives the bytes of each tensor."""
        shapes = [self._result_shape(result) for result in self._results]
        for number, shape in enumerate(shapes, self._first_output):
            for axis, extent in enumerate([*shape, *[NO_AXIS] * (self._manifest.max_rank - len(shape))]):
                self.store(*self._place(number, SHAPE + axis), extent)
        # The caller's arena may start anywhere.
        self._note(0, self.add(self._leg.region.executable.arena_size(self, self._symbols), ALIGNMENT))
        return [self._bytes(number, shape) for number, shape in enumerate([*self._shapes, *shapes])]

    def _distance(self) -> Word:
        """The product of the ratios between the inputs' sizes and those that the variant's advice was tuned at."""
        distance: Word = _SAME_SIZES
        for tensor, shape in zip(self._manifest.inputs, self._shapes, strict=True):
            for size, tuned in zip(shape, (self._variant.advice.shapes or {}).get(tensor.name, ()), strict=False):
                size, tuned = self.compute(Op.GREATEST, size, 1), max(tuned, 1)
                larger, smaller = self.compute(Op.GREATEST, size, tuned), self.compute(Op.LEAST, size, tuned)
                distance = self.compute(
                    Op.LEAST, self.compute(Op.DIVIDE, self._times(distance, larger), smaller), _FARTHEST
                )
        return distance

    def _result_shape(self, result: int) -> list[Word]:
        return [self.size(extent, self._symbols) for extent in self._leg.wiring.results[result][0]]

    def _holder(self, result: int) -> int:
        """The first output that is this result."""
        return self._first_output + self._results.index(result)

    def _bytes(self, number: int, shape: Sequence[Word]) -> Word:
        size: Word = (*self._manifest.inputs, *self._manifest.outputs)[number].dtype.size
        for extent in shape:
            size = self._times(size, extent)
        return size

    def _place(self, number: int, field: int) -> tuple[Word, int]:
        side, row = (
            (self._inputs, number) if number < self._first_output else (self._outputs, number - self._first_output)
        )
        return side, (row * (SHAPE + self._manifest.max_rank) + field) * WORD

    def _field(self, number: int, field: int) -> Word:
        return self.load(*self._place(number, field))

    def _data(self, number: int) -> Word:
        return self.load_address(*self._place(number, DATA))

    def _note(self, place: int, word: Word) -> None:
        self.store(self._notes, place * WORD, word)

    def _require_equal(self, left: Word, right: Word, status: Status) -> None:
        self.require(self._minus(left, right), status)
        self.require(self._minus(right, left), status)

    def _times(self, left: Word, right: Word) -> Word:
        return self.compute(Op.MULTIPLY_ADD, left, right, 0)

    def _minus(self, left: Word, right: Word) -> Word:
        return self.compute(Op.MULTIPLY_ADD, right, -1, left)

    def _magnitude(self, word: Word) -> Word:
        return self.compute(Op.GREATEST, word, self._minus(0, word))


def _without_sentinel(slack: Dim) -> Dim:
    """Of the same sign, at all sizes that fit in memory."""
    return from_terms(
        {atoms: weight if atoms else max(-_BEYOND_SIZES, min(weight, _BEYOND_SIZES)) for atoms, weight in terms(slack)}
    )
