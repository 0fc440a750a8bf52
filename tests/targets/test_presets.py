import platform
import sys

import pytest

from tilewright.base.errors import InputError
from tilewright.base.system import UnsupportedSystemError
from tilewright.compiler.presets import preset_names, read_preset, typical_target
from tilewright.compiler.runtime import host
from tilewright.compiler.target import INSTRUCTION_SETS, Target
from tilewright.records import deployment


def test_the_presets_cover_every_instruction_set_and_all_differ():
    targets = [typical_target(name) for name in preset_names()]
    assert {target.name for target in targets} == set(INSTRUCTION_SETS)
    assert len({target.features for target in targets}) == len(targets)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_target_that_ends_in_toml_is_a_file_in_either_case(tmp_path, encoding):
    (tmp_path / "board.TOML").write_text('instruction_set = "neon"', encoding)
    assert deployment._preset(str(tmp_path / "board.TOML")) == typical_target("neon")


def test_a_file_describes_a_target(tmp_path):
    (tmp_path / "board.toml").write_text('instruction_set = "neon"\nfeatures = ["dotprod"]\nl2_kib = 128')
    expected = Target("aarch64", frozenset({"neon", "dotprod"}), "generic", 32 << 10, 128 << 10)
    assert read_preset(tmp_path / "board.toml") == expected


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "instruction_set must be one of avx512"),
        (b"a = '\xff'", "utf-8"),
        (b"instruction_set = ", "Invalid value"),
        (b"a = " + b"[" * 9999, "recursion"),
        (b" " * 100_000, "short text file"),
        (b'instruction_set = ["neon"]', "instruction_set must be"),
        (b'instruction_set = "neon"\nl3_kib = 1', "no key named 'l3_kib'"),
        (b'instruction_set = "neon"\nfeatures = ["avxvnni"]', "some of dotprod"),
        (b'instruction_set = "neon"\nfeatures = [["dotprod"]]', "some of dotprod"),
        (b'instruction_set = "sse"\nfeatures = "avx2"', "an empty list"),
        (b'instruction_set = "sse"\nl1_kib = 0', "l1_kib must be a whole number"),
        (b'instruction_set = "sse"\nl2_kib = 64.0', "l2_kib must be a whole number"),
        (b'instruction_set = "sse"\nl2_kib = 16', "must not exceed"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_with_its_name_and_the_cause(tmp_path, content, cause):
    (tmp_path / "board.toml").write_bytes(content)
    with pytest.raises(InputError, match=rf"board\.toml.*{cause}"):
        read_preset(tmp_path / "board.toml")


def test_what_is_no_preset_is_refused(tmp_path):
    with pytest.raises(InputError, match="No such file"):
        read_preset(tmp_path / "absent.toml")
    with pytest.raises(InputError, match="not a short text file"):
        read_preset(tmp_path)
    for name in ("arm64", "../minimal", ""):
        with pytest.raises(InputError, match=r"(?s)no target named.*aarch64-neon"):
            typical_target(name)


@pytest.mark.parametrize(("system", "machine"), [("darwin", "arm64"), ("win32", "AMD64"), ("linux", "riscv64")])
def test_another_host_system_is_refused_by_name(monkeypatch, system, machine):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", system)
        patch.setattr(platform, "machine", lambda: machine)
        with pytest.raises(UnsupportedSystemError, match=f"needs 64-bit Linux.*{system} on {machine}"):
            host.runnable_targets.__wrapped__()
