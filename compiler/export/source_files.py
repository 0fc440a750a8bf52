"""The header and the example program. A model's names reach them only inside comments and strings, escaped."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence

from tilewright.base.text import printable, show_count
from tilewright.compiler.export.linker import example_command
from tilewright.compiler.export.template import fill
from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.runtime.exported.abi import MESSAGES, Status
from tilewright.compiler.runtime.exported.manifest import FILE, Manifest, TensorSpec
from tilewright.compiler.runtime.inputs import Shape

_HALF_ONES = {DType.F16: "0x3c00", DType.BF16: "0x3f80"}  # The examples handle half floats as their bits.
_DEPENDING_ON_DATA = [
    "Its shapes depend on data, so planning finds no room for the outputs. A run whose buffers are too small sets the",
    "outputs' shapes and returns SMALL_BUFFER. Call it again with larger ones.",
]
_ARENA_DEPENDING_ON_DATA = [
    "One that outgrows the planned arena returns NO_MEMORY, and writes at its start the int64_t bytes that it needs."
]


def header(manifest: Manifest, weights_bytes: int) -> str:
    names = _names(manifest)
    lines = [f"inputs[{number}]: {tensor}" for number, tensor in enumerate(manifest.inputs)]
    lines += [f"outputs[{number}]: {tensor}" for number, tensor in enumerate(manifest.outputs)]
    if any(manifest.variants):
        lines.append(f"{FILE} lists the sizes that it serves, in {show_count(len(manifest.variants), 'variant')}.")
    if manifest.reads_data:
        lines += _DEPENDING_ON_DATA + _ARENA_DEPENDING_ON_DATA * manifest.freestanding
    statuses = [
        f"    {names['NAME']}_{status.name} = {status.value}, /* {text} */" for status, text in MESSAGES.items()
    ]
    return fill(
        "model.h",
        **names,
        target=_comment(f"{manifest.architecture} with {', '.join(manifest.features)}"),
        provenance=_comment(manifest.provenance),
        tensors="\n".join(f" * {_comment(line)}" for line in lines),
        inputs=len(manifest.inputs),
        outputs=len(manifest.outputs),
        max_rank=manifest.max_rank,
        threads=manifest.threads,
        weights_bytes=weights_bytes,
        statuses="\n".join(statuses),
        functions=fill(f"{_form(manifest)}.h", **names),
    )


def example_in_c(manifest: Manifest, shapes: Sequence[Shape]) -> str:
    names, inputs = _names(manifest), []
    for number, (tensor, shape) in enumerate(zip(manifest.inputs, shapes, strict=True)):
        if shape:
            inputs.append(" ".join(f"inputs[{number}].shape[{axis}] = {size};" for axis, size in enumerate(shape)))
        one = _HALF_ONES.get(tensor.dtype, "1")
        inputs.append(f"FILL(inputs[{number}], {_c_type(tensor.dtype)}, {math.prod(shape)}, {one});")
    outputs = [
        f"PRINT(outputs[{number}], {_c_type(tensor.dtype)}, {_c_string(_label(tensor))});"
        for number, tensor in enumerate(manifest.outputs)
    ]
    return fill(
        "example.c",
        **names,
        build=example_command(manifest),
        input_slots=f"{names['NAME']}_INPUTS" if manifest.inputs else 1,
        fill_inputs="\n".join(f"    {line}" for line in inputs),
        element_bytes=", ".join(str(tensor.dtype.size) for tensor in manifest.outputs),
        run=fill(f"{_form(manifest)}.c", **names).rstrip(),
        print_outputs="\n".join(f"    {line}" for line in outputs),
    )


def example_in_javascript(manifest: Manifest, shapes: Sequence[Shape]) -> str:
    inputs = []
    for tensor, shape in zip(manifest.inputs, shapes, strict=True):
        kind = _typed_array(tensor.dtype)
        one = _HALF_ONES.get(tensor.dtype, "1n" if kind.startswith("Big") else "1")
        inputs.append(f"  {{ type: {kind}, shape: {list(shape)}, one: {one} }},")
    outputs = [f"  {{ label: {json.dumps(_label(t))}, type: {_typed_array(t.dtype)} }}," for t in manifest.outputs]
    return fill(
        "example.mjs",
        name=manifest.name,
        build=example_command(manifest),
        max_rank=manifest.max_rank,
        SMALL_BUFFER=Status.SMALL_BUFFER.value,
        NO_MEMORY=Status.NO_MEMORY.value,
        inputs="\n".join(inputs),
        outputs="\n".join(outputs),
    )


def _names(manifest: Manifest) -> dict[str, str]:
    return {"name": manifest.name, "NAME": manifest.name.upper()}


def _form(manifest: Manifest) -> str:
    return "freestanding" if manifest.freestanding else "hosted"


def _label(tensor: TensorSpec) -> str:
    return printable(tensor.name) + " (bits)" * (tensor.dtype in _HALF_ONES)


def _c_type(dtype: DType) -> str:
    integer = f"{'int' if dtype.is_signed else 'uint'}{8 * dtype.size}_t"
    return {DType.F32: "float", DType.F64: "double"}.get(dtype, integer)


def _typed_array(dtype: DType) -> str:
    if dtype in (DType.F32, DType.F64):
        return f"Float{8 * dtype.size}Array"
    return f"{'Big' * (dtype.size == 8)}{'Int' if dtype.is_signed else 'Uint'}{8 * dtype.size}Array"


def _comment(text: str) -> str:
    """One line of ASCII that neither ends nor starts a comment, and holds no trigraph."""
    line = printable(text).encode("ascii", "backslashreplace").decode()
    return line.replace("*/", r"*\/").replace("/*", r"/\*").replace("??", r"?\?")


def _c_string(text: str) -> str:
    plain = (chr(byte) if 32 <= byte < 127 and byte not in b'"\\?' else f"\\{byte:03o}" for byte in text.encode())
    return f'"{"".join(plain)}"'
