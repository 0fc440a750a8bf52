"""`@cpu_suffices`, which says whether the CPU at hand has a target's features. It uses none of them itself."""

from __future__ import annotations

from collections.abc import Iterable

from tilewright.compiler.target import ARCHITECTURES, Target

# For each feature: the value to ask, and the bits that it must have. %xcr0 has the registers that the system saves.
_YMM, _ZMM = ("xcr0", 0b110), ("xcr0", 0b11100110)
_X86 = {
    "sse4.2": [("ecx1", 1 << 20 | 1 << 23)],  # LLVM takes it to bring POPCNT.
    "fma": [("ecx1", 1 << 12), _YMM],
    "f16c": [("ecx1", 1 << 29), _YMM],
    "avx2": [("ecx1", 1 << 28), ("ebx7", 1 << 5), _YMM],
    "avxvnni": [("eax7.1", 1 << 4)],
    "avx512f": [("ebx7", 1 << 16), _ZMM],
    "avx512dq": [("ebx7", 1 << 17)],
    "avx512bw": [("ebx7", 1 << 30)],
    "avx512vl": [("ebx7", 1 << 31)],
    "avx512vnni": [("ecx7", 1 << 11)],
    "avx512bf16": [("eax7.1", 1 << 5)],
}
_HWCAP = {"neon": 1 << 1, "dotprod": 1 << 20, "v": 1 << 21}  # Linux's bits.
_AT_HWCAP = 16

# LLVM has no intrinsic for CPUID, and llvmlite no assembler for another CPU than its own.
_CPUID = {
    "push rbx": "53",
    "mov r8, rdx": "4989d0",
    "mov eax, edi": "89f8",
    "mov ecx, esi": "89f1",
    "cpuid": "0fa2",
    "mov [r8], eax": "418900",
    "mov [r8+4], ebx": "41895804",
    "mov [r8+8], ecx": "41894808",
    "pop rbx": "5b",
    "ret": "c3",
}


def baseline(target: Target) -> str:
    """The attributes of a function that has to run on every CPU of the architecture."""
    features = ",".join(f"+{feature}" for feature in ARCHITECTURES[target.architecture].features)
    return f'nounwind "target-features"="{features}"'


def cpu_check_ir(target: Target, freestanding: bool) -> str:
    if target.architecture == "x86_64":
        helpers, body = _x86_helpers(target), _X86_QUESTIONS + _demand(b for f in target.features for b in _X86[f])
    elif not freestanding:
        helpers = "declare i64 @getauxval(i64)"
        body = f"%wide = call i64 @getauxval(i64 {_AT_HWCAP})\n  %hwcap = trunc i64 %wide to i32\n  "
        body += _demand(("hwcap", _HWCAP[feature]) for feature in target.features)
    elif "dotprod" in target.features:
        helpers, body = "declare i64 @llvm.read_volatile_register.i64(metadata)", _ARM_DOT_PRODUCT
    else:
        # NEON is always there, only RISC-V's machine mode may ask, and a WebAssembly engine checks as it loads.
        helpers, body = "", "ret i1 true"
    return f"{helpers}\n\ndefine internal i1 @cpu_suffices() {baseline(target)} {{\nentry:\n  {body}\n}}\n"


def _demand(bits: Iterable[tuple[str, int]]) -> str:
    lines = ["%missing0 = add i32 0, 0"]
    for n, (value, mask) in enumerate(sorted(set(bits))):
        lines.append(f"%absent{n} = xor i32 %{value}, -1")
        lines.append(f"%wanted{n} = and i32 %absent{n}, {mask}")
        lines.append(f"%missing{n + 1} = or i32 %missing{n}, %wanted{n}")
    return "\n  ".join([*lines, f"%complete = icmp eq i32 %missing{len(lines) // 3}, 0", "ret i1 %complete"])


def _x86_helpers(target: Target) -> str:
    code = bytes.fromhex("".join(_CPUID.values()))
    return f"""
define internal void @cpuid(i32 %leaf, i32 %subleaf, ptr %registers) naked {baseline(target)}
    prologue [{len(code)} x i8] [{", ".join(f"i8 {byte}" for byte in code)}] {{
  unreachable
}}

; EAX, EBX or ECX. A leaf that the CPU lacks gives 0.
define internal i32 @cpu_register(i32 %leaf, i32 %subleaf, i32 %which) {baseline(target)} {{
  %registers = alloca [3 x i32]
  call void @cpuid(i32 0, i32 0, ptr %registers)
  %leaves = load i32, ptr %registers
  call void @cpuid(i32 %leaf, i32 %subleaf, ptr %registers)
  %place = getelementptr i32, ptr %registers, i32 %which
  %value = load i32, ptr %place
  %known = icmp ule i32 %leaf, %leaves
  %answer = select i1 %known, i32 %value, i32 0
  ret i32 %answer
}}

declare i64 @llvm.x86.xgetbv(i32)

define internal i32 @saved_registers(i32 %ecx1) nounwind "target-features"="+xsave" {{
entry:
  %osxsave = and i32 %ecx1, {1 << 27}
  %enabled = icmp ne i32 %osxsave, 0
  br i1 %enabled, label %ask, label %none
ask:
  %wide = call i64 @llvm.x86.xgetbv(i32 0)
  %xcr0 = trunc i64 %wide to i32
  ret i32 %xcr0
none:
  ret i32 0
}}"""


_X86_QUESTIONS = """%ecx1 = call i32 @cpu_register(i32 1, i32 0, i32 2)
  %ebx7 = call i32 @cpu_register(i32 7, i32 0, i32 1)
  %ecx7 = call i32 @cpu_register(i32 7, i32 0, i32 2)
  %eax7.1 = call i32 @cpu_register(i32 7, i32 1, i32 0)
  %xcr0 = call i32 @saved_registers(i32 %ecx1)
  """

# Bits 44 to 47 of ID_AA64ISAR0_EL1. Linux answers for a program that may not read it.
_ARM_DOT_PRODUCT = f"""%isar0 = call i64 @llvm.read_volatile_register.i64(metadata !{{!"3:0:0:6:0"}})
  %field = and i64 %isar0, {0xF << 44}
  %present = icmp ne i64 %field, 0
  ret i1 %present"""
