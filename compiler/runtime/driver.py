"""The driver: native code that runs a whole region in one call, with the GIL released.

What is generated for a region is a *script*: 64-bit words for a small register machine, which computes sizes and
addresses and launches kernels. An instruction costs nanoseconds, and a script takes no time in LLVM however long it is.
The machine itself is compiled once for this process, together with the thread pool, and again into each export.
"""

from __future__ import annotations

import ctypes
import functools
import os
import threading
from collections.abc import Callable
from enum import IntEnum, auto

from tilewright.compiler.backend import jit
from tilewright.compiler.runtime import cache, host
from tilewright.compiler.runtime.pool import pool_ir


class Op(IntEnum):
    """Each is followed by four operands `d, a, b, c`. They number registers, but for those marked `#`."""

    RETURN = auto()
    SET = auto()  # d = #a
    ARGUMENT = auto()  # d = the address of the call's array #a
    IMPORT = auto()  # d = the address of the weight that the linker has put down as #a
    LOAD = auto()  # d = the word at a + #b
    LOAD_ADDRESS = auto()  # d = the pointer at a + #b, which may be narrower than a word
    LOAD_BYTE = auto()  # d = the byte at a
    STORE = auto()  # The word at a + #b = d
    MULTIPLY_ADD = auto()  # d = a * b + c, or return OVERFLOW
    DIVIDE = auto()  # d = a // max(b, 1)
    LEAST = auto()  # d = min(a, b)
    GREATEST = auto()  # d = max(a, b)
    JUMP = auto()  # Go #d words on, or back, if a >= b.
    REQUIRE = auto()  # Return #d if a < 0.
    RESERVE = auto()  # Return -a if the arena has fewer than a bytes.
    COPY = auto()  # Copy b bytes from address a to address d.
    ZERO = auto()  # Clear a bytes at address d.
    LAP = auto()  # Add the nanoseconds since the last lap to word #a at address d.
    # Run the kernel at #a with b tasks and #c buffers; if it faults, return #d << 32 | status. More operands follow:
    # #grain, #threads, #count, and that many registers, which hold the buffers and then the sizes.
    LAUNCH = auto()


class Fixed(IntEnum):
    """Registers with a fixed meaning. The registers lie at the start of the arena."""

    ARENA = 0
    SCRATCH = 1
    SCRATCH_STRIDE = 2
    CLOCK = 3


OVERFLOW = -(2**63)

# A script starts with the bytes that its registers and a launch's arguments take, and the offset of those arguments.
HEADER_WORDS = 2

Drive = Callable[[int, int, int, int], int]


def _read(name: str, operand: str) -> str:
    return f"%{name}.at = getelementptr i64, ptr %arena, i64 %{operand}\n  %{name} = load i64, ptr %{name}.at"


def _word(name: str, position: int) -> str:
    return f"%{name}.at = getelementptr i64, ptr %pc, i64 {position}\n  %{name} = load i64, ptr %{name}.at"


def _place(name: str) -> str:
    """The address a + #b."""
    return f"""{_read(f"{name}.a", "a")}
  %{name}.base = inttoptr i64 %{name}.a to ptr
  %{name}.place = getelementptr i8, ptr %{name}.base, i64 %b"""


def _fixed(register: Fixed) -> str:
    return f"%{register.name} = getelementptr i64, ptr %arena, i64 {register}"


def _extreme(op: Op, intrinsic: str) -> str:
    name = op.name.lower()
    return f"""{op.name}:
  {_read(f"{name}.a", "a")}
  {_read(f"{name}.b", "b")}
  %{name} = call i64 @llvm.{intrinsic}.i64(i64 %{name}.a, i64 %{name}.b)
  store i64 %{name}, ptr %result
  br label %next"""


_NEWLINE = "\n  "

# Whoever embeds it defines @argument and @imported for the instructions of those names, @copy, @clear, and the pool's
# @launch and @nanoseconds.
MACHINE = f"""
declare double @llvm.fabs.f64(double)
declare i64 @llvm.smin.i64(i64, i64)
declare i64 @llvm.smax.i64(i64, i64)

; Returns 0, a fault, OVERFLOW, or minus the bytes of arena that it needs, in which case it has launched nothing.
define i64 @tilewright_drive(ptr %script, ptr %arguments, ptr %arena, i64 %capacity) {{
entry:
  %header = load [2 x i64], ptr %script
  %frame = extractvalue [2 x i64] %header, 0
  %cramped = icmp sgt i64 %frame, %capacity
  br i1 %cramped, label %short, label %start
short:
  %needed = phi i64 [%frame, %entry], [%reserve.a, %RESERVE]
  %request = sub i64 0, %needed
  ret i64 %request
start:
  {_NEWLINE.join(map(_fixed, Fixed))}
  %arena.word = ptrtoint ptr %arena to i64
  store i64 %arena.word, ptr %ARENA
  %block = extractvalue [2 x i64] %header, 1
  %buffers = getelementptr i8, ptr %arena, i64 %block
  %first = getelementptr i64, ptr %script, i64 {HEADER_WORDS}
  br label %fetch
next:
  br label %fetch
fetch:
  %pc = phi ptr [%first, %start], [%following, %next], [%jump.target, %JUMP], [%launch.end, %call]
  {_NEWLINE.join(_word(name, position) for position, name in enumerate(["op", "d", "a", "b", "c"]))}
  %following = getelementptr i64, ptr %pc, i64 5
  %result = getelementptr i64, ptr %arena, i64 %d
  switch i64 %op, label %RETURN [{" ".join(f"i64 {op}, label %{op.name}" for op in Op)}]
RETURN:
  ret i64 0
SET:
  store i64 %a, ptr %result
  br label %next
ARGUMENT:
  %array = call i64 @argument(ptr %arguments, i64 %a)
  store i64 %array, ptr %result
  br label %next
IMPORT:
  %weight = call i64 @imported(ptr %arguments, i64 %a)
  store i64 %weight, ptr %result
  br label %next
LOAD:
  {_place("load")}
  %load.value = load i64, ptr %load.place
  store i64 %load.value, ptr %result
  br label %next
LOAD_ADDRESS:
  {_place("address")}
  %address.pointer = load ptr, ptr %address.place
  %address.value = ptrtoint ptr %address.pointer to i64
  store i64 %address.value, ptr %result
  br label %next
STORE:
  {_place("store")}
  %store.value = load i64, ptr %result
  store i64 %store.value, ptr %store.place
  br label %next
LOAD_BYTE:
  {_read("byte.a", "a")}
  %byte.place = inttoptr i64 %byte.a to ptr
  %byte.narrow = load i8, ptr %byte.place
  %byte.value = zext i8 %byte.narrow to i64
  store i64 %byte.value, ptr %result
  br label %next
MULTIPLY_ADD:
  {_read("sum.a", "a")}
  {_read("sum.b", "b")}
  {_read("sum.c", "c")}
  %product = mul i64 %sum.a, %sum.b
  %sum = add i64 %product, %sum.c
  store i64 %sum, ptr %result
  ; A sum that wrapped is 2**64 or more from its estimate. LLVM's own check calls a library on 32-bit targets.
  {_NEWLINE.join(f"%{name}.real = sitofp i64 %{name} to double" for name in ("sum.a", "sum.b", "sum.c", "sum"))}
  %product.real = fmul double %sum.a.real, %sum.b.real
  %estimate = fadd double %product.real, %sum.c.real
  %error = fsub double %estimate, %sum.real
  %distance = call double @llvm.fabs.f64(double %error)
  %wrapped = fcmp ogt double %distance, {2**63}.0
  br i1 %wrapped, label %overflow, label %next
overflow:
  ret i64 {OVERFLOW}
DIVIDE:
  {_read("divide.a", "a")}
  {_read("divide.b", "b")}
  %divisor = call i64 @llvm.smax.i64(i64 %divide.b, i64 1)
  %truncated = sdiv i64 %divide.a, %divisor
  %remainder = srem i64 %divide.a, %divisor
  %borrow = ashr i64 %remainder, 63
  %quotient = add i64 %truncated, %borrow
  store i64 %quotient, ptr %result
  br label %next
{_extreme(Op.LEAST, "smin")}
{_extreme(Op.GREATEST, "smax")}
JUMP:
  {_read("jump.a", "a")}
  {_read("jump.b", "b")}
  %jump.target = getelementptr i64, ptr %pc, i64 %d
  %jump.taken = icmp sge i64 %jump.a, %jump.b
  br i1 %jump.taken, label %fetch, label %next
REQUIRE:
  {_read("require.a", "a")}
  %unmet = icmp slt i64 %require.a, 0
  br i1 %unmet, label %refuse, label %next
refuse:
  ret i64 %d
RESERVE:
  {_read("reserve.a", "a")}
  %lacking = icmp sgt i64 %reserve.a, %capacity
  br i1 %lacking, label %short, label %next
COPY:
  {_read("copy.a", "a")}
  {_read("copy.b", "b")}
  %copy.source = inttoptr i64 %copy.a to ptr
  %copy.target = load ptr, ptr %result
  call void @copy(ptr %copy.target, ptr %copy.source, i64 %copy.b)
  br label %next
ZERO:
  {_read("zero.a", "a")}
  %zero.target = load ptr, ptr %result
  call void @clear(ptr %zero.target, i64 %zero.a)
  br label %next
LAP:
  %now = call i64 @nanoseconds()
  %then = load i64, ptr %CLOCK
  store i64 %now, ptr %CLOCK
  %lap = sub i64 %now, %then
  %laps = load ptr, ptr %result
  %lap.place = getelementptr i64, ptr %laps, i64 %a
  %lap.before = load i64, ptr %lap.place
  %lap.after = add i64 %lap.before, %lap
  store i64 %lap.after, ptr %lap.place
  br label %next
LAUNCH:
  {_word("grain", 5)}
  {_word("threads", 6)}
  {_word("count", 7)}
  %listed = getelementptr i64, ptr %pc, i64 8
  br label %gather
gather:
  %position = phi i64 [0, %LAUNCH], [%further, %pass]
  %launch.end = getelementptr i64, ptr %listed, i64 %position
  %gathered = icmp eq i64 %position, %count
  br i1 %gathered, label %call, label %pass
pass:
  %register = load i64, ptr %launch.end
  {_read("argument", "register")}
  %argument.place = getelementptr i64, ptr %buffers, i64 %position
  store i64 %argument, ptr %argument.place
  %further = add i64 %position, 1
  br label %gather
call:
  {_read("tasks", "b")}
  %kernel = inttoptr i64 %a to ptr
  %sizes = getelementptr i64, ptr %buffers, i64 %c
  %scratch = load ptr, ptr %SCRATCH
  %stride = load i64, ptr %SCRATCH_STRIDE
  %status = call i32 @launch(ptr %kernel, ptr %buffers, ptr %sizes, i64 %tasks, i64 %grain, i64 %threads,
                             ptr %scratch, i64 %stride)
  %fine = icmp eq i32 %status, 0
  br i1 %fine, label %fetch, label %fault
fault:
  %fault.launch = shl i64 %d, 32
  %fault.status = zext i32 %status to i64
  %fault.both = or i64 %fault.launch, %fault.status
  ret i64 %fault.both
}}
"""

_LIBC_MEMORY = """
declare void @llvm.memmove.p0.p0.i64(ptr, ptr, i64, i1)

define internal void @copy(ptr %target, ptr %source, i64 %bytes) {
  call void @llvm.memmove.p0.p0.i64(ptr %target, ptr %source, i64 %bytes, i1 false)
  ret void
}

define internal void @clear(ptr %target, i64 %bytes) {
  call void @llvm.memset.p0.i64(ptr %target, i8 0, i64 %bytes, i1 false)
  ret void
}
"""

# Here the arguments are a tuple of NumPy arrays. Macros in every extension module compile to the offsets of a tuple's
# items and of an array's data, so they are fixed. Following them natively saves a microsecond for each array.
_PYTHON_ARGUMENTS = f"""
define internal i64 @argument(ptr %tuple, i64 %position) {{
  %items = getelementptr i8, ptr %tuple, i64 {tuple.__basicsize__}
  %item = getelementptr ptr, ptr %items, i64 %position
  %array = load ptr, ptr %item
  %field = getelementptr i8, ptr %array, i64 {object.__basicsize__}
  %data = load i64, ptr %field
  ret i64 %data
}}

define internal i64 @imported(ptr %tuple, i64 %address) {{
  ret i64 %address
}}
"""

_LOADING = threading.Lock()
os.register_at_fork(before=_LOADING.acquire, after_in_parent=_LOADING.release, after_in_child=_LOADING.release)


def hosted_machine(architecture: str) -> str:
    """The machine on a system with a C library. It still lacks `@argument` and `@imported`."""
    return pool_ir(architecture) + _LIBC_MEMORY + MACHINE


def driver_ir(architecture: str) -> str:
    return hosted_machine(architecture) + _PYTHON_ARGUMENTS


def load_driver() -> Drive:
    """`drive(script, id(arrays), arena, capacity)`."""
    with _LOADING:
        address = _library()["tilewright_drive"]
    return ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_void_p] * 4)(address)


@functools.cache
def _library() -> jit.Library:
    """There is one in a process, and it is never unloaded: the pool's workers live in it."""
    target = host.resolve_target()
    ir = driver_ir(target.architecture)
    image = cache.fetch(cache.digest(ir, target.key), lambda: jit.compile_object(ir, target))
    library = jit.Library([image], ["tilewright_drive", "tilewright_forget_workers"])
    os.register_at_fork(after_in_child=ctypes.CFUNCTYPE(None)(library["tilewright_forget_workers"]))
    return library
