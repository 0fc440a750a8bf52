"""A model of another framework is answered with the way to convert it."""

import io
import zipfile

import pytest
from onnx_models import parse

import tilewright


def zipped(member):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr(member, "{}")
    return content.getvalue()


def refusal(model):
    with pytest.raises(tilewright.TilewrightError, match="not an ONNX model") as caught:
        tilewright.compile(model)
    return str(caught.value)


@pytest.mark.parametrize(
    ("content", "advice"),
    [
        (zipped("metadata.json"), "keras.saving.load_model"),
        (b"\x89HDF\r\n\x1a\n" + bytes(40), "keras.saving.load_model"),
        (b"\x1c\0\0\0TFL3" + bytes(40), "tf2onnx.convert --tflite"),
        (b"\n\x10\n\x01x\x12\x0bPlaceholder", "tf2onnx.convert --graphdef"),
        (b'{"base_code":{"magic":"pir","trainable":false,"version":1}}', "paddle2onnx"),
        (zipped("archive/data.pkl"), "torch.nn.Module"),
        (b"\x02\0\0\0\0\0\0\0" + b'{"a":1}', "safetensors"),
    ],
)
def test_by_its_content(tmp_path, content, advice):
    (tmp_path / "model").write_bytes(content)
    assert advice in refusal(tmp_path / "model")
    assert advice in refusal(content)


@pytest.mark.parametrize(
    ("file", "advice"),
    [("saved_model.pb", "--saved-model"), ("net.pdmodel", "paddle2onnx"), ("net.pdiparams", "paddle2onnx")],
)
def test_by_its_name_or_its_folder(tmp_path, file, advice):
    (tmp_path / file).write_bytes(b"\x08\x01")
    assert advice in refusal(tmp_path / file)
    assert advice in refusal(tmp_path)


def test_a_folder_with_a_model_in_it_points_there(tmp_path):
    (tmp_path / "net.onnx").touch()
    assert str(tmp_path / "net.onnx") in refusal(tmp_path)


def test_an_onnx_model_may_have_any_name(tmp_path):
    (tmp_path / "saved_model.pb").write_bytes(parse("g (float x) => (float y) { y = Neg(x) }").SerializeToString())
    assert tilewright.compile(tmp_path / "saved_model.pb").run({"x": 2.0})["y"] == -2


@pytest.mark.parametrize(("module", "advice"), [("keras.src.models", "tf2onnx"), ("paddle.nn.layer", "paddle2onnx")])
def test_an_object_by_the_package_of_its_base(module, advice):
    class Own(type("Layer", (), {"__module__": module})):
        pass

    with pytest.raises(tilewright.TilewrightError, match=f"(?s)not Own.*{advice}"):
        tilewright.compile(Own())
