"""What a job needs to tune a decoder's folder: the model that the generator runs, and real inputs of both phases."""

from __future__ import annotations

import dataclasses
import functools
import os
from pathlib import Path
from typing import Any

import numpy as np

from tilewright.base.errors import InputError
from tilewright.compiler.frontend.load import OnnxModel
from tilewright.compiler.ports import Port
from tilewright.interop.generation.decoder import Decoder, step_model
from tilewright.interop.generation.folder import Folder, open_folder
from tilewright.interop.generation.sampling import Sampler
from tilewright.interop.samples import SampleSource, read_samples

PROMPT_TOKENS = 64
OWN_TEXTS = 16
TOP_K = 50


def job_for(
    name: str | os.PathLike[str], samples: SampleSource | None, is_bounded: bool
) -> tuple[Path, dict[str, Any]]:
    """The model's file, and the keywords of its job. `samples` are prompts. Without them, the model writes its own."""
    folder = open_folder(name)
    decoder, length = Decoder(folder, records="ignore"), min(PROMPT_TOKENS, folder.context - 1)
    if samples is not None:
        prompts = _prompts(folder, samples, length)
    else:
        prompts = [_own_text(decoder, seed, length) for seed in range(OWN_TEXTS if is_bounded else 1)]
    steps = [decoder.first_inputs(prompt) for prompt in prompts]
    longest = max(steps, key=lambda step: step[folder.names.tokens].size)
    return folder.model_file, {
        "derive": functools.partial(_step_model, {**vars(folder), "model": None}),
        "folder": str(folder.path),
        "samples": steps,
        "inputs": longest,
        "shapes": {folder.names.tokens: [longest[folder.names.tokens].shape, (1, 1)]},
    }


def _step_model(fields: dict[str, Any], model: OnnxModel) -> OnnxModel:
    """A worker may have the model's file and not its folder."""
    return step_model(dataclasses.replace(Folder(**fields), model=model))


def _prompts(folder: Folder, samples: SampleSource, length: int) -> list[list[int]]:
    name = folder.names.tokens
    ports: list[Port] = [port for port in folder.model.inputs if port.name == name]
    prompts = [np.ravel(each.get(name, ()))[:length] for each in read_samples(ports, samples)]
    if not prompts or not all(
        each.size and each.dtype.kind in "iu" and each.min() >= 0 and each.max() < folder.vocabulary for each in prompts
    ):
        raise InputError(f"each sample of a decoder must have a prompt's tokens as {name!r}")
    return [each.tolist() for each in prompts]


def _own_text(decoder: Decoder, seed: int, length: int) -> list[int]:
    sampler, text = Sampler(None, TOP_K, None, 1.0, seed), [decoder.folder.start_token]
    while len(text) < length:
        text.append(sampler.pick(decoder.logits(text), text))
    return text
