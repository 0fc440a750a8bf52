"""Under which name the log keeps what was timed on a CPU. It describes the precision along with the CPU."""

from __future__ import annotations

import json

from tilewright.base.options import Precision
from tilewright.compiler.target import CODEGEN_VERSION, Target, key_of
from tilewright.db.rows import Setting, TargetRow


def target_row(target: Target, precision: Precision = "f32") -> TargetRow:
    description = json.dumps(json.loads(target.to_json()) | {"precision": precision}, sort_keys=True)
    return TargetRow(key_of(target.name, description), target.name, description)


def read_target(description: str) -> tuple[Target, Precision] | None:
    """None if the description is damaged, or from a newer version."""
    try:
        target = Target.from_json(description)
        _ = target.name
        return target, json.loads(description)["precision"]
    except (ValueError, TypeError, KeyError, RecursionError):
        return None


def show_target(description: str) -> str:
    match read_target(description):
        case (target, "f32"):
            return str(target)
        case (target, precision):
            return f"{target} in {precision}"
    return description


def setting_of(target: Target, threads: int, precision: Precision = "f32") -> Setting:
    return Setting(target_row(target, precision).key, threads, CODEGEN_VERSION)
