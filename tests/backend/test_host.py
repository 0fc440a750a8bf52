import dataclasses

import llvmlite.binding as llvm
import pytest

from tilewright.base.errors import InputError
from tilewright.compiler.runtime import host
from tilewright.compiler.target import INSTRUCTION_SETS, Target

AVX2 = {"sse4.2", "avx2", "fma", "f16c"}
AVX512 = AVX2 | {"avx512f", "avx512bw", "avx512dq", "avx512vl"}


@pytest.fixture
def cpu(monkeypatch):
    uncached = host.runnable_targets.__wrapped__

    def pretend(architecture, flags):
        monkeypatch.setattr(host, "architecture", lambda: architecture)
        monkeypatch.setattr(host, "_flags", lambda: frozenset(flags))
        monkeypatch.setattr(host, "runnable_targets", uncached)

    return pretend


@pytest.mark.parametrize(
    ("architecture", "flags", "names"),
    [
        ("x86_64", AVX512, ["avx512", "avx2", "sse"]),
        ("x86_64", AVX512 - {"avx512bw"}, ["avx2", "sse"]),
        ("x86_64", AVX2 - {"fma"}, ["sse"]),
        ("aarch64", {"neon"}, ["neon"]),
    ],
)
def test_the_flags_decide_the_targets(cpu, architecture, flags, names):
    cpu(architecture, flags)
    assert [target.name for target in host.runnable_targets()] == names
    assert host.resolve_target(None) == host.resolve_target("native") == host.resolve_target(names[0])


def test_a_target_holds_only_the_features_that_its_code_may_use(cpu):
    cpu("x86_64", AVX512 | {"avx512vnni", "aes"})
    assert host.resolve_target("avx512").features == AVX512 | {"avx512vnni"}
    assert host.resolve_target("avx2").features == AVX2


def test_a_target_that_the_cpu_lacks_is_refused(cpu):
    cpu("x86_64", AVX2)
    with pytest.raises(InputError, match=r"(?s)cannot run.*avx512f.*avx2, sse"):
        host.resolve_target("avx512")
    with pytest.raises(InputError, match="lacks neon"):
        host.resolve_target("neon")
    with pytest.raises(InputError, match="no target named 'mmx'"):
        host.resolve_target("mmx")


def test_a_preset_is_this_cpu_with_no_more_than_its_features(cpu):
    cpu("x86_64", AVX512 | {"avx512vnni", "avxvnni"})
    assert host.resolve_target("x86-64-v4") == dataclasses.replace(host.resolve_target(), features=AVX512)
    assert host.resolve_target("x86-64-v3") == dataclasses.replace(host.resolve_target(), features=AVX2)
    cpu("aarch64", {"neon"})
    assert host.resolve_target("aarch64-neon") == host.resolve_target()
    with pytest.raises(InputError, match=r"(?s)lacks dotprod.*tilewright export"):
        host.resolve_target("aarch64-dotprod")


def test_the_cpu_reports_the_features_that_llvm_finds():
    known = {name for each in INSTRUCTION_SETS.values() for name in each.required | each.optional}
    assert host._flags() == {name for name, present in llvm.get_host_cpu_features().items() if present} & known


def test_the_caches_are_those_of_a_core_that_this_process_may_run_on(tmp_path, monkeypatch):
    for core, l2 in [(0, "2048K"), (5, "4M")]:
        caches = [("Data", 1, "48K"), ("Instruction", 1, "64K"), ("Unified", 2, l2)]
        for number, fields in enumerate(caches):
            folder = tmp_path / f"cpu{core}/cache/index{number}"
            folder.mkdir(parents=True)
            for name, value in zip(("type", "level", "size"), fields, strict=True):
                (folder / name).write_text(f"{value}\n")
    monkeypatch.setattr(host, "CPUS", tmp_path)
    monkeypatch.setattr(host, "given_cores", lambda: {5, 6})
    assert host._cache_bytes() == {1: 48 << 10, 2: 4 << 20}


def test_a_cpu_without_any_instruction_set_is_refused(cpu):
    cpu("x86_64", {"sse2"})
    with pytest.raises(InputError, match="none of the supported"):
        host.resolve_target()


@pytest.mark.parametrize("name", INSTRUCTION_SETS)
def test_a_target_survives_json_and_its_key_tells_cpus_apart(name):
    target = host.any_target(name)
    assert target.name == name
    assert Target.from_json(target.to_json()) == target
    others = [dataclasses.replace(target, **change) for change in ({"vendor": "x"}, {"l1_bytes": 1}, {"l2_bytes": 1})]
    assert len({each.key for each in (target, *others)}) == 4
