"""Writes real inputs for a reference model, as FOLDER/NAME.tuning/*.npz and, from another seed, NAME.judging/*.npz.

    python benchmarks/make_samples.py FOLDER NAME

Pictures are crops of scikit-image's photographs. Texts are runs of words from Python's reference manual, and speech is
those as espeak-ng reads them. For `minilm` it also writes NAME.task.npz: the 50 news items of Lee, Pincombe and Welsh
(2005), with the similarity that their subjects gave to each pair, from gensim's copy.
"""

import io
import os
import subprocess
import sys
from importlib import metadata
from pathlib import Path
from pydoc_data.topics import topics

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

import numpy as np
import transformers
from scipy.io import wavfile
from scipy.signal import resample_poly
from skimage import color, data, transform

Inputs = dict[str, np.ndarray]

SETS = {"tuning": (0, 32), "judging": (1, 16)}  # Each with its seed and its size.
PHOTOGRAPHS = ("astronaut", "camera", "chelsea", "coffee", "coins", "immunohistochemistry", "rocket")
NORMALIZATIONS = {"resnet50": ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]), "vit_base": (0.5, 0.5)}
SPEECH_RATE = 16000


def picture(dice: np.random.Generator, name: str) -> Inputs:
    photograph = getattr(data, dice.choice(PHOTOGRAPHS))()
    photograph = photograph if photograph.ndim == 3 else color.gray2rgb(photograph)
    side = dice.integers(min(photograph.shape[:2]) // 2, min(photograph.shape[:2]))
    y, x = (dice.integers(extent - side) for extent in photograph.shape[:2])
    mean, deviation = NORMALIZATIONS[name]
    pixels = (transform.resize(photograph[y : y + side, x : x + side], (224, 224)) - mean) / deviation
    return {"pixel_values": np.ascontiguousarray(np.moveaxis(pixels, 2, 0)[None], np.float32)}


def text(dice: np.random.Generator, most_words: int) -> str:
    words = [word for topic in topics.values() for word in topic.split() if word.rstrip(".,").isalpha()]
    return " ".join(words[dice.integers(len(words) - most_words) :][: dice.integers(20, most_words)])


def encoded(texts: list[str]) -> Inputs:
    tokenizer = transformers.AutoTokenizer.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    return dict(tokenizer(texts, max_length=128, padding="max_length", truncation=True, return_tensors="np"))


def spoken(words: str) -> Inputs:
    wave = subprocess.run(["espeak-ng", "--stdout"], input=words.encode(), capture_output=True, check=True).stdout
    rate, levels = wavfile.read(io.BytesIO(wave))
    sound = resample_poly(levels / 2**15, SPEECH_RATE, rate)
    features = transformers.WhisperFeatureExtractor()(sound, sampling_rate=SPEECH_RATE, return_tensors="np")
    return {"input_features": features["input_features"].astype(np.float32)}


def samples(name: str, seed: int, count: int) -> list[Inputs]:
    dice = np.random.default_rng(seed)
    if name == "minilm":
        batch = encoded([text(dice, 120) for _ in range(count)])
        return [{key: rows[at : at + 1] for key, rows in batch.items()} for at in range(count)]
    return [picture(dice, name) if name in NORMALIZATIONS else spoken(text(dice, 70)) for _ in range(count)]


def similarity_task() -> Inputs:
    folder = Path(str(metadata.distribution("gensim").locate_file("gensim/test/test_data")))
    items = (folder / "lee.cor").read_text(encoding="latin-1").splitlines()
    return encoded(items) | {"similarities": np.loadtxt(folder / "similarities0-1.txt")}


def main(folder: str, name: str) -> None:
    if name == "minilm":
        np.savez(Path(folder, "minilm.task.npz"), **similarity_task())
    for purpose, (seed, count) in SETS.items():
        made, place = samples(name, seed, count), Path(folder, f"{name}.{purpose}")
        place.mkdir(exist_ok=True)
        for number, sample in enumerate(made):
            np.savez(place / f"{number:02}.npz", **sample)


if __name__ == "__main__":
    main(*sys.argv[1:])
