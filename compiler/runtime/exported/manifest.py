"""The file that says what an export's folder holds."""

from __future__ import annotations

import dataclasses
import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tilewright.base.errors import InputError
from tilewright.compiler.ir.dtype import DType

FILE = "export.json"
FORMAT, VERSION = "tilewright-export", 2
EXPORT_AGAIN = "export the model again"


@dataclass(frozen=True)
class TensorSpec:
    """An input or an output. A size that varies is text: its name, or how it follows from the inputs' sizes."""

    name: str
    type: str
    shape: tuple[int | str, ...]

    @property
    def dtype(self) -> DType:
        return DType(self.type)

    def __str__(self) -> str:
        return f"{self.name!r} {self.type} [{', '.join(map(str, self.shape))}]"


@dataclass(frozen=True)
class Manifest:
    name: str
    architecture: str
    features: tuple[str, ...]
    precision: str
    threads: int
    freestanding: bool
    provenance: str
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    max_rank: int
    variants: tuple[str, ...]  # What each asks of the inputs' sizes.
    reads_data: bool = False  # The outputs' shapes are known only once a run has come far enough.
    can_stop: bool = False  # It has the entry point `run_until`.
    version: int = VERSION
    files: dict[str, str] = dataclasses.field(default_factory=dict)  # The checksum of each, by its name.

    def write(self, folder: Path) -> None:
        content = {"format": FORMAT, **dataclasses.asdict(self)}
        (folder / FILE).write_text(json.dumps(content | {"checksum": _checksum_of(content)}, indent=1) + "\n")

    def checksum(self, path: Path) -> str:
        with path.open("rb") as file:
            return str(hashlib.file_digest(file, lambda: new_hash(self.version)).hexdigest())

    @staticmethod
    def read(folder: Path) -> Manifest:
        path = folder / FILE
        try:
            content = json.loads(path.read_bytes())
            if content["format"] != FORMAT:
                raise ValueError
            if content["version"] > VERSION:
                message = f"{path} has format version {content['version']}, and this Tilewright reads up to {VERSION}"
                raise InputError(message, "upgrade Tilewright")
            # Native code is handed memory by what it says, so no part of it may have changed.
            if content.pop("checksum") != _checksum_of(content):
                raise ValueError
            fields = {
                field.name: content[field.name] for field in dataclasses.fields(Manifest) if field.name in content
            }
            fields["features"], fields["variants"] = tuple(fields["features"]), tuple(fields["variants"])
            for side in ("inputs", "outputs"):
                fields[side] = tuple(
                    TensorSpec(each["name"], each["type"], tuple(each["shape"])) for each in fields[side]
                )
        except OSError as error:
            raise InputError(
                f"{folder} is not the folder of an export: cannot read {FILE}: {error.strerror}",
                "the folder that `tilewright export -o` wrote",
            ) from None
        except (ValueError, LookupError, TypeError, RecursionError):
            raise InputError(f"{path} is damaged, or is not from `tilewright export`", EXPORT_AGAIN) from None
        return Manifest(**fields)


def new_hash(version: int, content: bytes = b"") -> Any:
    if version > 1:
        return hashlib.sha256(content)
    import xxhash  # noqa: PLC0415 - a slim installation lacks it

    return xxhash.xxh3_128(content)


def _checksum_of(content: dict[str, Any]) -> str:
    return str(new_hash(content["version"], json.dumps(content, sort_keys=True).encode()).hexdigest())
