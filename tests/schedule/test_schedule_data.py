"""Schedules are data: they survive storage, and damaged ones never reach code generation."""

import contextlib
import itertools
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kernel_cases import FAMILIES, cases, product, schedules

from tilewright.compiler.lower.lower import lower
from tilewright.compiler.runtime.host import any_target
from tilewright.compiler.schedule.default import default_schedule
from tilewright.compiler.schedule.estimate import estimate
from tilewright.compiler.schedule.schedule import Schedule, ScheduleError
from tilewright.compiler.schedule.space import Space
from tilewright.compiler.schedule.validation import validate

TARGETS = st.sampled_from([any_target(name) for name in ("avx512", "avx2", "sse", "neon")])
JUNK = [-1, 0, 3, 10**6, 10**30, 1.5, None, True, "i0", "nope", [], [[]], [["i0"]], {}, ["w0", "w0"]]


def kernel_from(data, family, target):
    launches = data.draw(cases(family, target)).program.launches
    return max((launch.kernel for launch in launches), key=lambda kernel: kernel.flops)


@settings(max_examples=40)
@given(st.sampled_from(FAMILIES), TARGETS, st.data())
def test_every_point_of_a_space_is_legal_and_survives_storage(family, target, data):
    kernel = kernel_from(data, family, target)
    space = Space(kernel, target, 4)
    schedule = space.schedule({knob: data.draw(st.integers(0, len(each) - 1)) for knob, each in space.knobs.items()})
    validate(kernel, schedule, target)
    assert Schedule.from_json(schedule.to_json()) == schedule
    assert estimate(kernel, schedule, target, 4).cycles > 0


@settings(max_examples=25)
@given(st.sampled_from(FAMILIES), TARGETS, st.data())
def test_the_default_spills_no_accumulator(family, target, data):
    kernel = kernel_from(data, family, target)
    assert estimate(kernel, default_schedule(kernel, target, 2), target, 2).registers <= 1


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


@settings(max_examples=12)
@given(TARGETS, st.data())
def test_a_damaged_schedule_is_refused_or_else_lowers(target, data):
    kernel = kernel_from(data, product, target)
    text = data.draw(schedules(kernel, target)).to_json()
    accepted = []
    for number, junk in itertools.product(range(len(list(places(json.loads(text))))), JUNK):
        fields = json.loads(text)
        holder, key = list(places(fields))[number]
        holder[key] = junk
        with contextlib.suppress(ScheduleError):
            schedule = Schedule.from_json(json.dumps(fields))
            validate(kernel, schedule, target)
            accepted.append((key, junk, schedule))
    assert ("grain", 3) in [(key, junk) for key, junk, _ in accepted]
    assert not [junk for _, junk, _ in accepted if junk in (-1, 10**30, 1.5, None, "nope")]
    for _, _, schedule in data.draw(st.lists(st.sampled_from(accepted), min_size=3, max_size=3)):
        assert lower(kernel, schedule, target).program.body


@pytest.mark.parametrize("text", ["", "null", "[]", '{"format": 2}', "[" * 10**5, '{"format": 1, "stages": [1]}'])
def test_text_that_is_no_schedule_is_refused(text):
    with pytest.raises(ScheduleError):
        Schedule.from_json(text)
