"""`tilewright explain`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated

from typer import Option

from tilewright import api
from tilewright.base.errors import InputError
from tilewright.base.text import show_seconds
from tilewright.cli.options import Db, Inputs, Json, MaxError, ModelPath, Precision, RecordsUse, Shape, Target, Threads
from tilewright.cli.output import print_json, print_table, print_text
from tilewright.cli.precision import tell_precision_error
from tilewright.cli.samples import complete_inputs
from tilewright.inspect import profiling
from tilewright.inspect.explanation import Entry, Stage, entries_of, select
from tilewright.inspect.profiling import Cost
from tilewright.interop.sources import locate


def explain(
    model: ModelPath,
    stage: Annotated[Stage, Option(help="What to print. For a picture, pipe dot into `dot -Tsvg`.")] = "summary",
    kernel: Annotated[int | None, Option(metavar="N", help="Only this kernel, by its number in the summary.")] = None,
    profile: Annotated[bool, Option("--profile", help="Run the model, and time each kernel.")] = False,
    db: Db = None,
    records: RecordsUse = "prefer",
    shape: Shape = None,
    inputs: Inputs = None,
    threads: Threads = None,
    target: Target = None,
    precision: Precision = "f32",
    max_error: MaxError = None,
    json: Json = False,
) -> None:
    """Show what a model compiles to, which of its kernels are tuned, and where its time goes."""
    if profile and stage != "summary":
        raise InputError("--profile and --stage cannot be combined.", "one after the other")
    model = locate(model)
    values = complete_inputs(model, inputs, shape, "explain")
    compiled = api.compile(
        model,
        db=db,
        inputs=values,
        threads=threads,
        target=target,
        precision=precision,
        max_error=max_error,
        records=records,
    )
    if not compiled.variants:
        compiled.variant_for(values)  # An optional input that is left out keeps `compile` from deciding.
    errors = tell_precision_error(compiled, values) if stage == "summary" and not profile else {}
    if profile:
        numbers = {entry.number for entry in select(entries_of(compiled), kernel)}
        _print_profile([cost for cost in profiling.profile(compiled, values) if cost.entry.number in numbers], json)
    elif not json:
        print_text(compiled.explain(stage, kernel=kernel))
    elif stage == "summary":
        print_json({"kernels": [_fields(entry) for entry in select(entries_of(compiled), kernel)]} | errors)
    else:
        print_json({"stage": stage, "text": compiled.explain(stage, kernel=kernel)})


def _fields(entry: Entry) -> dict[str, object]:
    return {
        "number": entry.number,
        "key": entry.kernel.key,
        "description": entry.description,
        "launches": len(entry.launches),
        "status": entry.pick.status,
        "reason": entry.pick.reason,
        "schedule": str(entry.pick.schedule),
        "nodes": entry.nodes,
    }


def _print_profile(costs: Sequence[Cost], json: bool) -> None:
    total = sum(cost.seconds for cost in costs)
    if json:
        kernels = [_fields(c.entry) | {"seconds": c.seconds, "share": c.share, "gflops": c.gflops} for c in costs]
        print_json({"seconds": total, "kernels": kernels})
        return
    rows = []
    for cost in costs:
        entry, rate = cost.entry, f"{cost.gflops:.1f}" if cost.gflops > 0 else "-"
        measured = show_seconds(cost.seconds), f"{cost.share:.1%}", rate
        rows.append((entry.number, entry.description, len(entry.launches), *measured, entry.pick.status))
    footer = ("", "total", sum(len(cost.entry.launches) for cost in costs), show_seconds(total), "", "", "")
    print_table([">#", "kernel", ">calls", ">time", ">share", ">GFLOP/s", "schedule"], rows, footer)
