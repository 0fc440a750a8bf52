"""What a folder from onnxruntime-genai's builder or from Optimum says about its decoder."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from tilewright.base.errors import ModelError
from tilewright.compiler.frontend.load import OnnxModel, load
from tilewright.compiler.ports import Port
from tilewright.interop import hub
from tilewright.interop.sources import is_remote

_EXPORT = (
    "a decoder as `python -m onnxruntime_genai.models.builder -e cpu` writes it, "
    "or `optimum-cli export onnx --task text-generation-with-past`"
)
_OPTIMUM_FILES = ("model.onnx", "decoder_model_merged.onnx", "model_quantized.onnx")
_PAST, _PRESENT = "past_key_values.%d.{}", "present.%d.{}"
_PHI_SHORT_CONTEXTS = {"phi3": 4096, "phimoe": 4096, "phi3small": 8192}  # genai_config.json does not have them.


class Names(NamedTuple):
    """Of inputs and outputs. A model may lack any but the tokens and the logits."""

    tokens: str = "input_ids"
    mask: str = "attention_mask"
    positions: str = "position_ids"
    logits: str = "logits"
    has_past: str = "use_cache_branch"


class CachePort(NamedTuple):
    past: Port
    present: str
    heads: int
    features: int


@dataclass(frozen=True)
class Folder:
    """A mask that `may_be_padded` counts by its sum alone. Past `short_context` tokens, all positions change."""

    path: Path
    model_file: Path
    model: OnnxModel
    names: Names
    caches: tuple[CachePort, ...]
    vocabulary: int
    context: int
    start_token: int
    stop_tokens: tuple[int, ...]
    may_be_padded: bool
    short_context: int


def open_folder(name: str | os.PathLike[str]) -> Folder:
    path = hub.download_folder(os.fsdecode(name)) if is_remote(name) else Path(name)
    if not path.is_dir():
        raise ModelError(f"'{path}' is not a folder", _EXPORT)
    try:
        folder = _of_builder(path) if (path / "genai_config.json").exists() else _of_optimum(path)
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise ModelError(f"the configuration in '{path}' is incomplete or malformed: {error!r}", _EXPORT) from None
    _require_supported(folder)
    return folder


def read_settings(path: Path) -> dict[str, Any]:
    """Empty if there is no such file."""
    try:
        return dict(json.loads(path.read_bytes()))
    except FileNotFoundError:
        return {}
    except (OSError, ValueError, TypeError) as error:
        raise ModelError(f"cannot read '{path}': {error}") from None


def _of_builder(path: Path) -> Folder:
    settings = read_settings(path / "genai_config.json")
    whole, decoder = settings["model"], settings["model"]["decoder"]
    if parts := [part for part in ("encoder", "vision", "speech", "embedding") if part in whole]:
        raise _unsupported(path, f"has a model for its {parts[0]} too")
    if decoder.get("pipeline"):
        raise _unsupported(path, "is a pipeline of several models")
    file = path / decoder["filename"]
    if Path(decoder["filename"]).is_absolute() or os.pardir in file.relative_to(path).parts:
        raise ModelError(f"'{path}' names a model outside itself: {decoder['filename']!r}")
    given = {**decoder.get("inputs", {}), **decoder.get("outputs", {})}
    names = Names(*(given.get(usual, usual) for usual in Names()))
    patterns = {
        given.get(f"past_{part}_names", _PAST.format(part)): given.get(f"present_{part}_names", _PRESENT.format(part))
        for part in ("key", "value")
    }
    model, context = load(file), int(whole["context_length"])
    caches = _caches(model, patterns, decoder.get("num_key_value_heads"), decoder.get("head_size"))
    is_shared = bool(settings.get("search", {}).get("past_present_share_buffer"))
    short = _PHI_SHORT_CONTEXTS.get(whole.get("type"), context)
    return Folder(path, file, model, names, caches, int(whole["vocab_size"]), context, *_ends(whole), is_shared, short)


def _of_optimum(path: Path) -> Folder:
    whole = read_settings(path / "config.json")
    if not whole:
        raise ModelError(f"'{path}' has neither a genai_config.json nor a config.json", _EXPORT)
    if whole.get("is_encoder_decoder"):
        raise _unsupported(path, "has an encoder too")
    known = [place / name for place in (path, path / "onnx") for name in _OPTIMUM_FILES]
    file = next(filter(Path.is_file, known), None)
    if file is None:
        raise ModelError(f"'{path}' has none of {', '.join(_OPTIMUM_FILES)}", _EXPORT)
    model = load(file)
    patterns = {_PAST.format(part): _PRESENT.format(part) for part in ("key", "value")}
    caches = _caches(model, patterns, whole.get("num_key_value_heads"), whole.get("head_dim"))
    context = int(whole.get("n_positions") or whole["max_position_embeddings"])
    short = int(whole.get("original_max_position_embeddings") or context)
    ends = _ends(whole | read_settings(path / "generation_config.json"))
    return Folder(path, file, model, Names(), caches, int(whole["vocab_size"]), context, *ends, False, short)


def _ends(settings: Mapping[str, Any]) -> tuple[int, tuple[int, ...]]:
    """A token that a text may start with, and those that end one."""
    last = settings.get("eos_token_id")
    stops = tuple(map(int, last if isinstance(last, list) else [] if last is None else [last]))
    return int(settings.get("bos_token_id") or 0), stops


def _caches(model: OnnxModel, patterns: Mapping[str, str], heads: Any, features: Any) -> tuple[CachePort, ...]:
    """`patterns` has the name of the present for that of each past, with `%d` for the layer."""
    found = []
    for port in model.inputs:
        for past, present in patterns.items():
            layer = re.fullmatch(re.escape(past).replace("%d", r"(\d+)"), port.name)
            if layer and port.shape is not None and len(port.shape) == 4:
                declared = zip(port.shape[1::2], (heads, features), strict=True)
                sizes = [own if isinstance(own, int) else int(usual) for own, usual in declared]
                found.append(CachePort(port, present.replace("%d", layer[1]), *sizes))
    return tuple(found)


def _require_supported(folder: Folder) -> None:
    inputs = {port.name for port in folder.model.inputs if not port.has_default}
    if unknown := sorted(inputs - {*folder.names, *(cache.past.name for cache in folder.caches)}):
        raise _unsupported(folder.path, f"takes the input {unknown[0]!r}")
    ports = inputs | {output.name for output in folder.model.outputs}
    for name in (folder.names.tokens, folder.names.logits, *(cache.present for cache in folder.caches)):
        if name not in ports:
            raise _unsupported(folder.path, f"has no {name!r}")
    if not folder.caches:
        raise _unsupported(folder.path, "has no cache of keys and values")
    if any(isinstance(cache.past.shape[2], int) for cache in folder.caches if cache.past.shape):
        raise _unsupported(folder.path, "has a cache of a fixed length")


def _unsupported(path: Path, reason: str) -> ModelError:
    return ModelError(f"cannot generate with '{path}': its decoder {reason}", _EXPORT)
