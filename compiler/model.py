"""A compiled model: finds the variant that serves a call, and compiles one where none does."""

from __future__ import annotations

import functools
import itertools
import time
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from tilewright.base.errors import InputError, TilewrightError
from tilewright.compiler import background
from tilewright.compiler.advice import Advice, Advisor, default_advisor
from tilewright.compiler.compiling import compiling
from tilewright.compiler.config import Config
from tilewright.compiler.frontend.load import OnnxModel
from tilewright.compiler.ir.dtype import Array
from tilewright.compiler.numerics import FLOAT_ROUNDING, Numerics
from tilewright.compiler.runtime import host
from tilewright.compiler.runtime.coverage import SizeCoverage
from tilewright.compiler.runtime.draws import RUN_NUMBER
from tilewright.compiler.runtime.expectation import Expectation
from tilewright.compiler.runtime.generality import is_made_for, is_worth_replacing
from tilewright.compiler.runtime.inputs import Given, Reader, Shape
from tilewright.compiler.runtime.limits import out_of_memory
from tilewright.compiler.runtime.outputs import Outputs
from tilewright.compiler.runtime.signature import Form, show
from tilewright.compiler.runtime.store import Resources, VariantCache
from tilewright.compiler.runtime.variant import REMEMBERED_SIZES, Data, Done, Sample, Sizes, Variant
from tilewright.compiler.runtime.weights import PackedWeights
from tilewright.compiler.target import Target

if TYPE_CHECKING:
    from tilewright.compiler.build.builder import VariantBuilder
    from tilewright.compiler.build.regions import CompiledRegion
    from tilewright.compiler.build.specialize import Specializer
    from tilewright.compiler.ir.program import Launch

MOST_VARIANTS = 32  # Of those compiled on demand. The one that was used longest ago makes room.
MOST_VARIANTS_UP_FRONT = 128
HOT_SECONDS = 1.0  # Of running on a stand-in. A short program ends before a compile would pay.
_NODES_PER_KERNEL = 3  # A guess, which only decides when the compile's workers start.
_OWN_GUARDS = "a variant must pass its guards on the call that it was traced for"


class _LateBuilder:
    """Imports the compiler on first use. Stored variants hold this and not their model, which a cycle would keep."""

    def __init__(self, model: OnnxModel, resources: Resources) -> None:
        self._model, self._resources = model, resources
        self._builder: VariantBuilder | None = None

    def get(self, compile_scope: ExitStack, generates_code: bool = True) -> VariantBuilder:
        from tilewright.compiler.build import builder, workers  # noqa: PLC0415 - a warm start does without

        expected_jobs = self._model.body.size // _NODES_PER_KERNEL if generates_code else 0
        compile_scope.enter_context(workers.hired(expected_jobs))
        self._builder = self._builder or builder.VariantBuilder(self._model, self._resources)
        return self._builder

    def retrace(self, form: Form, advice: Advice, hints: Sizes, picks: bytes, general: bool) -> list[CompiledRegion]:
        with compiling() as scope:
            return self.get(scope, generates_code=False).retrace(form, advice, hints, picks, general)


@dataclass
class _Wish:
    """For a variant that is made for some class of calls, which another has served for so many seconds."""

    seconds: float = 0
    is_granted: bool = False


class _Case(NamedTuple):
    """Inputs of certain shapes, and the variants that accept them, best first."""

    form: Form
    sizes: Sizes
    advice: Advice
    variants: tuple[Variant, ...]
    wish: _Wish | None


class CompiledModel:
    """`shapes` and the shapes of the sample `inputs` are fixed, but for sizes that are given as a `range`.

    If that leaves nothing open, the model compiles at once, unless it is `lazy`. Otherwise it compiles when a call
    passes the guards of no variant, which `on_miss="error"` forbids.

    What a call compiles is `general`, and so serves all later sizes. A variant that is specialized for sizes in much
    use follows in the background. Without `general`, each call waits for the variant that is made for it.
    """

    def __init__(
        self,
        model: OnnxModel,
        *,
        target: Target,
        threads: int,
        numerics: Numerics = FLOAT_ROUNDING,
        shapes: Mapping[str, Any] | None = None,
        inputs: Mapping[str, Any] | None = None,
        advisor: Advisor | None = None,
        on_miss: str = "compile",
        lazy: bool = False,
        general: bool = True,
        weights: PackedWeights | None = None,
    ) -> None:
        if on_miss not in ("compile", "error"):
            raise InputError(f"on_miss must be 'compile' or 'error', not {on_miss!r}")
        self.model, self.target, self.threads, self.on_miss = model, target, threads, on_miss
        self.numerics, self._general = numerics, general
        self.variants: tuple[Variant, ...] = ()
        self.compiles = 0  # Those in the background do not count.
        self._advisor = advisor or default_advisor(target, threads)
        resources = Resources(Config(target, threads, numerics), weights or PackedWeights(), [])
        self._builder = _LateBuilder(model, resources)
        self._store = VariantCache(model.name, model.digest, resources, self._builder.retrace)
        self._runs = itertools.count()
        self._reader = Reader(model.inputs)
        self._cases: dict[Given, _Case] = {}
        self._wishes: defaultdict[Hashable, _Wish] = defaultdict(_Wish)
        expectation = Expectation(model.inputs, {} if shapes is None else shapes, {} if inputs is None else inputs)
        self._signature = expectation.signature
        if on_miss == "error" and expectation.open_inputs:
            raise InputError(
                f"on_miss='error' needs every input's sizes, and lacks them for {', '.join(expectation.open_inputs)}",
                "give a size or a range for each dimension in `shapes`",
            )
        if not lazy and not expectation.open_inputs:
            host.require_runnable(target)
            with compiling() as scope:
                self._compile_up_front(expectation, scope)

    def run(self, inputs: Mapping[str, Any], out: Mapping[str, Array] | None = None) -> Outputs:
        """New arrays, in the order of the model's outputs. Those named in `out` are written there instead."""
        try:
            arrays, given = self._reader.read(inputs)
            case = self._cases.get(given) or self._new_case(given)
            if case.wish is None:
                return self._run(case, arrays, out)
            if case.wish.seconds >= HOT_SECONDS and not case.wish.is_granted:
                self._grant(case, case.wish, arrays)
            start = time.perf_counter()
            outputs = self._run(case, arrays, out)
            case.wish.seconds += time.perf_counter() - start
        except MemoryError:
            raise out_of_memory() from None
        return outputs

    def settle(self, inputs: Mapping[str, Any]) -> None:
        """Compile now what calls like this one would get after a while: the fastest variant for their sizes."""
        arrays, given = self._reader.read(inputs)
        case = self._cases.get(given) or self._new_case(given)
        self._specialize(case, arrays)

    def variant_for(self, inputs: Mapping[str, Any]) -> Variant:
        """The one that `run` uses for these inputs."""
        return self._find(inputs)[0]

    def samples_for(self, inputs: Mapping[str, Any]) -> list[Sample]:
        """What each region of that variant runs on."""
        return self._find(inputs)[1]

    def profile(self, inputs: Mapping[str, Any]) -> list[tuple[Launch, float]]:
        """The seconds that each launch of each region takes in one run."""
        timed: list[tuple[Launch, float]] = []
        for sample in self.samples_for(inputs):
            executable = sample.region.executable
            timed += zip(executable.launches, executable.profile(sample.inputs, sample.sizes), strict=True)
        return timed

    def sketch(self, inputs: Mapping[str, Any], advice: Advice | None = None) -> list[Sample]:
        """Each region's program at these very sizes, with its inputs. Only regions that end in a read are built."""
        arrays, given = self._reader.read(inputs)
        form, sizes = self._signature.match(given)
        done: Done = {}
        with compiling() as scope:
            builder = self._builder.get(scope, generates_code=False)
            specializer = builder.specializer(form, sizes, advice or self._advice(form, sizes))
            samples = specializer.specialize(lambda _: arrays, done).samples(arrays, sizes, done)
        assert samples is not None
        return samples

    def _run(self, case: _Case, arrays: list[Array], out: Mapping[str, Array] | None) -> Outputs:
        done: Done = {RUN_NUMBER: next(self._runs)}
        for variant in case.variants:
            if (outputs := variant.run(arrays, case.sizes, done, out)) is not None:
                variant.last_used = self.compiles
                return outputs
        for variant in self._after_miss(case, arrays, done):
            if (outputs := variant.run(arrays, case.sizes, done, out)) is not None:
                return outputs
        raise AssertionError(_OWN_GUARDS)

    def _grant(self, case: _Case, wish: _Wish, arrays: Sequence[Array]) -> None:
        """The caller may change its arrays, which the trace needs only if shapes depend on data."""
        reads = any(len(variant.legs) > 1 for variant in case.variants)
        copies = [array.copy() for array in arrays] if reads else []

        def specialize() -> None:
            with suppress(TilewrightError):  # The variant that serves now goes on serving.
                self._specialize(case, copies)

        wish.is_granted = True
        background.start(specialize)

    def _specialize(self, case: _Case, arrays: Sequence[Array]) -> None:
        form, sizes, advice = case.form, case.sizes, case.advice
        done: Done = {}
        with compiling() as scope:
            known = [each for each in self._accepting(form, sizes, advice) if is_made_for(each, sizes, advice)]
            if any(variant.serves(lambda _: arrays, sizes, done) for variant in known):
                return
            new = self._stored(form, sizes, advice, lambda _: arrays, done, general=False)
            if new is None:
                builder = self._builder.get(scope)
                new = self._build(builder, builder.specializer(form, sizes, advice), lambda _: arrays, done)
            self._add(new)

    def _find(self, inputs: Mapping[str, Any]) -> tuple[Variant, list[Sample]]:
        arrays, given = self._reader.read(inputs)
        case = self._cases.get(given) or self._new_case(given)
        if case.wish is not None and case.advice.is_tuned:  # Whoever inspects a tuned model wants its tuned kernels.
            self._specialize(case, arrays)
            case = self._new_case(given)
        done: Done = {}
        for variant in itertools.chain(case.variants, self._after_miss(case, arrays, done)):
            if (samples := variant.samples(arrays, case.sizes, done)) is not None:
                return variant, samples
        raise AssertionError(_OWN_GUARDS)

    def _new_case(self, given: Given) -> _Case:
        if len(self._cases) >= REMEMBERED_SIZES:
            self._cases = {}
        cases = self._cases  # Taken first: if another thread adds a variant meanwhile, this table is dropped.
        form, sizes = self._signature.match(given)
        ports = zip(self.model.inputs, given, strict=True)
        advice = self._advisor({port.name: shape for port, shape in ports if isinstance(shape, tuple)})
        variants = tuple(self._accepting(form, sizes, advice))
        wish = None
        if self._general and self.on_miss == "compile" and variants and is_worth_replacing(variants[0], sizes, advice):
            wish = self._wishes[form, advice, tuple([min(size, 2) for size in sizes])]
        case = cases[given] = _Case(form, sizes, advice, variants, wish)
        return case

    def _accepting(self, form: Form, sizes: Sizes, advice: Advice) -> list[Variant]:
        """Best first. One on other advice stands in, so that no call waits for a compile."""
        known = [variant for variant in self.variants if self._general or variant.is_kept or variant.advice is advice]
        accepting = [variant for variant in known if variant.form == form and variant.accepts(sizes)]
        return sorted(accepting, key=lambda each: (not is_made_for(each, sizes, advice), each.advice is not advice))

    def _advice(self, form: Form, sizes: Sizes) -> Advice:
        return self._advisor(self._tensor_shapes(form, sizes))

    def _tensor_shapes(self, form: Form, sizes: Sizes) -> dict[str, Shape]:
        ports = zip(self.model.inputs, form.shapes(sizes), strict=True)
        return {port.name: shapes[0] for port, shapes in ports if shapes and not port.holds_sequence}

    def _after_miss(self, case: _Case, arrays: Sequence[Array], done: Done) -> Iterator[Variant]:
        """The variants that other threads have made since the case was, and last a new one for this very call."""
        if self.on_miss == "error":
            shapes = ", ".join(f"{name!r} {show(s)}" for name, s in self._tensor_shapes(case.form, case.sizes).items())
            cause = "the shapes that this data leads to" if case.variants else f"the inputs {shapes}"
            raise InputError(
                f"nothing was compiled for {cause}, and on_miss='error' forbids compiling now",
                "cover them with ranges in `shapes` and sample `inputs`, or use on_miss='compile'",
            )
        form, sizes, advice, tried = case.form, case.sizes, case.advice, set(case.variants)
        while True:
            with compiling() as scope:
                untried = [variant for variant in self._accepting(form, sizes, advice) if variant not in tried]
                if not untried:
                    new = self._for_call(scope, case, lambda _: arrays, done)
                    self.compiles += 1
                    self._add(new)
                    break
            tried.update(untried)
            yield from untried
        yield new

    def _for_call(self, scope: ExitStack, case: _Case, data: Data, done: Done) -> Variant:
        """A tuned model starts on its tuned kernels. A general variant goes into the cache, ready for other sizes."""
        form, sizes, advice = case.form, case.sizes, case.advice
        others = [variant.advice for variant in self.variants if self._general]
        for each in dict.fromkeys([advice, *others]):
            if stored := self._stored(form, sizes, each, data, done, self._general):
                return stored
        builder = self._builder.get(scope)
        is_first = not any(variant.form == form for variant in self.variants)
        if not (advice.is_tuned and is_first):
            general = self._generalize(builder, form, sizes, advice, data, done)
            return general or self._build(builder, builder.specializer(form, sizes, advice), data, done)
        if form.free:
            self._generalize(builder, form, sizes, advice, data, done)
        return self._build(builder, builder.specializer(form, sizes, advice), data, done)

    def _stored(
        self,
        form: Form,
        sizes: Sizes,
        advice: Advice,
        data: Data,
        done: Done,
        general: bool,
    ) -> Variant | None:
        host.require_runnable(self.target)
        for stored in self._store.find(form, sizes, advice, general):
            with suppress(InputError):  # The specializer meets it again, and learns which other sizes would.
                if stored.serves(data, sizes, done):
                    return stored
        return None

    def _generalize(
        self, builder: VariantBuilder, form: Form, sizes: Sizes, advice: Advice, data: Data, done: Done
    ) -> Variant | None:
        """None if that fails. The model may need to know that some size is 1, or else it fails again when it does."""
        if not self._general:
            return None
        try:
            return self._build(builder, builder.specializer(form, sizes, advice, general=True), data, done)
        except TilewrightError:
            return None

    def _build(self, builder: VariantBuilder, specializer: Specializer, data: Data, done: Done) -> Variant:
        variant = self._as_tuned(builder, specializer) or specializer.specialize(data, done)
        _ = variant.legs[-1].linked
        builder.store(variant, self._store)
        return variant

    def _as_tuned(self, builder: VariantBuilder, specializer: Specializer) -> Variant | None:
        """The variant for the sizes that the advice was tuned at, if it serves these too."""
        if specializer.general:
            return None
        form, sizes, advice = specializer.call
        hints = builder.tuned_sizes(form, sizes, advice)
        if hints == sizes or any(is_made_for(known, hints, advice) for known in self._accepting(form, hints, advice)):
            return None
        variant = builder.without_data(form, hints, advice)
        return variant if variant and variant.accepts(sizes) else None

    def _add(self, variant: Variant) -> None:
        variant.last_used = self.compiles
        on_demand = sorted((known for known in self.variants if not known.is_kept), key=lambda known: -known.last_used)
        dropped = on_demand[MOST_VARIANTS - 1 :]
        self.variants = (*(known for known in self.variants if known not in dropped), variant)
        self._cases = {}

    def _compile_up_front(self, expectation: Expectation, scope: ExitStack) -> None:
        """Ranges that are independent here may not be so in the model, so sizes that it refuses are passed over."""
        form, coverage = expectation.coverage()
        refusals: list[InputError] = []

        def keep(sizes: Sizes) -> None:
            if len(self.variants) + len(refusals) >= MOST_VARIANTS_UP_FRONT:
                raise InputError(
                    f"the ranges of sizes need more than {MOST_VARIANTS_UP_FRONT} variants of this model",
                    "narrower ranges in `shapes`, or ranges with a step",
                )
            advice, data = self._advice(form, sizes), functools.partial(expectation.data, form, sizes)
            general = self._general and not advice.is_tuned and not coverage.is_all_large
            variant = self._stored(form, sizes, advice, data, {}, general)
            if variant is None and general:
                variant = self._generalize(self._builder.get(scope), form, sizes, advice, data, {})
            if variant is None:
                builder = self._builder.get(scope)
                specializer = builder.specializer(form, sizes, advice)
                try:
                    variant = self._build(builder, specializer, data, {})
                except InputError as error:
                    refusals.append(error)
                    coverage.cover(specializer.entrance)
                    return
            variant.is_kept = True
            self.compiles += 1
            self._add(variant)
            self._cover(coverage, variant)

        while (sizes := coverage.uncovered()) is not None:
            keep(sizes)
        for sizes in coverage.landmarks():
            advice = self._advice(form, sizes)
            accepting = self._accepting(form, sizes, advice)
            if accepting and accepting[0].advice is not advice:
                keep(sizes)
        if not self.variants and (self.on_miss == "error" or not expectation.has_made_up_data):
            raise refusals[0]

    def _cover(self, coverage: SizeCoverage, variant: Variant) -> None:
        coverage.cover(variant.entrance)
