"""Text and tokens, by a folder's tokenizer and chat template."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NoReturn

from tilewright.base.errors import InputError, ModelError
from tilewright.interop.generation.folder import read_settings

try:
    from jinja2 import TemplateError
    from jinja2.sandbox import ImmutableSandboxedEnvironment
    from tokenizers import Tokenizer, decoders
except ImportError as error:
    raise InputError(f"reading and writing text needs the package {error.name}", 'pip install ".[generate]"') from None


class Vocabulary:
    def __init__(self, folder: Path) -> None:
        try:
            self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        except Exception as error:  # The library raises no narrower kind.
            raise ModelError(f"cannot read the tokenizer.json in '{folder}': {error}") from None
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        self._settings = read_settings(folder / "tokenizer_config.json")
        own = folder / "chat_template.jinja"
        template = own.read_text("utf-8", "replace") if own.is_file() else self._settings.get("chat_template")
        if isinstance(template, list):
            template = next((each["template"] for each in template if each["name"] == "default"), None)
        self.template: str | None = template

    def encode(self, text: str, *, is_framed: bool = False) -> list[int]:
        """A text that `is_framed` has its special tokens already."""
        text = text.encode(errors="replace").decode()  # Arguments that are no UTF-8 arrive with lone surrogates.
        return list(self._tokenizer.encode(text, add_special_tokens=not is_framed).ids)

    def encode_chat(self, messages: Sequence[Mapping[str, str]]) -> list[int]:
        """Up to where the model's answer starts. The template came with the model, so it runs in a sandbox."""
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        special = {
            name: token.get("content") if isinstance(token, dict) else token
            for name, token in self._settings.items()
            if name.endswith("_token") and token is not None
        }
        try:
            text = environment.from_string(self.template or "").render(
                special,
                messages=messages,
                add_generation_prompt=True,
                raise_exception=_refuse,
                strftime_now=time.strftime,
            )
        except (TemplateError, TypeError, ValueError, ArithmeticError) as error:
            raise ModelError(f"the chat template fails: {error}", "--raw, to do without it") from None
        return self.encode(text, is_framed=True)

    def decode(self, tokens: Iterable[int], after: Sequence[int] = ()) -> Iterator[str]:
        """Each piece of text once its characters are whole. What it comes `after` decides on its first space."""
        stream = decoders.DecodeStream(list(after), skip_special_tokens=True)
        return filter(None, (stream.step(self._tokenizer, token) for token in tokens))


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)
