"""All the variants that an export needs, for any target. None of them is linked or run."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import chain, count
from typing import Any

from tilewright.base.errors import InputError, ModelError
from tilewright.compiler.advice import Advice, Advisor, default_advisor
from tilewright.compiler.build.builder import VariantBuilder
from tilewright.compiler.build.outcomes import are_too_many, outcomes
from tilewright.compiler.build.specialize import Specializer
from tilewright.compiler.compiling import compiling
from tilewright.compiler.config import Config
from tilewright.compiler.frontend.load import OnnxModel
from tilewright.compiler.ir.dim import Dim, Symbol
from tilewright.compiler.ir.dtype import Array
from tilewright.compiler.ir.expr import OperandError
from tilewright.compiler.ir.guards import Guard
from tilewright.compiler.ir.term import cached
from tilewright.compiler.model import CompiledModel
from tilewright.compiler.numerics import FLOAT_ROUNDING, Numerics
from tilewright.compiler.ports import Port
from tilewright.compiler.runtime import host
from tilewright.compiler.runtime.coverage import SizeCoverage
from tilewright.compiler.runtime.expectation import Expectation
from tilewright.compiler.runtime.signature import ANY_SIZE, Form
from tilewright.compiler.runtime.store import Resources
from tilewright.compiler.runtime.variant import Data, Done, Entrance, Leg, Sizes, Variant
from tilewright.compiler.runtime.weights import PackedWeights
from tilewright.compiler.target import Target

_MOST_OPEN_SIZES = 4  # Each doubles the variants, since 0 gets its own. In a tuned model, so does 1.
_MOST_SPECIAL_VALUES = 8  # A size that needs code of its own at more values than these needs it at every value.
_MOST_FOR_SMALL_SIZES = 16  # Variants. Beyond that, the sizes that ask for them are given up.
_BOUND_THEM = "give sizes or ranges in `shapes`, as in --shape NAME=1x1..64"


class _ReadError(OperandError):
    """Tracing has come to a read."""


class AheadOfTime(CompiledModel):
    """A size that `shapes` gives as None, or that neither it nor the model fixes, is served at any value.

    Where that would take too many variants, `floors` names the sizes that are served only from some value up.
    """

    def __init__(
        self,
        model: OnnxModel,
        *,
        target: Target,
        threads: int,
        numerics: Numerics = FLOAT_ROUNDING,
        shapes: Mapping[str, Any],
        inputs: Mapping[str, Any],
        advisor: Advisor,
    ) -> None:
        for kind, ports in (("input", model.inputs), ("output", model.outputs)):
            for port in ports:
                if port.kind != "tensor":
                    raise _unsupported(
                        f"the {kind} {port.name!r} is {'a' if port.kind == 'sequence' else 'an'} {port.kind}"
                    )
        pins = _pins(model.inputs, {name: _opened(shape) for name, shape in shapes.items()}, inputs)
        super().__init__(
            model, target=target, threads=threads, numerics=numerics, shapes=pins, advisor=advisor, lazy=True
        )
        self._open = {f"{name}.{axis}" for name, pin in pins.items() for axis, e in enumerate(pin) if e is ANY_SIZE}
        self._equations: defaultdict[frozenset[str], set[Dim]] = defaultdict(set)
        self.floors: dict[str, int] = {}
        self.follows_samples = False  # It serves only data that takes the same turns as the samples.
        self.outcomes: dict[Variant, list[Variant]] = {}  # For each variant that the inputs' shapes lead to.
        expectation = Expectation(model.inputs, pins, inputs)
        self._limit_open_sizes(expectation)
        with compiling() as scope:
            self._compile_up_front(expectation, scope)
            if not self.variants:
                raise InputError(
                    "the model refuses made-up data, and its shapes depend on data", "give sample `inputs`"
                )
            self.outcomes = {first: self.outcomes[first] for first in self.variants}
            self.variants = tuple(chain(*self.outcomes.values()))
            # Only now, since tracing is quick and may yet show that there are too many.
            regions = dict.fromkeys(region for variant in self.variants for region in variant.regions)
            self.executables = [region.executable for region in regions]

    def _limit_open_sizes(self, expectation: Expectation) -> None:
        names = list(dict.fromkeys(e.name or e.place for e in expectation.form().free if e.place in self._open))
        if len(names) > _MOST_OPEN_SIZES:
            raise InputError(
                f"an export can leave {_MOST_OPEN_SIZES} sizes unbounded, and the model has {len(names)}: "
                f"{', '.join(map(repr, names))}",
                _BOUND_THEM,
            )

    def _stored(self, form: Form, sizes: Sizes, advice: Advice, data: Data, done: Done, general: bool) -> None:
        """The cache holds no kernel's IR."""

    def _build(self, builder: VariantBuilder, specializer: Specializer, data: Data, done: Done) -> Variant:
        try:
            found = [self._as_tuned(builder, specializer) or specializer.specialize(_refuse_to_read, done)]
        except (InputError, ModelError) as error:
            if not _is_from_a_read(error):
                raise
            found = self._after_reads(builder, specializer, data)
        for variant in found:
            for name, position in variant.positions.items():
                if not isinstance(position, int):
                    raise _unsupported(f"the output {name!r} is no tensor")
        self._require_general(found[0])
        self.outcomes[found[0]] = found
        return found[0]

    def _after_reads(self, builder: VariantBuilder, specializer: Specializer, data: Data) -> list[Variant]:
        """What the samples lead to is found out on this CPU, which may not run the target's code."""
        form, sizes, advice = specializer.call
        general = not advice.is_tuned

        def replay(hints: Sizes) -> Variant:
            return builder.specializer(form, sizes, advice, general).replay(hints)

        local, local_advice = self._on_this_cpu
        first = replay(local.specializer(form, sizes, local_advice, general).specialize(data, {}).hints)
        if are_too_many(first):
            self.follows_samples = True
            return [first]
        return outcomes(first, replay)

    @cached
    def _on_this_cpu(self) -> tuple[VariantBuilder, Advice]:
        target = host.resolve_target()
        resources = Resources(Config(target, self.threads, FLOAT_ROUNDING), PackedWeights(), [])
        return VariantBuilder(self.model, resources), default_advisor(target, self.threads)({})

    def _require_general(self, variant: Variant) -> None:
        """Code for single values of an unbounded size can never serve them all."""
        slacks = {guard.slack for guard in variant.guards if not guard.nonzero}
        for guard in variant.guards:
            unbounded = sorted(guard.names & self._open_hints(variant).keys())
            if unbounded and not guard.nonzero and -guard.slack in slacks:
                self._equations[guard.names].add(guard.slack)
                if len(self._equations[guard.names]) > 2 * _MOST_SPECIAL_VALUES:  # Each is two inequalities.
                    raise ModelError(
                        f"the model needs other code for each value of {' and '.join(map(repr, unbounded))}, so an "
                        "export cannot leave that unbounded",
                        _BOUND_THEM,
                    )

    def _cover(self, coverage: SizeCoverage, variant: Variant) -> None:
        """Each stride of a network may leave a tensor empty or one wide at another small size, and so add a variant."""
        guards = dict.fromkeys(guard for each in self.outcomes[variant] for guard in each.entrance.guards)
        coverage.cover(variant.entrance._replace(guards=tuple(guards)))
        if variant is not self.variants[0]:
            return
        hints = self._open_hints(variant)
        steps = {name: [g for g in variant.guards if g.names == {name} and not g.holds({name: 2})] for name in hints}
        if math.prod(3 + len(own) for own in steps.values()) > _MOST_FOR_SMALL_SIZES:
            for name, own in steps.items():
                if own and hints[name] > 2:
                    floor = self.floors[name] = next(n for n in count(2) if all(g.holds({name: n}) for g in own))
                    below = Guard(floor - 1 - Symbol(name, None, -math.inf))
                    coverage.cover(Entrance((), variant.entrance.names, (below,)))

    def _open_hints(self, variant: Variant) -> dict[str, int]:
        """What the variant was traced for, by the name of each unbounded size."""
        twins = dict(variant.twins)
        sizes = enumerate(zip(variant.entrance.names, variant.form.free, variant.hints, strict=False))
        return {name: hint for n, (name, free, hint) in sizes if free.place in self._open and n not in twins}


def _pins(ports: Sequence[Port], shapes: Mapping[str, Any], inputs: Mapping[str, Any]) -> dict[str, Sequence[Any]]:
    """A shape for each input that a call gives."""
    expectation, pins = Expectation(ports, shapes, inputs), dict[str, Sequence[Any]]()
    for port in ports:
        if not expectation.is_left_out(port):
            if (pin := expectation.signature.expected(port, otherwise=ANY_SIZE)) is None:
                raise InputError(f"the model does not declare the rank of its input {port.name!r}", _BOUND_THEM)
            pins[port.name] = pin
    return pins


def _opened(shape: Any) -> Any:
    return [ANY_SIZE if extent is None else extent for extent in shape] if isinstance(shape, tuple | list) else shape


def _refuse_to_read(_: Leg) -> Sequence[Array]:
    raise _ReadError("a shape or a branch depends on the values of a tensor")


def _is_from_a_read(error: BaseException | None) -> bool:
    return error is not None and (isinstance(error, _ReadError) or _is_from_a_read(error.__context__))


def _unsupported(cause: str) -> ModelError:
    return ModelError(f"the model cannot be exported yet: {cause}", "run it with tilewright.compile")
