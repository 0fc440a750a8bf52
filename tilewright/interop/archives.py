"""Named arrays in .npz files. Nothing is pickled, and a file is replaced whole or not at all."""

from __future__ import annotations

import os
import zipfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tilewright.base.errors import InputError
from tilewright.base.files import replacing
from tilewright.compiler.ir.dtype import Array, DType
from tilewright.compiler.ports import Port

# The .npy format has no names for these types, so they travel in wider ones that hold every value exactly.
_STORED_AS = {dtype.numpy: dtype.widened.numpy for dtype in (DType.BF16, DType.I4, DType.U4)}
_HOW_TO_WRITE = "write it with numpy.savez(path, NAME=array, ...)"


def flatten(values: Mapping[str, Any]) -> dict[str, Array]:
    """Tensors as they are, the items of a sequence as NAME/0, NAME/1, ..., and nothing for an absent optional.

    A classifier's dicts become a matrix with a column for each class, in sorted order, and its labels become text.
    """
    arrays: dict[str, Array] = {}
    for name, value in values.items():
        if isinstance(value, list) and value and isinstance(value[0], dict):
            arrays[name] = np.array([[row[key] for key in sorted(row)] for row in value], np.float32)
        elif isinstance(value, np.ndarray) and value.dtype == object:
            arrays[name] = value.astype(str)
        elif isinstance(value, list):
            arrays |= {f"{name}/{position}": item for position, item in enumerate(value)}
        elif value is not None:
            arrays[name] = value
    return arrays


def take_sequence(arrays: dict[str, Array], name: str) -> list[Array]:
    """Remove and return the items that `flatten` made of a sequence."""
    items: list[Array] = []
    while (key := f"{name}/{len(items)}") in arrays:
        items.append(arrays.pop(key))
    return items


def narrowed(array: Array, dtype: DType) -> Array:
    """An array from a file in the model's type, if that is one which files cannot hold."""
    return array.astype(dtype.numpy) if (dtype.numpy, array.dtype) in _STORED_AS.items() else array


def read(path: Path) -> dict[str, Array]:
    try:
        with zipfile.ZipFile(path) as archive:
            return {member.removesuffix(".npy"): _read_member(archive, member) for member in archive.namelist()}
    except OSError as error:
        raise InputError(f"cannot read the inputs {str(path)!r}: {error.strerror or error}.") from error
    except Exception as error:  # A damaged file can fail in the archive, in any decompressor or in a header's parser.
        raise InputError(f"{str(path)!r} is not an .npz file of numeric arrays: {error}.", _HOW_TO_WRITE) from error


def read_inputs(ports: Iterable[Port], path: Path) -> dict[str, Any]:
    """A file's arrays as a model with these inputs takes them."""
    arrays = read(path)
    values: dict[str, Any] = {}
    for port in ports:
        if port.name in arrays:
            values[port.name] = narrowed(arrays.pop(port.name), port.dtype)
        elif port.holds_sequence:
            items = [narrowed(item, port.dtype) for item in take_sequence(arrays, port.name)]
            values[port.name] = items if items or port.kind == "sequence" else None
    return values | arrays  # Names that the model does not know stay in, so that it reports them.


def _read_member(archive: zipfile.ZipFile, member: str) -> Array:
    with archive.open(member) as file:
        return np.lib.format.read_array(file, allow_pickle=False)


def check_destination(path: Path, protected: Iterable[Path]) -> None:
    """Refuse to replace anything but an earlier result, and refuse it before the work is done."""
    shown, real, remedy = repr(str(path)), Path(os.path.realpath(path)), "choose another path for --output"
    if any(real == Path(os.path.realpath(other)) for other in protected):
        raise InputError(f"the output {shown} would overwrite a file that this command reads.", remedy)
    if not os.path.isdir(real.parent):
        raise InputError(f"the folder of the output {shown} does not exist.", remedy)
    if os.path.exists(real) and not _is_replaceable(real):
        raise InputError(f"the output {shown} exists and is not an .npz file, so it stays as it is.", remedy)


def _is_replaceable(path: Path) -> bool:
    if not path.is_file():
        return False
    try:
        with zipfile.ZipFile(path) as archive:
            return all(member.endswith(".npy") for member in archive.namelist())
    except (OSError, zipfile.BadZipFile):
        return path.stat().st_size == 0  # As mktemp leaves it.


def write(path: Path, arrays: Mapping[str, Array], mode: int = 0o666) -> None:
    try:
        # numpy.savez takes names as keyword arguments, so it cannot write an array called "file".
        with replacing(path, mode=mode) as draft, zipfile.ZipFile(draft, "w") as archive:
            for name, array in arrays.items():
                member = name.replace("\0", r"\0") + ".npy"  # A NUL would end the member's name.
                with archive.open(member, "w", force_zip64=True) as file:
                    stored = array.astype(_STORED_AS.get(array.dtype, array.dtype), copy=False)
                    np.lib.format.write_array(file, stored, allow_pickle=False)
    except OSError as error:
        raise InputError(f"cannot write the output {str(path)!r}: {error.strerror or error}.") from error
