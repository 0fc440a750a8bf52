"""A preset is no CPU, so it takes the records of one that has its instruction set."""

import dataclasses

import pytest
from onnx_models import floats, parse

from tilewright.compiler.build.executable import distinct_kernels
from tilewright.compiler.frontend.load import load
from tilewright.compiler.model import CompiledModel
from tilewright.compiler.numerics import Numerics
from tilewright.compiler.presets import typical_target
from tilewright.compiler.runtime.host import resolve_target
from tilewright.compiler.schedule.default import default_schedule
from tilewright.compiler.target import Target
from tilewright.db.errors import MissingLogError
from tilewright.db.location import Location
from tilewright.db.rows import ModelRow, Plan, PlannedKernel, TargetRow, Trial
from tilewright.db.writer import open_job
from tilewright.records.deployment import deployment
from tilewright.records.lookup import NotTunedError
from tilewright.records.pattern import pattern_of
from tilewright.records.setting import setting_of
from tilewright.tuner.plan.results import kernel_row

MODEL = load(parse("net (float[96, 256] x) => (float[96, 256] y) { y = MatMul(x, w) }", w=floats(256, 256)))
SERVER = Target("aarch64", frozenset({"neon", "dotprod"}), "ampere", 64 << 10, 1 << 20)
BOARD = Target("aarch64", frozenset({"neon"}), "arm", 16 << 10, 16 << 10)


@pytest.fixture(scope="module")
def kernel():
    [sample] = CompiledModel(MODEL, target=resolve_target(), threads=1, lazy=True).sketch({"x": floats(96, 256)})
    [found] = distinct_kernels(sample.region.program)
    return found


@pytest.fixture
def tuned(default_log, kernel):
    """Writes what a job on `cpu` would, with a schedule whose grain is `mark`."""

    def write(cpu, mark, threads=1, structure=MODEL.structure, description=None):
        schedule = dataclasses.replace(default_schedule(kernel, cpu, threads), grain=mark).to_json()
        rows = ModelRow(structure, "net"), TargetRow(cpu.key, cpu.name, description or cpu.to_json())
        setting = {"threads": threads, "codegen": setting_of(cpu, threads).codegen}
        with open_job(Location.of(default_log), *rows, **setting, budget=1, options={}) as log:
            log.add_kernels([kernel_row(kernel)])
            log.add_trial(kernel.key, Trial(schedule, "ok", 1.0, 0.5), is_record=True)
            entries = (PlannedKernel(kernel.key, pattern_of(kernel), schedule, 1, 1.0, 1.0),)
            log.add_plan(Plan({"x": (96, 256)}, False, {}, entries, (), ()), {(kernel.key, schedule): "confirmed"})

    return write


@pytest.fixture
def deploy(kernel):
    def picked(target, **options):
        usual = {"numerics": Numerics(), "threads": 1, "db": None, "records": "prefer"}
        found = deployment(MODEL, target=target, **usual | options)
        return found, found.advisor({}).picker([kernel])[0]

    return picked


def test_a_preset_takes_the_plan_of_the_most_similar_cpu_and_keeps_its_own_features(tuned, deploy):
    tuned(SERVER, 71)
    found, pick = deploy("aarch64-neon", records="require")
    assert (pick.status, pick.schedule.grain) == ("tuned", 71)
    assert str(SERVER) in found.provenance
    assert (found.target.features, found.target.l2_bytes) == ({"neon"}, SERVER.l2_bytes)
    tuned(BOARD, 72)
    assert [deploy(name)[1].schedule.grain for name in ("aarch64-neon", "aarch64-dotprod")] == [72, 71]


def test_a_plan_counts_for_more_than_likeness(tuned, deploy):
    tuned(BOARD, 72, structure="another")
    found, pick = deploy("aarch64-neon")
    assert pick.schedule.grain == 72
    assert f"may take records from {BOARD}" in found.provenance
    tuned(SERVER, 71)
    assert deploy("aarch64-neon")[1].schedule.grain == 71


@pytest.mark.parametrize(
    ("name", "options", "reason"),
    [
        ("riscv64-v", {}, "another CPU"),
        ("aarch64-neon", {"numerics": Numerics("bf16")}, "another CPU"),
        ("aarch64-neon", {"threads": 2}, "another thread count (1)"),
        ("aarch64-neon", {"records": "ignore"}, "ignored"),
    ],
)
def test_without_records_a_preset_has_its_own_defaults_and_says_why(tuned, deploy, kernel, name, options, reason):
    tuned(BOARD, 72)
    found, pick = deploy(name, **options)
    assert found.target == typical_target(name)
    assert (pick.status, pick.schedule) == (
        "default",
        default_schedule(kernel, found.target, options.get("threads", 1)),
    )
    assert found.provenance.startswith("Default schedules") and reason in found.provenance
    with pytest.raises(NotTunedError, match="cannot tune on riscv64" if "riscv" in name else "on a CPU with neon"):
        deploy(name, **options | {"records": "require", "threads": 2})


def test_this_cpu_takes_its_own_records_alone(tuned, deploy):
    tuned(dataclasses.replace(resolve_target(), vendor="another"), 71)
    assert deploy(None)[1].status == "default"
    tuned(resolve_target(), 72)
    found, pick = deploy(resolve_target().name)
    assert (found.target, pick.schedule.grain) == (resolve_target(), 72)


@pytest.mark.parametrize("description", ["[]", "{", SERVER.to_json().replace("neon", "sve"), BOARD.to_json()])
def test_a_cpu_whose_description_is_damaged_lends_nothing(tuned, deploy, description):
    tuned(SERVER, 71, description=description)
    assert deploy("aarch64-dotprod")[1].status == "default"


def test_only_a_log_that_is_named_must_exist(deploy, tmp_path):
    assert "never tuned" in deploy("wasm32-simd128")[0].provenance
    with pytest.raises(MissingLogError):
        deploy("wasm32-simd128", db=tmp_path / "absent.db")


def test_a_path_names_a_preset(tuned, deploy, tmp_path):
    (tmp_path / "board.toml").write_text('instruction_set = "neon"')
    tuned(BOARD, 72)
    assert [deploy(form(tmp_path / "board.toml"))[1].schedule.grain for form in (str, type(tmp_path))] == [72, 72]
