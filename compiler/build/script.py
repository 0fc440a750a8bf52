"""Writes scripts for the driver."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from tilewright.base.errors import InputError, ModelError
from tilewright.compiler.build.code import SLICE_POINTS, Interface
from tilewright.compiler.build.driver import HEADER_WORDS, UNCLOCKED_POINTS, Fixed, Op, driver_binary
from tilewright.compiler.ir.dim import Dim, Index, Least, Quotient, Sum, Symbol
from tilewright.compiler.runtime.limits import participants
from tilewright.compiler.runtime.memory import ALIGNMENT, Arena, aligned
from tilewright.compiler.runtime.script import TOO_LARGE, Listing, Script

WORD = 8
_LAUNCH_POINTS = 100  # As much work as it takes to start a kernel.
_ARITHMETIC: dict[Op, Callable[..., int]] = {
    Op.MULTIPLY_ADD: lambda a, b, c: a * b + c,
    Op.DIVIDE: lambda a, b: a // max(b, 1),
    Op.LEAST: min,
    Op.GREATEST: max,
}


@dataclass(frozen=True)
class ScriptRegister:
    number: int
    varies: bool = False  # From one step of a loop to the next.


Word = int | ScriptRegister


class ScriptWriter:
    """Arithmetic on known words is done now. What no loop changes is done once, before anything is launched."""

    def __init__(self) -> None:
        self._setup: list[int | str] = []  # A name stands for an address that is not known yet.
        self._body: list[int | str] = []
        self._computed: dict[tuple[Op, tuple[Word, ...]], ScriptRegister] = {}
        self._registers = len(Fixed)
        self._frame_bytes = self._register()
        self._reserved: Word = self._frame_bytes
        self._scratch: set[Word] = {0}
        self._most_threads, self._most_arguments = 1, 0
        self._last_poll = -1

    def argument(self, position: int) -> Word:
        """The address of the data of one of the call's arrays."""
        return self._fetch(Op.ARGUMENT, position)

    def imported(self, name: str) -> ScriptRegister:
        return self._fetch(Op.IMPORT, name)

    def load(self, address: Word, offset: int) -> ScriptRegister:
        return self._fetch(Op.LOAD, self._number(address), offset)

    def load_address(self, address: Word, offset: int) -> ScriptRegister:
        return self._fetch(Op.LOAD_ADDRESS, self._number(address), offset)

    def store(self, address: Word, offset: int, word: Word) -> None:
        self._body += _instruction(Op.STORE, self._number(word), self._number(address), offset)

    def require(self, slack: Word, status: int) -> None:
        """The script ends with `status` if `slack` is negative, before it computes anything that is written later."""
        if not isinstance(slack, int) or slack < 0:
            self._setup += _instruction(Op.REQUIRE, status, self._number(slack))

    def add(self, left: Word, right: Word) -> Word:
        return self.compute(Op.MULTIPLY_ADD, left, 1, right)

    def size(self, size: Dim, symbols: Mapping[str, Word]) -> Word:
        match size:
            case Symbol():
                return symbols[size.name]
            case Quotient():
                return self.compute(Op.DIVIDE, self.size(size.dividend, symbols), self.size(size.divisor, symbols))
            case Least():
                return self.compute(Op.LEAST, self.size(size.left, symbols), self.size(size.right, symbols))
            case Sum():
                total: Word = 0
                for atoms, coefficient in reversed(size.terms):
                    term: Word = coefficient
                    for atom in atoms:
                        term = self.compute(Op.MULTIPLY_ADD, term, self.size(atom, symbols), 0)
                    total = self.add(term, total)
                return total
            case Index():
                raise TypeError(f"{size} is no size")
        return size

    def reserve(self, sizes: Iterable[Word]) -> Word:
        """The address of aligned memory in the arena that is enough for the largest of these."""
        start = self._reserved
        self._reserved = self.add(start, self.room_for(sizes))
        return self.add(ScriptRegister(Fixed.ARENA), start)

    def launch(
        self,
        number: int,
        kernel: int | str,
        interface: Interface,
        buffers: Sequence[Word],
        sizes: Sequence[Word],
        threads: int,
    ) -> None:
        """`kernel` is the address or the name of its code, and `number` is reported if it faults."""
        symbols = {symbol.name: size for symbol, size in zip(interface.sizes, sizes, strict=True)}
        arguments = [self._number(word) for word in (*buffers, *sizes)]
        threads = participants(threads) if interface.parallel else 1
        grain = max(interface.grain, 1)
        points = self.size(interface.points, symbols)
        slices = self.compute(Op.DIVIDE, points, SLICE_POINTS * threads)
        work = UNCLOCKED_POINTS if points == 0 else self.add(points, _LAUNCH_POINTS)  # A routine's is not known.
        with self._sliced(self.size(interface.tasks, symbols), self.add(slices, 1), grain * threads) as (first, end):
            self._body += _instruction(Op.LAUNCH, number, kernel, self._number(end), len(buffers))
            self._body += [grain, threads, self._number(first), len(arguments), *arguments]
            self._poll(work)
        self._scratch.add(self.size(interface.scratch_bytes, symbols))
        self._most_threads = max(self._most_threads, threads)
        self._most_arguments = max(self._most_arguments, len(arguments))

    def copy(self, target: Word, source: Word, size: Word) -> None:
        self._body += _instruction(Op.COPY, *map(self._number, (target, source, size)))

    def zero(self, target: Word, size: Word) -> None:
        self._body += _instruction(Op.ZERO, *map(self._number, (target, size)))

    def lap(self, laps: Word, position: int) -> None:
        self._body += _instruction(Op.LAP, self._number(laps), position)

    @contextmanager
    def loop(self, trips: Word, proceed: Word | None = None) -> Iterator[ScriptRegister]:
        """Gives the step. The loop ends early at a step where the byte at the address `proceed` is 0."""
        step, zero, one = self._register(varies=True), self._number(0), self._number(1)
        self._body += _instruction(Op.SET, step.number, 0)
        exits = [top := len(self._body)]
        self._body += _instruction(Op.JUMP, 0, step.number, self._number(trips))
        if proceed is not None:
            flag = self._register(varies=True)
            self._body += _instruction(Op.LOAD_BYTE, flag.number, self._number(proceed))
            exits.append(len(self._body))
            self._body += _instruction(Op.JUMP, 0, zero, flag.number)
        yield step
        if self._last_poll < top:
            self._poll(UNCLOCKED_POINTS)
        self._body += _instruction(Op.MULTIPLY_ADD, step.number, step.number, one, one)
        self._body += _instruction(Op.JUMP, top - len(self._body), zero, zero)
        for jump in exits:
            self._body[jump + 1] = len(self._body) - jump

    @contextmanager
    def unless_equal(self, left: Word, right: Word) -> Iterator[None]:
        difference = self.compute(
            Op.MULTIPLY_ADD, self.compute(Op.LEAST, left, right), -1, self.compute(Op.GREATEST, left, right)
        )
        jump = len(self._body)
        self._body += _instruction(Op.JUMP, 0, self._number(0), self._number(difference))
        yield
        self._body[jump + 1] = len(self._body) - jump

    def finish(self, arenas: list[Arena], scratch: Word | None = None) -> Script:
        """For a script that imports nothing. `arenas` holds those that are idle."""
        return Script(self.assemble(scratch), {}, driver_binary(), arenas)

    def assemble(self, scratch: Word | None = None) -> Listing:
        """The kernels' scratch memory is reserved, unless its address is given."""
        stride = self.room_for(self._scratch)
        if scratch is None:
            scratch = self.reserve([self.compute(Op.MULTIPLY_ADD, stride, self._most_threads, 0)])
        for fixed, word in ((Fixed.SCRATCH, scratch), (Fixed.SCRATCH_STRIDE, stride)):
            self._setup += _instruction(Op.LEAST, fixed, self._number(word), self._number(word))
        self._setup += _instruction(Op.RESERVE, 0, self._number(self._reserved))
        # The arguments get cache lines of their own, since the workers read them.
        arguments = aligned(self._registers * WORD)
        frame = arguments + aligned(self._most_arguments * WORD)
        header = [frame, arguments]
        assert len(header) == HEADER_WORDS
        start = _instruction(Op.SET, self._frame_bytes.number, frame)
        return _listing([*header, *start, *self._setup, *self._body, *_instruction(Op.RETURN)])

    def room_for(self, sizes: Iterable[Word]) -> Word:
        """The largest, in whole cache lines."""
        distinct = set(sizes)
        largest: Word = max((size for size in distinct if isinstance(size, int)), default=0)
        for size in distinct:
            if isinstance(size, ScriptRegister):
                if size.varies:
                    raise ModelError("a loop's intermediate results change size with its step, which is not supported")
                largest = self.compute(Op.GREATEST, largest, size)
        lines = self.compute(Op.DIVIDE, self.add(largest, ALIGNMENT - 1), ALIGNMENT)
        return self.compute(Op.MULTIPLY_ADD, lines, ALIGNMENT, 0)

    def compute(self, op: Op, *operands: Word) -> Word:
        if all(isinstance(operand, int) for operand in operands):
            return _ARITHMETIC[op](*operands)
        match op, operands:
            case Op.MULTIPLY_ADD, (word, 1, 0) | (1, word, 0) | (0, _, word):
                return word
        if (op, operands) in self._computed:
            return self._computed[op, operands]
        numbers = [self._number(operand) for operand in operands]
        result = self._register(any(isinstance(operand, ScriptRegister) and operand.varies for operand in operands))
        if result.varies:
            self._body += _instruction(op, result.number, *numbers)
        else:
            self._setup += _instruction(op, result.number, *numbers)
            self._computed[op, operands] = result
        return result

    @contextmanager
    def _sliced(self, tasks: Word, slices: Word, unit: int) -> Iterator[tuple[Word, Word]]:
        """Repeats what is written inside for ranges of the tasks, which are whole units. A run can stop between two."""
        if slices == 1 or tasks == 1:
            yield 0, tasks
            return
        units = self.compute(Op.DIVIDE, self.compute(Op.DIVIDE, tasks, unit), slices)
        length = self.compute(Op.MULTIPLY_ADD, units, unit, unit)
        with self.loop(slices) as step:
            first = self.compute(Op.MULTIPLY_ADD, step, length, 0)
            yield first, self.compute(Op.LEAST, self.add(first, length), tasks)

    def _poll(self, points: Word) -> None:
        self._last_poll = len(self._body)
        self._body += _instruction(Op.POLL, 0, self._number(points))

    def _fetch(self, op: Op, a: int | str, b: int = 0) -> ScriptRegister:
        result = self._register()
        self._setup += _instruction(op, result.number, a, b)
        return result

    def _number(self, word: Word) -> int:
        """The number of a register that holds this word."""
        if isinstance(word, ScriptRegister):
            return word.number
        if (Op.SET, (word,)) not in self._computed:
            register = self._computed[Op.SET, (word,)] = self._register()
            self._setup += _instruction(Op.SET, register.number, word)
        return self._computed[Op.SET, (word,)].number

    def _register(self, varies: bool = False) -> ScriptRegister:
        self._registers += 1
        return ScriptRegister(self._registers - 1, varies)


def _instruction(op: Op, d: int = 0, a: int | str = 0, b: int = 0, c: int = 0) -> list[int | str]:
    return [op, d, a, b, c]


def _listing(words: Sequence[int | str]) -> Listing:
    imports = {place: word for place, word in enumerate(words) if isinstance(word, str)}
    try:
        known = np.array([0 if isinstance(word, str) else word for word in words], np.int64)
    except OverflowError:
        raise InputError(*TOO_LARGE) from None
    return Listing(known.tobytes(), tuple(imports), tuple(imports.values()))
