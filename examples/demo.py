"""Tunes a published text encoder within an error of 5%, and times it beside ONNX Runtime on texts it has not seen.

python examples/demo.py [BUDGET]

It downloads 90 MB, and needs the extras `hub`, `generate` and `bench`.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from pydoc_data.topics import topics

os.environ.update(ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1")

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import tilewright

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
BOUND = 0.05
LENGTH = 128

Inputs = dict[str, np.ndarray]


def paragraphs(count: int) -> list[Inputs]:
    """Of Python's reference manual, as the model takes them."""
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    tokenizer.enable_truncation(LENGTH)
    tokenizer.enable_padding(length=LENGTH)
    texts = list(dict.fromkeys(text for topic in topics.values() for text in topic.split("\n\n") if len(text) > 300))
    return [
        {
            "input_ids": np.array([encoded.ids]),
            "attention_mask": np.array([encoded.attention_mask]),
            "token_type_ids": np.array([encoded.type_ids]),
        }
        for encoded in tokenizer.encode_batch(texts[:: len(texts) // count][:count])
    ]


def seconds(run: Callable[[Inputs], object], samples: list[Inputs]) -> float:
    time.sleep(0.3)  # The other engine's threads spin for a while.
    times = []
    for sample in samples:
        start = time.perf_counter()
        run(sample)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def main(budget: str = "1m") -> None:
    path, samples = hf_hub_download(REPOSITORY, "onnx/model.onnx"), paragraphs(64)
    unseen = samples[1::2]
    with tempfile.TemporaryDirectory() as folder:
        for number, sample in enumerate(samples[::2]):
            np.savez(Path(folder, f"{number}.npz"), **sample)
        log = Path(folder, "tuning.db")
        flags = ["--samples", folder, "--max-error", str(BOUND), "--budget", budget, "--db", log, "--name", "minilm"]
        subprocess.run([sys.executable, "-m", "tilewright", "tune", path, *flags], check=True)
        model = tilewright.compile(path, db=log, max_error=BOUND, inputs=unseen[0])

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = model.threads
    session = onnxruntime.InferenceSession(path, options)
    pairs = [(model.run(sample)["last_hidden_state"], session.run(None, sample)[0]) for sample in unseen]
    error = statistics.mean(float(np.linalg.norm(got - exact) / np.linalg.norm(exact)) for got, exact in pairs)
    rounds = [(seconds(lambda x: session.run(None, x), unseen), seconds(model.run, unseen)) for _ in range(5)]
    theirs, ours = map(statistics.median, zip(*rounds, strict=True))
    print(f"\nOn {len(unseen)} other texts, the error against ONNX Runtime in float32 is {error:.3f}.")
    print(f"ONNX Runtime {theirs * 1e3:.2f} ms, Tilewright {ours * 1e3:.2f} ms: {theirs / ours:.2f}x as fast.")
    if not error <= 1.1 * BOUND:
        sys.exit(f"That is beyond the bound of {BOUND}.")


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except tilewright.TilewrightError as error:
        sys.exit(f"error: {error}")
