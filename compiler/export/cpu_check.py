"""`@cpu_suffices`, which says whether the CPU at hand has a target's features. It uses none of them itself."""

from __future__ import annotations

from collections import defaultdict

from tilewright.compiler.export.template import fill
from tilewright.compiler.runtime import host
from tilewright.compiler.target import ARCHITECTURES, Target


def baseline(target: Target) -> str:
    """The attributes of a function that has to run on every CPU of the architecture."""
    features = ",".join(f"+{feature}" for feature in ARCHITECTURES[target.architecture].features)
    return f'nounwind "target-features"="{features}"'


def cpu_check_ir(target: Target, freestanding: bool) -> str:
    attributes = baseline(target)
    if target.architecture == "x86_64":
        masks: defaultdict[str, int] = defaultdict(int)
        for feature in target.features:
            for value, mask in host.X86_BITS[feature]:
                masks[value] |= mask
        wanted = ", ".join(f"i32 {masks[value]}" for value in ("ecx1", "ebx7", "ecx7", "eax7.1", "xcr0"))
        code = host.machine_code(host.CPUID)
        cpuid = f"[{len(code)} x i8] [{', '.join(f'i8 {byte}' for byte in code)}]"
        return fill("cpu_x86_64.ll", baseline=attributes, wanted=wanted, cpuid=cpuid, osxsave=host.OSXSAVE)
    if not freestanding:
        bits = sum(host.HWCAP_BITS[feature] for feature in target.features)
        return fill("cpu_hwcap.ll", baseline=attributes, at_hwcap=host.AT_HWCAP, wanted=bits)
    return fill("cpu_dotprod.ll" if "dotprod" in target.features else "cpu_unasked.ll", baseline=attributes)
