"""Weights arrive intact from wherever they are stored, and are read from nowhere else."""

import os
import tracemalloc

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx_models import build, floats, integers

from tilewright.base.errors import ModelError
from tilewright.compiler.frontend.element_types import CODES
from tilewright.compiler.frontend.load import load
from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.evaluate import evaluate

LARGE = floats(600, 1000)


def holding(*tensors):
    model = build([], {}, ["w"])
    for tensor in tensors:
        (model.graph.initializer if isinstance(tensor, TensorProto) else model.graph.sparse_initializer).append(tensor)
    return model


def content(model):
    return evaluate(model.body.constants["w"])


def external(folder, location, dims=(4,), **entries):
    tensor = TensorProto(name="w", data_type=TensorProto.FLOAT, dims=dims, data_location=TensorProto.EXTERNAL)
    for key, value in {"location": location, **entries}.items():
        tensor.external_data.add(key=key, value=str(value))
    (folder / "m.onnx").write_bytes(holding(tensor).SerializeToString())
    return folder / "m.onnx"


@pytest.mark.parametrize("dtype", DType)
@pytest.mark.parametrize("shape", [(), (0, 2), (3, 3), (101, 101)])
def test_every_type_is_read_from_every_encoding(dtype, shape):
    low = -8 if dtype.is_signed or dtype.is_float else 0
    values = integers(low, 2 if dtype is DType.BOOL else 8, *shape, dtype=dtype.numpy)
    for tensor in (numpy_helper.from_array(values, "w"), helper.make_tensor("w", CODES[dtype], shape, values)):
        for source in (holding(tensor), holding(tensor).SerializeToString()):
            found = content(load(source))
            assert (found.dtype, found.shape, found.tobytes()) == (values.dtype, shape, values.tobytes())


def test_any_nonzero_byte_is_true():
    tensor = TensorProto(name="w", data_type=TensorProto.BOOL, dims=[3], raw_data=b"\x00\x02\xff")
    assert content(load(holding(tensor))).tobytes() == b"\x00\x01\x01"


@pytest.mark.parametrize("data", [{}, {"raw_data": bytes(11)}, {"raw_data": bytes(9000)}, {"float_data": [1, 2]}])
def test_content_must_match_the_shape(data):
    model = holding(TensorProto(name="w", data_type=TensorProto.FLOAT, dims=[3], **data))
    with pytest.raises(ModelError, match=r"initializer 'w'.* takes 12"):
        load(model.SerializeToString())


def test_sparse_initializers_take_both_kinds_of_indices():
    def sparse(indices):
        values = numpy_helper.from_array(np.array([5, 7], np.float32), "w")
        return holding(helper.make_sparse_tensor(values, numpy_helper.from_array(np.array(indices)), [2, 3]))

    for indices in ([1, 5], [[0, 1], [1, 2]]):
        assert content(load(sparse(indices))).tolist() == [[0, 5, 0], [0, 0, 7]]
    for indices in ([1, 6], [-1, 2], [[0, 1], [0, 3]], [1], [1.0, 2.0]):
        with pytest.raises(ModelError, match="sparse ind"):
            load(sparse(indices))


@pytest.mark.parametrize("as_node", [False, True])
def test_loading_a_file_reads_no_large_weights(tmp_path, as_node):
    tensor = numpy_helper.from_array(LARGE, "w")
    model = build([helper.make_node("Constant", [], ["w"], value=tensor)], {}, ["w"]) if as_node else holding(tensor)
    onnx.save(model, tmp_path / "m.onnx")
    tracemalloc.start()
    loaded = load(tmp_path / "m.onnx")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < LARGE.nbytes / 4
    np.testing.assert_array_equal(
        evaluate(loaded.body.nodes[0].attributes["value"]) if as_node else content(loaded), LARGE
    )


def test_weights_outlive_their_source(tmp_path):
    proto = holding(numpy_helper.from_array(LARGE, "w"))
    onnx.save(proto, tmp_path / "a.onnx")
    onnx.save(proto, tmp_path / "b.onnx")
    models = [load(tmp_path / "a.onnx"), load(tmp_path / "b.onnx"), load(proto)]
    proto.graph.initializer[0].raw_data = bytes(LARGE.nbytes)
    onnx.save(proto, tmp_path / "new.onnx")
    os.replace(tmp_path / "new.onnx", tmp_path / "a.onnx")
    os.remove(tmp_path / "b.onnx")
    for model in models:
        np.testing.assert_array_equal(content(model), LARGE)


@pytest.mark.parametrize("kept", [0, 0.5, 1])
def test_a_file_overwritten_in_place_is_an_error_and_not_other_weights(tmp_path, kept):
    path = tmp_path / "m.onnx"
    onnx.save(holding(numpy_helper.from_array(LARGE, "w")), path)
    os.utime(path, (0, 0))  # The clock of a file system may not tick between two writes.
    model = load(path)
    path.write_bytes(bytes(int(path.stat().st_size * kept)))
    with pytest.raises(ModelError, match="overwritten"):
        content(model)


def test_a_model_file_may_be_larger_than_protobuf_allows(tmp_path):
    def field(number, length):
        return bytes([number << 3 | 2, *[length >> shift & 0x7F | 0x80 for shift in range(0, 28, 7)], length >> 28])

    size = 2**31 + 8
    head = TensorProto(name="hole", data_type=TensorProto.UINT8, dims=[size]).SerializeToString() + field(9, size)
    initializer = field(5, len(head) + size) + head
    with open(tmp_path / "m.onnx", "wb") as file:
        file.write(field(7, len(initializer) + size) + initializer)
        file.seek(size, os.SEEK_CUR)  # A hole takes no room on disk.
        file.write(holding(numpy_helper.from_array(LARGE, "w")).SerializeToString())
    model = load(tmp_path / "m.onnx")
    assert model.body.constants["hole"].shape == (size,)
    np.testing.assert_array_equal(content(model), LARGE)


def test_external_data_is_read_at_its_offset(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/w.bin").write_bytes(b"odd" + LARGE.tobytes())
    (tmp_path / "link").symlink_to("data/w.bin")
    for location in ("data/w.bin", "link"):
        np.testing.assert_array_equal(content(load(external(tmp_path, location, LARGE.shape, offset=3))), LARGE)


@pytest.mark.parametrize(
    ("location", "entries", "cause"),
    [
        ("absent.bin", {}, "No such file"),
        ("../outside.bin", {}, "not within"),
        ("{outside}", {}, "not within"),
        ("link", {}, "not within"),
        ("folder_link/outside.bin", {}, "not within"),
        (".", {}, "folder"),
        ("", {}, "no valid location"),
        ("w.bin", {"offset": 4}, "lie outside"),
        ("w.bin", {"offset": -4}, "lie outside"),
        ("w.bin", {"length": 8}, "takes 16"),
        ("w.bin", {"offset": "four"}, "not a number"),
    ],
)
def test_bad_external_data_is_refused(tmp_path, location, entries, cause):
    folder, outside = tmp_path / "model", tmp_path / "outside.bin"
    folder.mkdir()
    outside.write_bytes(bytes(16))
    (folder / "w.bin").write_bytes(bytes(16))
    (folder / "link").symlink_to(outside)
    (folder / "folder_link").symlink_to(tmp_path)
    with pytest.raises(ModelError, match=f"initializer 'w'.*{cause}"):
        load(external(folder, location.format(outside=outside), **entries))


def test_a_model_and_its_data_may_both_be_links_into_one_folder(tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshot"
    blobs.mkdir()
    snapshot.mkdir()
    (blobs / "1234").write_bytes(floats(4).tobytes())
    (snapshot / "w.bin").symlink_to(blobs / "1234")
    (snapshot / "m.onnx").symlink_to(external(blobs, "w.bin"))
    np.testing.assert_array_equal(content(load(snapshot / "m.onnx")), floats(4))


def test_external_data_needs_a_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "w.bin").write_bytes(bytes(16))
    with pytest.raises(ModelError, match="by its path"):
        load(external(tmp_path, "w.bin").read_bytes())


def test_external_data_of_length_zero_is_as_long_as_its_tensor(tmp_path):
    (tmp_path / "w.bin").write_bytes(floats(4).tobytes())
    np.testing.assert_array_equal(content(load(external(tmp_path, "w.bin", length=0))), floats(4))
