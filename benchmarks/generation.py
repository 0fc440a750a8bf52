"""Untuned text generation beside onnxruntime-genai on the same folders, and beside llama.cpp.

The engines take turns, each in a new process. No prompt starts as the one before it, so no cache is reused.
"""

import argparse
import json
import os
import pydoc_data.topics
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import machine
from tables import print_machine, print_table

from tilewright.base.text import show_bytes
from tilewright.interop.generation.text import Vocabulary

OURS, GENAI, LLAMA = "Tilewright", "onnxruntime-genai", "llama.cpp Q4_0"
TEXT = pydoc_data.topics.topics["execmodel"] + pydoc_data.topics.topics["objects"]  # Prose that every Python has.
WARM_UP_TOKENS = 16


def run_engine(engine: str, folder: Path, text: list[int], options: argparse.Namespace, is_first: bool) -> Any:
    starts = range(1, len(options.prompts) + 1)
    job = {"engine": engine, "folder": str(folder), "threads": options.threads, "count": options.tokens}
    job["prompts"] = [text[start : start + length] for start, length in zip(starts, options.prompts, strict=True)]
    job |= {"warm_up": text[:WARM_UP_TOKENS], "text": text[: options.perplexity_tokens] if is_first else []}
    command = [sys.executable if engine == OURS else options.peer, Path(__file__).with_name("generation_engines.py")]
    return json.loads(subprocess.check_output(command, input=json.dumps(job).encode()).splitlines()[-1])


def run_llama(file: Path, options: argparse.Namespace) -> Any:
    def rate(*sizes: object) -> float:
        command = [options.llama_bench, "-m", file, "-t", options.threads, "-r", 1, "-o", "json", *sizes]
        return float(
            json.loads(subprocess.check_output(list(map(str, command)), stderr=subprocess.DEVNULL))[0]["avg_ts"]
        )

    return {"speeds": [(rate("-p", n, "-n", 0), rate("-p", 0, "-n", options.tokens, "-d", n)) for n in options.prompts]}


def measure(folder: Path, options: argparse.Namespace) -> dict[str, list[Any]]:
    """Each engine's rounds. Tilewright compiles in the first."""
    text, gguf = Vocabulary(folder).encode(TEXT), folder.with_name(f"{folder.name}.gguf")
    rounds: dict[str, list[Any]] = {OURS: [], GENAI: []}
    for number in range(options.rounds):
        for engine in (OURS, GENAI):
            rounds[engine].append(run_engine(engine, folder, text, options, is_first=number == 0))
        if options.llama_bench and gguf.exists():
            rounds.setdefault(LLAMA, []).append(run_llama(gguf, options))
    return rounds


def figures(rounds: list[Any], options: argparse.Namespace) -> dict[str, float]:
    found = {}
    for phase, name in enumerate(("Prompt of {}, tokens/s", "Generated after {}, tokens/s")):
        for n, length in enumerate(options.prompts):
            found[name.format(length)] = statistics.median(each["speeds"][n][phase] for each in rounds)
    if "bytes" in rounds[0]:
        found["Peak memory, first start, MB"] = rounds[0]["bytes"] / 1e6
        found["Peak memory, later starts, MB"] = rounds[-1]["bytes"] / 1e6
    if rounds[0].get("perplexity"):
        found["Perplexity"] = rounds[0]["perplexity"]
    return found


def report(folder: Path, rounds: dict[str, list[Any]], options: argparse.Namespace) -> None:
    columns = {engine: figures(each, options) for engine, each in rounds.items()}
    rows = [
        [name, *(f"{each[name]:,.2f}" if name in each else "" for each in columns.values()), f"{ours / theirs:.3f}x"]
        for (name, ours), theirs in zip(columns[OURS].items(), columns[GENAI].values(), strict=True)
    ]
    print_table([folder.name, *columns, f"Over {GENAI}"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("folders", nargs="+", type=Path, help="as onnxruntime-genai's builder writes them")
    parser.add_argument("--peer", default=sys.executable, metavar="PYTHON", help="one that has onnxruntime-genai")
    parser.add_argument("--llama-bench", metavar="PROGRAM", help="it runs FOLDER.gguf, where that exists")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--prompts", nargs="+", type=int, default=[64, 1024], metavar="N", help="their lengths")
    parser.add_argument("--tokens", type=int, default=64, help="how many are generated after each prompt")
    parser.add_argument("--perplexity-tokens", type=int, default=1024, help="0 leaves the perplexity out")
    parser.add_argument("--rounds", type=int, default=3, help="how often the engines take turns")
    options = parser.parse_args()
    print_machine()
    print(f"{options.threads} threads read {show_bytes(machine.bandwidth(options.threads, 1))} a second from memory.\n")
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TILEWRIGHT_CACHE"] = cache
        for folder in options.folders:
            report(folder, measure(folder, options), options)


if __name__ == "__main__":
    main()
