"""From a path, bytes or a `ModelProto` to a validated `OnnxModel`."""

from __future__ import annotations

import copy
import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias, TypeGuard

from tilewright.base.errors import InputError, ModelError
from tilewright.compiler.compiling import compiling
from tilewright.compiler.frontend import custom
from tilewright.compiler.frontend.storage import OWN_FILE, ByteSource, Storage, open_external, open_storage
from tilewright.compiler.ir.dtype import Array, DType
from tilewright.compiler.ir.term import cached
from tilewright.compiler.plain import Codec
from tilewright.compiler.ports import Declaration, Header, Labels, Port
from tilewright.compiler.runtime import cache

if TYPE_CHECKING:
    from onnx import ModelProto

    from tilewright.compiler.frontend.model import Body

# What parses or refuses a model is imported where it is used, since a warm start needs none of it.
# ruff: noqa: PLC0415

ModelSource: TypeAlias = "str | os.PathLike[str] | bytes | ModelProto"

_CODEC = Codec(Header, Labels, Port, Declaration, DType)
_GENERIC_STEM = r"((en|de)coder_|decoder_with_past_)?model(_.*)?"


class OnnxModel:
    """`digest` is of all its bytes, or None if it is never cached. It is parsed only when its nodes are needed."""

    def __init__(self, name: str, header: Header, digest: str | None, source: _Unparsed) -> None:
        self.name, self.digest, self._source = name or header.graph_name or "model", digest, source
        self.inputs, self.outputs, self.listed_outputs = header.inputs, header.outputs, header.listed_outputs
        self.initializers, self.opsets, self.structure = header.initializers, header.opsets, header.structure
        self.labels = header.labels

    @property
    def weights_digest(self) -> str:
        """As `digest`, but whatever operators are registered. Empty if there is none."""
        return self._source.digest({}) if self.digest else ""

    @property
    def body(self) -> Body:
        return self._source.converted[1]

    def outline(self) -> ModelProto:
        """The model as ONNX has it. Large weights may be left out."""
        return self._source.outline()


class _Unparsed:
    """A model's `files` by location, and what else decides its nodes."""

    def __init__(
        self,
        files: dict[str, Storage],
        path: Path | None,
        outline: Callable[[], ModelProto],
        operators: custom.Definitions,
        replaced: Mapping[str, Array],
    ) -> None:
        self.files, self.path, self.outline = files, path, outline
        self._operators, self._replaced = operators, replaced

    def digest(self, operators: custom.Definitions | None = None) -> str:
        """Of the files that are open."""
        parts = [storage.digest() for storage in self.files.values()]
        for name, array in sorted(self._replaced.items()):
            parts.append(ascii((name, array.dtype, array.shape, ByteSource(array.tobytes()).digest())))
        return ByteSource(
            " ".join([*parts, custom.digest(self._operators if operators is None else operators)]).encode()
        ).digest()

    @cached
    def converted(self) -> tuple[Header, Body]:
        with compiling():
            from tilewright.compiler.frontend import parse
            from tilewright.compiler.frontend.weights import Initializers

            proto = self.outline()
            replacements = parse.replace_initializers(proto, self._replaced)
            weights = Initializers(self.files | replacements, self.path)
            converted = parse.convert(proto, weights, self._operators)
        self.files = {location: file for location, file in weights.files.items() if location not in replacements}
        return converted


def load(
    source: ModelSource | OnnxModel,
    operators: custom.Definitions | None = None,
    initializers: Mapping[str, Array] | None = None,
    folder: Path | None = None,
) -> OnnxModel:
    """Large weights stay where they are, in the file or the bytes, until something needs their content.

    `operators` are the users' own. Left out, they are those that this process has registered. `initializers` take the
    place of the model's own of those names. A model that comes as bytes has its external data in `folder`.
    """
    if isinstance(source, OnnxModel):
        return source
    given = custom.registered() if operators is None else operators, initializers or {}
    if _is_proto(source):
        return _from_proto(source, *given)
    if isinstance(source, bytes | bytearray | memoryview):
        return _from_storage(ByteSource(bytes(source)), folder and folder / "model.onnx", *given)
    if not isinstance(source, str | os.PathLike):
        from tilewright.compiler.frontend.foreign import how_to_export

        kinds = "a path, bytes, an onnx.ModelProto, a torch.nn.Module or a kernel"
        raise InputError(f"a model is {kinds}, not {type(source).__name__}", how_to_export(source))
    path = Path(os.fsdecode(source))
    with _reading(path):
        return _from_storage(open_storage(path), path, *given)


def external_files(path: Path) -> list[str]:
    """The locations of a model's external data, as it spells them. They need not exist."""
    from tilewright.compiler.frontend import parse

    with _reading(path):
        return parse.external_locations(parse.outline(open_storage(path), path))


def name_of(path: Path) -> str:
    """The file's stem. Exporters call every file model.onnx, and then its Hub repository or its folder names it."""
    if not re.fullmatch(_GENERIC_STEM, path.stem):
        return path.stem
    folders = [folder.name for folder in Path(os.path.abspath(path)).parents]
    repositories = [name.split("--", 2)[-1] for name in folders if name.startswith("models--")]
    owner = next(name for name in [*repositories, *folders] if name != "onnx")
    return owner if owner and path.stem == "model" else f"{owner}-{path.stem}".lstrip("-")


def _is_proto(source: object) -> TypeGuard[ModelProto]:
    """Whoever holds one has imported ONNX."""
    return isinstance(source, getattr(sys.modules.get("onnx"), "ModelProto", ()))


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        if path.is_dir():
            from tilewright.compiler.frontend.foreign import refuse_folder

            refuse_folder(path)
        yield
    except (OSError, ValueError) as error:
        raise ModelError(f"cannot read the model '{path}': {getattr(error, 'strerror', error)}") from None


def _from_proto(proto: ModelProto, operators: custom.Definitions, replaced: Mapping[str, Array]) -> OnnxModel:
    """Through its bytes, which the caller cannot change later. One that has none, being over 2 GB, is never cached."""
    from google.protobuf.message import DecodeError, EncodeError

    from tilewright.compiler.frontend.registry import ML
    from tilewright.compiler.frontend.wire import parse_without_weights

    with suppress(EncodeError, ValueError, DecodeError):
        own = ByteSource(proto.SerializeToString())

        def outline() -> ModelProto:
            return parse_without_weights(own.stream(), own.size)

        return _remembered(_Unparsed({OWN_FILE: own}, None, outline, operators, replaced))
    is_changed = replaced or any(entry.domain == ML for entry in proto.opset_import)
    source = _Unparsed({}, None, lambda: copy.deepcopy(proto) if is_changed else proto, operators, replaced)
    return OnnxModel("", source.converted[0], None, source)


def _from_storage(
    own: Storage, path: Path | None, operators: custom.Definitions, replaced: Mapping[str, Array]
) -> OnnxModel:
    def outline() -> ModelProto:
        from tilewright.compiler.frontend import parse

        return parse.outline(own, path)

    return _remembered(_Unparsed({OWN_FILE: own}, path, outline, operators, replaced))


def _remembered(source: _Unparsed) -> OnnxModel:
    """A model whose very bytes were found valid before is not parsed now.

    The entry is open to whoever has the graph's file. So it holds no `digest`, which leads to the external data too.
    """
    key, name = cache.digest("header", source.digest()), name_of(source.path) if source.path else ""
    if (stored := cache.MODELS.read(key)) is not None:
        header, locations, check = _CODEC.decode(stored)
        with suppress(ValueError):  # Parsing says which tensor lacks its file.
            source.files |= {location: open_external(source.path, location) for location in locations}
            digest = source.digest()
            if cache.digest("check", digest) == check:
                return OnnxModel(name, header, digest, source)
    header, _ = source.converted
    digest = source.digest()
    if cache.is_as_loaded():
        cache.MODELS.write(key, _CODEC.encode((header, list(source.files)[1:], cache.digest("check", digest))))
    return OnnxModel(name, header, digest, source)
