import ctypes
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tilewright.compiler.backend import jit
from tilewright.compiler.presets import typical_target
from tilewright.compiler.runtime import host
from tilewright.compiler.runtime.library import Library
from tilewright.compiler.runtime.linker import link


def squares_plus(addend):
    return f"""
    define void @f(ptr %data) {{
      %x = load <16 x float>, ptr %data, align 4
      %y = call <16 x float> @llvm.fmuladd.v16f32(<16 x float> %x, <16 x float> %x, <16 x float> splat (float {addend}))
      store <16 x float> %y, ptr %data, align 4
      ret void
    }}"""


def run(addend, target):
    library = Library(link([jit.compile_object(squares_plus(float(addend)), target)]))
    data = np.arange(16, dtype=np.float32)
    ctypes.CFUNCTYPE(None, ctypes.c_void_p)(library["f"])(data.ctypes.data)
    return data.tolist()


@pytest.mark.parametrize("target", host.runnable_targets(), ids=lambda target: target.name)
def test_code_runs_on_every_target_of_this_cpu(target):
    assert run(2, target) == [x * x + 2 for x in range(16)]


@pytest.mark.parametrize(
    ("name", "present", "absent"),
    [("avx512", "zmm", "ymm"), ("avx2", "ymm", "zmm"), ("sse", "mulps", "vmulps"), ("neon", "fmla", "xmm")],
)
def test_any_target_compiles_to_its_own_instructions(name, present, absent):
    target = host.any_target(name)
    text = jit.assembly(squares_plus(2.0), target)
    assert present in text
    assert absent not in text
    assert jit.compile_object(squares_plus(2.0), target)


def test_threads_compile_and_load_at_once():
    with ThreadPoolExecutor(4) as threads:
        results = list(threads.map(lambda addend: run(addend, host.resolve_target()), range(12)))
    assert [result[0] for result in results] == list(range(12))


def test_faulty_ir_raises_instead_of_ending_the_process():
    target = host.resolve_target()
    with pytest.raises(RuntimeError, match="dominate"):
        jit.compile_object("define i32 @f() {\n%a = add i32 %b, 1\n%b = add i32 %a, 1\nret i32 %a\n}", target)
    unresolved = jit.compile_object(
        "declare void @nowhere()\ndefine void @f() {\ncall void @nowhere()\nret void\n}", target
    )
    with pytest.raises(AttributeError, match="nowhere"):
        Library(link([unresolved]))


def test_a_module_without_vectors_leaves_them_to_the_next():
    target = typical_target("simd128")
    jit.compile_object('define void @g() "target-features"="-simd128" { ret void }', target)
    assert "f32x4.mul" in jit.assembly(squares_plus(2.0), target)
