"""A schedule that the user writes is the one that runs, or is refused with its reason."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kernel_cases import FAMILIES, cases, schedules
from onnx_models import floats

import tilewright
from tilewright import TilewrightError
from tilewright.compiler.runtime.host import resolve_target
from tilewright.compiler.schedule.syntax import parse
from tilewright.notation import einsum, kernel

A, B = floats(13, 20), floats(20, 24)
TEXT = "tiles(i0=6 i1=all) parallel=1 grain=1; registers(i0=3 i1=8) vector=i1:4 unroll=2"


@kernel(a="float32[13, 20]", b=B)
def product(a, b):
    return einsum("mk,kn->mn", a, b)


def test_each_schedule_gives_its_own_loops_and_the_same_values():
    loops = {tilewright.compile(product).explain("loops")}
    for text in (TEXT, "tiles(i1=8 i0=all) serial; registers(i1=1 i0=1) depth=8 pack=w0"):
        model = tilewright.compile(product, schedule=text)
        np.testing.assert_allclose(model.run({"a": A})["out"], A @ B, atol=1e-5)
        assert "given" in model.explain() and model.explain("schedules").endswith(text)
        loops.add(model.explain("loops").partition("\n")[2])
    assert len(loops) == 3


def test_what_is_printed_can_be_given_back():
    printed = tilewright.compile(product).explain("schedules")
    again = tilewright.compile(product, schedule=printed).explain("schedules")
    assert again.splitlines()[1:] == printed.splitlines()[1:]


def test_a_list_overrules_some_of_several_kernels():
    both = kernel(a="float32[13, 20]", b=B)(lambda a, b: {"p": einsum("mk,kn->mn", a, b), "t": einsum("mk->k", a)})
    assert "2 kernels: 1 given, 1 default" in tilewright.compile(both, schedule=[TEXT, None]).explain()
    with pytest.raises(TilewrightError, match="got 1 schedule for 2 kernels"):
        tilewright.compile(both, schedule=TEXT)


@settings(max_examples=25)
@given(st.sampled_from(FAMILIES), st.data())
def test_every_schedule_reads_back_from_its_text(family, data):
    target = resolve_target(None)
    for launch in data.draw(cases(family, target)).program.launches:
        schedule = data.draw(schedules(launch.kernel, target))
        found = parse(str(schedule))
        assert (found.tile, found.parallel, found.stages) == (schedule.tile, schedule.parallel, schedule.stages)
        assert found.grain == schedule.grain or not schedule.parallel


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("tiles", "tile", "expected tiles(...)"),
        ("i0=6", "i0=-6", "'i0=-6' is no axis"),
        ("i0=6", "m=6", "tiles(...) must name each of the axes ['i0', 'i1'] once"),
        ("parallel=1", "parallel=3", "at most 2"),
        ("grain=1", "serial", "both serial and parallel"),
        ("unroll=2", "unrol=2", "'unrol' is none of unroll"),
        ("unroll=2", "unroll=2 unroll=4", "repeated"),
        ("unroll=2", "unroll=999", "unroll must be 1 to 64"),
        ("unroll=2", "pack=b", "['in0', 'w0']"),
        ("unroll=2", "; registers()", "the kernel has 1"),
        ("i1:4", "i1", "no valid value"),
        ("i1:4", "j:4", "one of ['i0', 'i1', 'r0']"),
        ("i1:4", "i1:3", "power of two"),
        ("i1=8", "i1=6", "part of a vector"),
        ("i0=3", "i0=all", "1 to 64 registers"),
    ],
)
def test_a_bad_schedule_is_refused_with_its_reason(old, new, message):
    with pytest.raises(TilewrightError) as caught:
        tilewright.compile(product, schedule=TEXT.replace(old, new))
    assert message in str(caught.value)


@pytest.mark.parametrize("schedule", [3, {"i0": 4}, [TEXT, 3]])
def test_a_schedule_is_text(schedule):
    with pytest.raises(TilewrightError, match="must be text"):
        tilewright.compile(product, schedule=schedule)
