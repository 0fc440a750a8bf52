"""One engine of benchmarks/generation.py, in a process of its own. Its job and its results are JSON."""

import json
import os
import re
import statistics
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np

# Each engine's environment has only its own package.
# ruff: noqa: PLC0415


class Tilewright:
    def __init__(self, folder: str, threads: int) -> None:
        import tilewright

        self.generator = tilewright.Generator(folder, threads=threads, records="ignore")

    def tokens(self, prompt: list[int], count: int) -> Iterator[int]:
        return self.generator.tokens(prompt, count, stop_tokens=())

    def logits(self, text: list[int]) -> Iterator[np.ndarray]:
        return (self.generator.logits(text[:end]) for end in range(1, len(text)))


class Genai:
    def __init__(self, folder: str, threads: int) -> None:
        import onnxruntime_genai

        onnxruntime_genai.disable_telemetry_events()
        config = onnxruntime_genai.Config(folder)
        config.overlay(json.dumps({"model": {"decoder": {"session_options": {"intra_op_num_threads": threads}}}}))
        self.library, self.model = onnxruntime_genai, onnxruntime_genai.Model(config)

    def start(self, length: int) -> Any:
        """With no more cache than it needs, and no stop before that is full."""
        settings = self.library.GeneratorParams(self.model)
        settings.set_search_options(max_length=length, min_length=length, do_sample=False, repetition_penalty=1.0)
        return self.library.Generator(self.model, settings)

    def tokens(self, prompt: list[int], count: int) -> Iterator[int]:
        generator = self.start(len(prompt) + count)
        generator.append_tokens(prompt)
        for _ in range(count):
            generator.generate_next_token()
            yield generator.get_next_tokens()[0]

    def logits(self, text: list[int]) -> Iterator[np.ndarray]:
        generator = self.start(len(text))
        for token in text[:-1]:
            generator.append_tokens([token])
            yield generator.get_logits().ravel()


def speeds(engine: Tilewright | Genai, prompt: list[int], count: int) -> tuple[float, float]:
    """Tokens a second: up to the first one, and after it."""
    start = time.perf_counter()
    first, *_, last = (time.perf_counter() for _ in engine.tokens(prompt, count + 1))
    return len(prompt) / (first - start), count / (last - first)


def perplexity(engine: Tilewright | Genai, text: list[int]) -> float:
    pairs = zip(engine.logits(text), text[1:], strict=True)
    return float(np.exp(statistics.fmean(np.logaddexp.reduce(row, dtype=float) - row[token] for row, token in pairs)))


def main() -> None:
    job = json.load(sys.stdin)
    engine = {"Tilewright": Tilewright, "onnxruntime-genai": Genai}[job["engine"]](job["folder"], job["threads"])
    list(engine.tokens(job["warm_up"], 2))
    results: dict[str, Any] = {"speeds": [speeds(engine, prompt, job["count"]) for prompt in job["prompts"]]}
    # `getrusage` would count the parent's memory too.
    results["bytes"] = 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
    results["perplexity"] = perplexity(engine, job["text"]) if job["text"] else None
    print(json.dumps(results))


if __name__ == "__main__":
    main()
