"""`tilewright.Generator`."""

from __future__ import annotations

import os
import threading
from collections.abc import Collection, Iterable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from tilewright.base.errors import InputError
from tilewright.base.options import Precision, Records
from tilewright.compiler.ir.dtype import Array
from tilewright.interop.generation.decoder import Decoder
from tilewright.interop.generation.folder import open_folder
from tilewright.interop.generation.sampling import Sampler, require_count

if TYPE_CHECKING:
    from tilewright.api import Model
    from tilewright.db.location import Where


class Generator:
    """Generates tokens with the decoder in a folder from onnxruntime-genai's builder or from Optimum.

    `folder` may be an `hf://` name. The other arguments are those of `compile`. It has one cache, which serves each
    call as far as that call's tokens start as the last one's did.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        *,
        db: Where = None,
        threads: int | None = None,
        target: str | None = None,
        precision: Precision = "f32",
        max_error: float | None = None,
        records: Records = "prefer",
    ) -> None:
        if not isinstance(folder, str | os.PathLike):
            raise InputError(f"a generator takes the name of a folder, not a {type(folder).__name__}")
        self._folder, self._lock = open_folder(folder), threading.Lock()
        self._decoder = Decoder(
            self._folder,
            db=db,
            threads=threads,
            target=target,
            precision=precision,
            max_error=max_error,
            records=records,
        )
        self.path, self.context_length = self._folder.path, self._folder.context

    @property
    def model(self) -> Model:
        """The compiled step, for `explain` and `compiles`."""
        return self._decoder.model

    def tokens(
        self,
        prompt_ids: Iterable[int],
        max_new_tokens: int | None = None,
        *,
        stop_tokens: Iterable[int] | None = None,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        repetition_penalty: float = 1.0,
        seed: int | None = None,
    ) -> Iterator[int]:
        """The tokens that follow the prompt, each as soon as it is known. They end with the context at the latest.

        Args:
            prompt_ids: The whole text so far, with all earlier turns.
            max_new_tokens: At most this many are given.
            stop_tokens: One of these ends the text, and is not given. Left out, the model's own.
            temperature: 0 takes the likeliest token. Left out, it is 1 with `top_k` or `top_p`, and else 0.
            top_k: Draw among so many of the likeliest tokens.
            top_p: Draw among the fewest whose probabilities add up to this.
            repetition_penalty: Above 1, it makes the tokens of the text so far less likely.
            seed: Equal seeds draw equal tokens.
        """
        require_count("max_new_tokens", max_new_tokens, 0)
        text, sampler = self._prompt(prompt_ids), Sampler(temperature, top_k, top_p, repetition_penalty, seed)
        stops = self._folder.stop_tokens if stop_tokens is None else _ids("stop_tokens", stop_tokens)
        left = self.context_length - len(text)
        if not left and max_new_tokens != 0:
            raise InputError(f"the prompt fills the model's context of {len(text)} tokens", "a shorter prompt")
        return self._continued(text, left if max_new_tokens is None else min(left, max_new_tokens), stops, sampler)

    def logits(self, prompt_ids: Iterable[int]) -> Array:
        """The logits of the token that follows these, as a float32 vector."""
        return self._logits(self._prompt(prompt_ids))

    def _logits(self, text: list[int]) -> Array:
        with self._lock:
            return self._decoder.logits(text)

    def _continued(self, text: list[int], count: int, stops: Collection[int], sampler: Sampler) -> Iterator[int]:
        for _ in range(count):
            token = sampler.pick(self._logits(text), text)
            if token in stops:
                return
            text.append(token)
            yield token

    def _prompt(self, prompt_ids: Iterable[int]) -> list[int]:
        text, vocabulary = _ids("prompt_ids", prompt_ids), self._folder.vocabulary
        if not text:
            raise InputError("the prompt is empty", "at least one token")
        if len(text) > self.context_length:
            message = f"the prompt has {len(text)} tokens, and the model's context holds {self.context_length}"
            raise InputError(message, "a shorter prompt")
        if min(text) < 0 or max(text) >= vocabulary:
            stray = next(token for token in text if not 0 <= token < vocabulary)
            raise InputError(f"the token {stray} is not among the model's {vocabulary}", "the folder's own tokenizer")
        return text

    def __repr__(self) -> str:
        return f"<tilewright.Generator {self.model.model.name!r}, threads={self.model.threads}>"


def _ids(name: str, given: Any) -> list[int]:
    """A tokenizer's batch of one is taken too."""
    refusal = InputError(f"{name} must be one sequence of token ids", "`tokenizer.encode(text).ids`")
    try:
        array = np.asarray(given if hasattr(given, "shape") else list(given))
    except (TypeError, ValueError):
        raise refusal from None
    if isinstance(given, str | bytes) or array.shape[:-1] not in ((), (1,)):
        raise refusal
    if array.size and array.dtype.kind not in "iu":
        raise refusal
    return list(array.ravel().tolist())
