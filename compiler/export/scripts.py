"""What Python does around a variant's run, as scripts for the driver: guards, result shapes and checks of arrays.

A variant runs as a *step* for each of its regions. What one hands on lies at the start of the arena, so each step's
scripts find there all that was read before it.

Each takes three arguments: the caller's inputs, the caller's outputs, and *notes*, which are words on the stack.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, pairwise

from tilewright.compiler.build.driver import Op
from tilewright.compiler.build.script import WORD, ScriptWriter, Word
from tilewright.compiler.ir.dim import Dim, from_terms, product, terms
from tilewright.compiler.runtime.draws import DRAWS
from tilewright.compiler.runtime.exported.abi import BYTES, DATA, NO_AXIS, SHAPE, Status
from tilewright.compiler.runtime.exported.manifest import Manifest
from tilewright.compiler.runtime.limits import TENSOR_BYTES
from tilewright.compiler.runtime.memory import ALIGNMENT
from tilewright.compiler.runtime.script import Listing
from tilewright.compiler.runtime.signature import Free
from tilewright.compiler.runtime.variant import Leg, Variant

_BEYOND_SIZES = 2**62  # A guard may compare with a sentinel such as "to the end", which leaves no room to add.
_SAME_SIZES, _FARTHEST = 2**10, 2**30  # Distances, in fixed point.


@dataclass(frozen=True)
class Notes:
    """Where things lie in the notes. Word 0 is a script's answer, and from `spans` on, each tensor's start and end."""

    tensors: int
    arena: int = 1  # Its address.
    held: int = 2  # The bytes at its start that hold what regions hand on to later ones.
    stop: int = 3  # The function that a long run asks whether to go on, or 0.
    draws: int = 4
    spans: int = 4 + len(DRAWS)

    @property
    def weights(self) -> int:
        """The weights' address. The run's arguments follow it, and then the values of its symbols."""
        return self.spans + 2 * self.tensors


@dataclass(frozen=True)
class Scripts:
    admit: Listing  # Returns 0 if the step serves the sizes so far, and answers how far off it was tuned.
    plan: Listing  # Writes the outputs' shapes and bytes, and answers the arena's bytes.
    bind: Listing  # Checks all arrays, writes the outputs' shapes and the notes, and answers the arena's bytes.
    run: Listing  # Its arguments are those in the notes.
    echo: Listing  # Fills each output that is the same tensor as an earlier one.
    note_words: int


def scripts_of(variant: Variant, manifest: Manifest, step: int = 0) -> Scripts:
    admit, plan, bind, echo = (_Writer(variant, manifest, step) for _ in range(4))
    admit.admit()
    plan.plan()
    note_words = bind.bind()
    echo.echo()
    run = variant.legs[step].region.executable.listing
    return Scripts(admit.assemble(), plan.assemble(), bind.assemble(), run, echo.assemble(), note_words)


class _Writer(ScriptWriter):
    """Tensors are numbered through: the inputs, and then the outputs."""

    def __init__(self, variant: Variant, manifest: Manifest, step: int) -> None:
        super().__init__()
        self._variant, self._manifest, self._leg = variant, manifest, variant.legs[step]
        self._is_last = self._leg is variant.legs[-1]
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
        self._symbols = dict(zip(variant.entrance.names, self._sizes, strict=True))
        positions = [variant.positions[output.name] for output in manifest.outputs]
        self._results = [position for position in positions if isinstance(position, int)]
        self._values = [self._data(number) for number in range(self._first_output)]  # As a `Wiring` numbers them.
        self._held: Word = 0
        for earlier, later in pairwise(variant.legs[: step + 1]):
            self._require_guards(earlier)
            self._read(earlier, self._hold_results(earlier), later)

    def admit(self) -> None:
        for number, pattern in enumerate(self._patterns):
            for axis, extent in enumerate(pattern):
                if isinstance(extent, int):
                    self._require_equal(self._field(number, SHAPE + axis), extent, Status.BAD_SHAPE)
        for one, other in self._variant.twins:
            self._require_equal(self._sizes[one], self._sizes[other], Status.BAD_SHAPE)
        self._require_guards(self._leg)
        if self._is_last and len(self._variant.legs) > 1:  # A caller whose buffers are too small learns the shapes.
            self._write_shapes(self._output_shapes())
        self._note(0, self._distance())

    def plan(self) -> None:
        shapes = self._output_shapes()
        self._write_shapes(shapes)
        for number, shape in enumerate(shapes, self._first_output):
            self.store(*self._place(number, BYTES), self._bytes(number, shape) if self._is_last else 0)
        if not self._is_last:
            self._hold_results(self._leg)
        self._answer_arena()

    def bind(self) -> int:
        """Gives the number of words in the notes."""
        shapes = self._output_shapes()
        sizes = [self._bytes(number, shape) for number, shape in enumerate([*self._shapes, *shapes])]
        if self._is_last:
            self._write_shapes(shapes)
        else:
            sizes[self._first_output :] = [0] * len(shapes)
        notes, data = Notes(len(sizes)), [self._data(number) for number in range(len(sizes))]
        for number, tensor in enumerate((*self._manifest.inputs, *self._manifest.outputs)):
            address, size, width = data[number], sizes[number], tensor.dtype.size
            self.require(self._minus(self._field(number, BYTES), size), Status.SMALL_BUFFER)
            self.require(self._minus(self._magnitude(address), self.compute(Op.LEAST, size, 1)), Status.BAD_ARGUMENT)
            rounded = self._times(self.compute(Op.DIVIDE, address, width), width)
            self.require(self._minus(rounded, address), Status.BAD_ARGUMENT)
            self._note(notes.spans + 2 * number, address)
            self._note(notes.spans + 2 * number + 1, self.add(address, size))
        arrays = [self._values[number] for number in self._leg.needs]
        if self._is_last:
            arrays += [data[self._holder(result)] for result in range(len(self._leg.wiring.results))]
        else:
            arrays += self._hold_results(self._leg)
        self._note(Notes.held, self._held)
        self._answer_arena()
        draws = {name: self.load(self._notes, place * WORD) for place, name in enumerate(DRAWS, notes.draws)}
        symbols = [(self._symbols | draws)[name] for name in self._leg.region.executable.symbols]
        first_symbol = notes.weights + 1 + len(arrays) + 1
        words = [*arrays, self.add(self._notes, first_symbol * WORD), *symbols]
        for place, word in enumerate(words, notes.weights + 1):
            self._note(place, word)
        return notes.weights + 1 + len(words)

    def echo(self) -> None:
        for number, result in enumerate(self._results, self._first_output):
            if self._is_last and self._holder(result) != number:
                size = self._bytes(number, self._result_shape(result))
                self.copy(self._data(number), self._data(self._holder(result)), size)

    def _require_guards(self, leg: Leg) -> None:
        for guard in leg.wiring.guards:
            slack = self.size(_without_sentinel(guard.slack), self._symbols)
            self.require(self.add(self._magnitude(slack), -1) if guard.nonzero else slack, Status.BAD_SHAPE)
        for size in leg.wiring.tensor_bytes:
            self.require(self._minus(TENSOR_BYTES, self.size(size, self._symbols)), Status.BAD_SHAPE)

    def _hold_results(self, leg: Leg) -> list[Word]:
        """Makes room for them in the arena, and gives their addresses."""
        start, addresses = self.room_for([self.load(self._notes, Notes.arena * WORD)]), []
        for shape, dtype in leg.wiring.results:
            addresses.append(self.add(start, self._held))
            self._held = self.add(self._held, self.room_for([self.size(product(shape) * dtype.size, self._symbols)]))
        return addresses

    def _read(self, leg: Leg, results: Sequence[Word], following: Leg) -> None:
        assert leg.wiring.read is not None
        self._values += results
        for number, name in enumerate(following.wiring.names[len(leg.wiring.names) :]):
            self._symbols[name] = self.load(results[leg.wiring.read], number * WORD)

    def _output_shapes(self) -> list[list[Word]]:
        """Before the last step, they are taken to be empty."""
        if self._is_last:
            return [self._result_shape(result) for result in self._results]
        return [[0] * len(output.shape) for output in self._manifest.outputs]

    def _write_shapes(self, shapes: Sequence[Sequence[Word]]) -> None:
        for number, shape in enumerate(shapes, self._first_output):
            for axis, extent in enumerate([*shape, *[NO_AXIS] * (self._manifest.max_rank - len(shape))]):
                self.store(*self._place(number, SHAPE + axis), extent)

    def _answer_arena(self) -> None:
        """The caller's arena may start anywhere."""
        own = self._leg.region.executable.arena_size(self, self._symbols)
        self._note(0, self.add(self.add(own, self._held), ALIGNMENT))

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
