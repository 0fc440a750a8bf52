"""Whatever the schedule, a kernel computes the same values and touches no byte outside its buffers."""

import ctypes
import mmap

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from kernel_cases import FAMILIES, assert_right, cases, examples, in_turns, run, schedules

from tilewright.compiler.build.kernel import CompiledKernel
from tilewright.compiler.runtime.host import runnable_targets
from tilewright.compiler.schedule.space import Space

LIBC = ctypes.CDLL(None)


def fenced(array, at_end):
    """A copy that ends, or begins, right at a page which no access survives."""
    inner = -(-max(array.nbytes, 1) // mmap.PAGESIZE) * mmap.PAGESIZE
    pages = np.frombuffer(mmap.mmap(-1, inner + 2 * mmap.PAGESIZE), np.uint8)
    for fence in (0, mmap.PAGESIZE + inner):
        assert LIBC.mprotect(ctypes.c_void_p(pages.ctypes.data + fence), ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    start = mmap.PAGESIZE + (inner - array.nbytes if at_end else 0)
    copy = pages[start : start + array.nbytes].view(array.dtype)
    copy[:] = array
    return copy


def run_fenced(case, target, schedule_for):
    def launch(kernel, sizes, arrays):
        compiled = CompiledKernel(kernel, schedule_for(kernel), target, 2, sizes, use_cache=False)
        for at_end in (False, True):
            copies = [fenced(array, at_end) for array in compiled.pack(arrays)]
            assert compiled.launch(copies, fenced(np.full(compiled.scratch_bytes, 255, np.uint8), at_end)) == 0
        for buffer, array, copy in zip(kernel.buffers, arrays, copies, strict=True):
            if buffer.role == "output":
                array[:] = copy

    assert_right(case, run(case, launch))


@pytest.mark.parametrize(("family", "target"), in_turns(FAMILIES, runnable_targets(), lambda target: target.name))
@examples(6)
@given(data=st.data())
def test_any_legal_schedule_is_right_and_stays_in_bounds(family, target, data):
    run_fenced(data.draw(cases(family, target)), target, lambda kernel: data.draw(schedules(kernel, target)))


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.__name__)
@examples(6)
@given(data=st.data())
def test_any_point_of_the_search_space_is_right_and_stays_in_bounds(family, data):
    target = data.draw(st.sampled_from(runnable_targets()))

    def schedule_for(kernel):
        space = Space(kernel, target, 2)
        return space.schedule({knob: data.draw(st.integers(0, len(each) - 1)) for knob, each in space.knobs.items()})

    run_fenced(data.draw(cases(family, target)), target, schedule_for)
