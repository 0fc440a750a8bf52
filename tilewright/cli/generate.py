"""`tilewright generate`."""

from __future__ import annotations

from typing import Annotated

from typer import Argument, Option

from tilewright.base.errors import InputError
from tilewright.base.text import printable_lines
from tilewright.cli.options import Db, MaxError, Precision, RecordsUse, Target, Threads
from tilewright.interop.generation.generator import Generator

_FOLDER_HELP = "A folder from onnxruntime-genai's builder or from Optimum, or hf://OWNER/REPOSITORY/FOLDER."


def generate(
    folder: Annotated[str, Argument(metavar="FOLDER", help=_FOLDER_HELP, show_default=False)],
    prompt: Annotated[str, Option(metavar="TEXT", help="What to answer, or to continue.", show_default=False)],
    system: Annotated[str | None, Option(metavar="TEXT", help="The system message of the chat.")] = None,
    raw: Annotated[bool, Option("--raw", help="Continue the prompt as it is, without the chat template.")] = False,
    max_new_tokens: Annotated[int, Option(metavar="N", help="Stop after so many tokens.")] = 512,
    temperature: Annotated[
        float | None,
        Option(metavar="X", help="0 takes the likeliest token. Left out, 1 with --top-k or --top-p, else 0."),
    ] = None,
    top_k: Annotated[int | None, Option(metavar="N", help="Draw among so many of the likeliest tokens.")] = None,
    top_p: Annotated[float | None, Option(metavar="X", help="Draw among the fewest with this probability.")] = None,
    repetition_penalty: Annotated[float, Option(metavar="X", help="Above 1, earlier tokens are less likely.")] = 1.0,
    seed: Annotated[int | None, Option(metavar="N", help="Equal seeds draw equal tokens.")] = None,
    db: Db = None,
    records: RecordsUse = "prefer",
    threads: Threads = None,
    target: Target = None,
    precision: Precision = "f32",
    max_error: MaxError = None,
) -> None:
    """Generate text with a language model."""
    generator = Generator(
        folder, db=db, threads=threads, target=target, precision=precision, max_error=max_error, records=records
    )
    from tilewright.interop.generation.text import Vocabulary  # noqa: PLC0415 - an extra

    vocabulary = Vocabulary(generator.path)
    is_chat = vocabulary.template is not None and not raw
    if system is not None and not is_chat:
        raise InputError("--system needs a chat template", "put its text into --prompt")
    turns = {"user": prompt} if system is None else {"system": system, "user": prompt}
    messages = [{"role": role, "content": content} for role, content in turns.items()]
    ids = vocabulary.encode_chat(messages) if is_chat else vocabulary.encode(prompt)
    tokens = generator.tokens(
        ids,
        max_new_tokens,
        temperature=temperature,
        top_k=top_k,
        top_p=top_p,
        repetition_penalty=repetition_penalty,
        seed=seed,
    )
    for piece in vocabulary.decode(tokens, after=() if is_chat else ids):
        print("\t".join(map(printable_lines, piece.split("\t"))), end="", flush=True)
    print()
