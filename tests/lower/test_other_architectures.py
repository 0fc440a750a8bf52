"""The same lowering gives right code for other architectures, under the default schedule and under any other."""

import pytest
from emulators import launch_emulated
from hypothesis import given, settings
from hypothesis import strategies as st
from kernel_cases import FAMILIES, assert_right, cases, in_turns, run, schedules

from tilewright.compiler.presets import typical_target
from tilewright.compiler.schedule.default import default_schedule


def check_emulated(family, target, data):
    def launch(kernel, sizes, arrays):
        is_default = data.draw(st.booleans())
        schedule = default_schedule(kernel, target, 1) if is_default else data.draw(schedules(kernel, target))
        launch_emulated(kernel, schedule, target, sizes, arrays)

    case = data.draw(cases(family, target))
    assert_right(case, run(case, launch))


@pytest.mark.parametrize(("family", "name"), in_turns(FAMILIES, ["neon", "rvv", "simd128"], str))
@settings(max_examples=3)
@given(data=st.data())
def test_kernels_are_right_under_emulation(family, name, data):
    check_emulated(family, typical_target(name), data)
