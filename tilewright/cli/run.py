"""`tilewright run`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

from typer import Option

from tilewright import api
from tilewright.base.text import show_shape
from tilewright.cli.options import Db, Inputs, Json, MaxError, ModelPath, Precision, RecordsUse, Target, Threads
from tilewright.cli.output import print_json, print_table, tell
from tilewright.cli.precision import tell_precision_error
from tilewright.cli.samples import read_inputs
from tilewright.compiler.ir.dtype import Array
from tilewright.db.location import Location, service_url
from tilewright.inspect.explanation import census, entries_of
from tilewright.interop import archives
from tilewright.interop.sources import locate

_VALUES_SHOWN = 4


def run(
    model: ModelPath,
    inputs: Inputs = None,
    output: Annotated[Path | None, Option(metavar="FILE.npz", help="Where to write the outputs.")] = None,
    db: Db = None,
    records: RecordsUse = "prefer",
    threads: Threads = None,
    target: Target = None,
    precision: Precision = "f32",
    max_error: MaxError = None,
    json: Json = False,
) -> None:
    """Compile a model and run it once."""
    model = locate(model)
    if output is not None:
        read = (model, inputs, None if service_url(db) else Location.of(db).address)
        archives.check_destination(output, [path for path in read if isinstance(path, Path)])
    values = read_inputs(model, inputs)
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
    arrays = archives.flatten(compiled.run(values))
    if output is not None:
        archives.write(output, arrays)
    tell(census(entries_of(compiled)))
    errors = tell_precision_error(compiled, values)
    if json:
        described = {name: {"type": array.dtype.name, "shape": array.shape} for name, array in arrays.items()}
        print_json({"file": output and str(output), "outputs": described} | errors)
    else:
        rows = [
            (name, array.dtype.name, show_shape(array.shape), _first_values(array)) for name, array in arrays.items()
        ]
        print_table(["output", "type", "shape", "values"], rows)


def _first_values(array: Array) -> str:
    values = [
        f"{value:.5g}" if isinstance(value, float) else str(value) for value in array.flat[:_VALUES_SHOWN].tolist()
    ]
    return " ".join(values + ["..."] * (array.size > _VALUES_SHOWN))
