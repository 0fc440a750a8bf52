"""Recognizes what is given in place of an ONNX model, to say how to get one from it."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

from tilewright.base.errors import ModelError

START_BYTES = 256  # Enough for every signature below.


@dataclass(frozen=True)
class _Format:
    """It is known by the `start` of its content, the `suffixes` of its name, or the `members` of its folder."""

    description: str
    remedy: str
    start: bytes | None = None
    suffixes: tuple[str, ...] = ()
    members: tuple[str, ...] = ()


_TF2ONNX = "pip install tf2onnx, and then python -m tf2onnx.convert {} --output model.onnx"
_SAVED_MODEL = _TF2ONNX.format("--saved-model FOLDER")
_KERAS = f"keras.saving.load_model(FILE).export(FOLDER), {_SAVED_MODEL}"
_PADDLE2ONNX = (
    "pip install paddle2onnx, and then paddle2onnx --model_dir FOLDER --model_filename NAME.json (or NAME.pdmodel) "
    "--params_filename NAME.pdiparams --optimize_tool None --save_file model.onnx"
)
_PYTORCH = "load it into its torch.nn.Module, and give that to tilewright.compile or to torch.onnx.export"
_ONNX_FILE = "give an .onnx file"
_ZIP = rb"PK\x03\x04.{26}"  # The name of the first member follows.

_FORMATS = (
    _Format("a Git LFS pointer to one", "git lfs pull", rb"version https://git-lfs"),
    _Format("a Keras model", _KERAS, _ZIP + rb"metadata\.json", (".keras",)),
    _Format("an HDF5 file, as Keras writes them", _KERAS, rb"\x89HDF", (".h5", ".hdf5")),
    _Format("a TensorFlow Lite model", _TF2ONNX.format("--tflite FILE"), rb".{4}TFL3", (".tflite",)),
    _Format("a TensorFlow SavedModel", _SAVED_MODEL, members=("saved_model.pb*",)),
    _Format(
        "a TensorFlow graph",
        _TF2ONNX.format("--graphdef FILE --inputs NAME:0 --outputs NAME:0"),
        rb"\n.+\x12(\x0bPlaceholder|\x05Const)",
        (".pbtxt",),
    ),
    _Format(
        "a Paddle model",
        _PADDLE2ONNX,
        rb'\{"base_code":',
        (".pdmodel", ".pdiparams", ".pdparams"),
        ("*.pdmodel", "*.pdiparams"),
    ),
    _Format("a PyTorch checkpoint", _PYTORCH, _ZIP + rb"[^/]*/data\.pkl", (".pt", ".pth", ".pt2")),
    _Format("a safetensors file, which holds only weights", _PYTORCH, rb'.{4}\0{4}\{"', (".safetensors",)),
    _Format("in ONNX Runtime's own format", "the .onnx file that it was made from", rb".{4}ORTM", (".ort",)),
    _Format("a GGUF file", _ONNX_FILE, rb"GGUF", (".gguf",)),
    _Format("a zip archive", _ONNX_FILE, _ZIP),
    _Format("compressed with gzip", _ONNX_FILE, rb"\x1f\x8b"),
    _Format("a NumPy array", _ONNX_FILE, rb"\x93NUMPY"),
    _Format("a web page", _ONNX_FILE, rb"<"),
)

# For a model that is an object of one of these packages.
_EXPORTS = {
    "keras": f"model.export(FOLDER), {_SAVED_MODEL}",
    "tensorflow": f"tf.saved_model.save(model, FOLDER), {_SAVED_MODEL}",
    "paddle": f'paddle.jit.save(model, "FOLDER/NAME", input_spec=...), {_PADDLE2ONNX}',
}


def how_to_export(model: object) -> str:
    """Empty if the object is of no framework that is known here."""
    packages = (base.__module__.partition(".")[0] for base in type(model).__mro__)
    return next((_EXPORTS[package] for package in packages if package in _EXPORTS), "")


def refuse_by_content(start: bytes, what: str) -> None:
    for known in _FORMATS:
        if known.start is not None and re.match(known.start, start, re.DOTALL):
            raise _refusal(known, what)


def refuse_by_name(path: Path, what: str) -> None:
    for known in _FORMATS:
        if path.suffix.lower() in known.suffixes or any(map(path.match, known.members)):
            raise _refusal(known, what)


def refuse_folder(folder: Path) -> None:
    what = f"the folder '{folder}'"
    if inside := min(folder.glob("*.onnx"), default=None):
        raise ModelError(f"{what} is not an ONNX model, but holds one", str(inside))
    for known in _FORMATS:
        if any(any(folder.glob(pattern)) for pattern in known.members):
            raise _refusal(known, what)


def _refusal(known: _Format, what: str) -> ModelError:
    return ModelError(f"{what} is not an ONNX model: it seems to be {known.description}", known.remedy)
