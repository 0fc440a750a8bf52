"""Times whole libraries, unchanged, on ONNX Runtime and after `install()`, and fails if their answers differ.

make bench-libraries ARGS='--threads 2'

Each engine has a process of its own, and they take turns. The encoder is downloaded from the Hugging Face Hub.
"""

import argparse
import multiprocessing
import os
import random
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np

os.environ |= {"ORT_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "TOKENIZERS_PARALLELISM": "false"}

# ruff: noqa: PLC0415 - a library is imported after `install()`

ENCODER = "Xenova/all-MiniLM-L6-v2"
SENTENCE = "the old river carries cold water from distant mountains past quiet villages and busy markets to the sea"
TOLERANCE = 1e-3  # On embeddings of length 1, and on confidences.
REST_SECONDS = 0.3  # For the threads of the other engine to stop spinning.


def texts(count):
    draw = random.Random(0)
    return [" ".join(draw.choices(SENTENCE.split(), k=draw.randint(5, 60))) for _ in range(count)]


def fastembed(threads):
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    TextEmbedding.add_custom_model(ENCODER, PoolingType.MEAN, True, ModelSource(hf=ENCODER), dim=384)
    model = TextEmbedding(ENCODER, threads=threads)
    return lambda: ([], np.stack(list(model.embed(texts(64), batch_size=16))))


def sentence_transformers(threads):
    import onnxruntime
    import torch
    from sentence_transformers import SentenceTransformer

    torch.set_num_threads(1)  # It only pools, and its idle threads would spin.
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    settings = {"file_name": "onnx/model.onnx", "provider": "CPUExecutionProvider", "session_options": options}
    model = SentenceTransformer(ENCODER, backend="onnx", device="cpu", model_kwargs=settings)
    return lambda: ([], model.encode(texts(64), batch_size=16, normalize_embeddings=True))


def rapidocr(threads):
    import cv2
    from rapidocr_onnxruntime import RapidOCR

    page = np.full((480, 800, 3), 255, np.uint8)
    for line, text in enumerate(texts(8)):
        cv2.putText(page, text[: 20 + 3 * line], (20, 50 + 55 * line), cv2.FONT_HERSHEY_SIMPLEX, 1, (0, 0, 0), 2)
    reader = RapidOCR(intra_op_num_threads=threads)

    def read():
        _, lines, confidences = zip(*reader(page)[0], strict=True)
        return list(lines), np.array(confidences, float)

    return read


LIBRARIES = {library.__name__: library for library in (fastembed, sentence_transformers, rapidocr)}
_opened = {}


def start(library, threads, installed):
    """The first answer, and the seconds that it took."""
    if installed:
        import tilewright.session

        tilewright.session.install()
    _opened["job"] = LIBRARIES[library](threads)
    started = time.perf_counter()
    answer = _opened["job"]()
    assert installed == bool(our_sessions())
    return answer, time.perf_counter() - started


def our_sessions():
    import gc

    return [each for each in gc.get_objects() if type(each).__module__ == "tilewright.session.inference"]


def timed():
    time.sleep(REST_SECONDS)
    started = time.perf_counter()
    _opened["job"]()
    return time.perf_counter() - started


def compare(library, threads, rounds):
    """Prints a row, and returns whether the answers agree."""
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context) as theirs, ProcessPoolExecutor(1, context) as ours:
        (their_text, their_numbers), _ = theirs.submit(start, library, threads, False).result()
        (our_text, our_numbers), first = ours.submit(start, library, threads, True).result()
        slow, fast = np.median([[each.submit(timed).result() for each in (theirs, ours)] for _ in range(rounds)], 0)
    error = abs(our_numbers - their_numbers).max() if our_text == their_text else np.inf
    print(f"| {library} | {1e3 * slow:.0f} | {1e3 * fast:.0f} | {slow / fast:.2f} | {first:.1f} | {error:.1e} |")
    return error <= TOLERANCE


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("libraries", nargs="*", default=list(LIBRARIES))
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()
    print("| Library | ONNX Runtime, ms | Tilewright, ms | Speedup | First call, s | Largest difference |")
    print("| --- " * 6 + "|")
    agreements = [compare(library, arguments.threads, arguments.rounds) for library in arguments.libraries]
    return not all(agreements)


if __name__ == "__main__":
    sys.exit(main())
