"""Real inputs of a decoder's two phases, to tune it with."""

from __future__ import annotations

import os
from pathlib import Path
from typing import NamedTuple

from tilewright.compiler.ir.dtype import Array
from tilewright.interop.generation.decoder import Decoder
from tilewright.interop.generation.folder import open_folder
from tilewright.interop.generation.sampling import Sampler

PROMPT_TOKENS = 64
TOP_K = 50


class Phases(NamedTuple):
    """For each text: the inputs of its prompt, and those of one token after it."""

    model_file: Path
    prompts: list[dict[str, Array]]
    tokens: list[dict[str, Array]]


def phases_of(name: str | os.PathLike[str], texts: int = 4, threads: int | None = None) -> Phases:
    """The model writes the texts itself, so they are in its own language and need no tokenizer."""
    folder = open_folder(name)
    decoder = Decoder(folder, threads=threads, records="ignore")
    phases = Phases(folder.model_file, [], [])
    for seed in range(texts):
        sampler, text = Sampler(None, TOP_K, None, 1.0, seed), [folder.start_token]
        while len(text) <= min(PROMPT_TOKENS, folder.context - 1):
            text.append(sampler.pick(decoder.logits(text), text))
        phases.tokens.append(decoder.plain_inputs(text[-1:]))
        decoder.held.clear()
        phases.prompts.append(decoder.plain_inputs(text[:-1]))
    return phases
