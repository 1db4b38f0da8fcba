"""Opening a model gives its tensors without copying them, and refuses a bad file clearly."""

import contextlib
import os
import random
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from tunecli.errors import ModelError
from tunecli.models.onnx.file import is_model, open_model

WEIGHTS = np.arange(300 * 300, dtype="float32").reshape(300, 300)


def holding(*tensors, nodes=(), sparse=()):
    graph = helper.make_graph(list(nodes), "g", [], [], list(tensors), sparse_initializer=sparse)
    return helper.make_model(graph)


def saved(model, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(model.SerializeToString())
    return path


def external(**entries):
    tensor = TensorProto(name="w", dims=WEIGHTS.shape, data_type=TensorProto.FLOAT)
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=str(value))
    return holding(tensor)


def first_array(what):
    file = open_model(what)
    return file.array(file.proto.graph.initializer[0])


def test_large_tensors_stay_in_the_file_wherever_they_are(tmp_path):
    tensor = numpy_helper.from_array(WEIGHTS, "w")
    floats = helper.make_tensor("f", TensorProto.FLOAT, WEIGHTS.shape, WEIGHTS.ravel().tolist())
    constant = helper.make_node("Constant", [], ["c"], value=tensor)
    branch = helper.make_node("If", ["b"], ["y"], then_branch=holding(tensor).graph)
    file = open_model(saved(holding(tensor, floats, nodes=[constant, branch]), tmp_path / "m.onnx"))

    def tensors_of(graph):
        in_constant, in_branch = (node.attribute[0] for node in graph.node)
        return [*graph.initializer, in_constant.t, *in_branch.g.initializer]

    assert file.name == "m" and file.proto.ByteSize() < 1000
    for stored, whole in zip(tensors_of(file.proto.graph), tensors_of(file.with_weights().graph)):
        assert not file.array(stored).flags.owndata
        np.testing.assert_array_equal(file.array(stored), WEIGHTS)
        np.testing.assert_array_equal(numpy_helper.to_array(whole), WEIGHTS)


@pytest.mark.parametrize("length", [0, 5, 40_001])
def test_every_element_type_is_read(length):
    for number in helper.get_all_tensor_dtypes() - {TensorProto.STRING}:
        array = (np.arange(length) % 3 == 1).astype(helper.tensor_dtype_to_np_dtype(number))
        raw = numpy_helper.from_array(array, "w")
        listed = [helper.make_tensor("w", number, [length], array)] if length == 5 else []
        for tensor in [raw, *listed]:
            file = open_model(holding(tensor))
            (stored,) = file.proto.graph.initializer
            assert file.array(stored).dtype == array.dtype
            assert file.array(stored).tobytes() == numpy_helper.to_array(tensor).tobytes()
            assert len(file.raw_reader(stored)()) == len(raw.raw_data)


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]], [1, 6], [[0, -1], [1, 2]]])
def test_a_sparse_tensor_becomes_dense(indices):
    parts = (np.array([7, 8], "float32"), np.array(indices))
    sparse = helper.make_sparse_tensor(*map(numpy_helper.from_array, parts), [2, 3])
    file = open_model(holding(sparse=[sparse]))
    if parts[1].min() < 0 or parts[1].max() > 5:
        with pytest.raises(ModelError, match="index outside"):
            file.array(sparse)
    else:
        assert file.array(sparse).tolist() == [[0, 7, 0], [0, 0, 8]]


def test_a_proto_is_not_changed_and_its_weights_are_in_the_fingerprint():
    model, other = (holding(numpy_helper.from_array(x, "w")) for x in (WEIGHTS, WEIGHTS + 1))
    before = model.SerializeToString()
    np.testing.assert_array_equal(first_array(model), WEIGHTS)
    assert model.SerializeToString() == before
    assert open_model(model).fingerprint == open_model(model).fingerprint
    assert open_model(model).fingerprint != open_model(other).fingerprint


def test_rewritten_weights_are_noticed(tmp_path):
    path, data = saved(external(location="d"), tmp_path / "m.onnx"), tmp_path / "d"
    data.write_bytes(WEIGHTS.tobytes())
    os.utime(data, (1, 1))
    file = open_model(path)
    data.write_bytes((WEIGHTS + 1).tobytes())
    assert open_model(path).fingerprint != file.fingerprint
    with pytest.raises(ModelError, match="has changed"):
        file.array(file.proto.graph.initializer[0])


def test_external_data_as_onnx_writes_it(tmp_path):
    small = np.array([2, 3])
    model = holding(*(numpy_helper.from_array(x, name) for x, name in zip((small, WEIGHTS), "ab")))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    file = open_model(tmp_path / "m.onnx")
    a, b = file.proto.graph.initializer
    np.testing.assert_array_equal(numpy_helper.to_array(a), small)
    np.testing.assert_array_equal(file.array(b), WEIGHTS)


def test_a_cache_of_links_is_read(tmp_path):
    real = saved(external(location="m.data"), tmp_path / "blobs" / "1")
    real.with_name("2").write_bytes(WEIGHTS.tobytes())
    folder = tmp_path / "snapshots" / "main"
    folder.mkdir(parents=True)
    (folder / "m.onnx").symlink_to("../../blobs/1")
    (folder / "m.data").symlink_to("../../blobs/2")
    np.testing.assert_array_equal(first_array(folder / "m.onnx"), WEIGHTS)


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"location": "absent"}, "'absent' is missing"),
        ({}, "no file name"),
        ({"location": "../outside"}, "outside the model's folder"),
        ({"location": "..\\outside"}, "outside the model's folder"),
        ({"location": "{}/outside"}, "outside the model's folder"),
        ({"location": "link"}, "link that leads outside"),
        ({"location": "up/outside"}, "link that leads outside"),
        ({"location": "."}, "directory"),
        ({"location": "pointer"}, "Git LFS"),
        ({"location": "data", "offset": 4}, "cut short"),
        ({"location": "data", "offset": -4}, "offset .* is '-4'"),
        ({"location": "data", "length": 8}, "has 8 bytes"),
    ],
)
def test_bad_external_data_is_refused_at_once(tmp_path, entries, message):
    entries = {key: str(value).format(tmp_path) for key, value in entries.items()}
    path = saved(external(**entries), tmp_path / "model" / "m.onnx")
    for data in (tmp_path / "outside", path.with_name("data")):
        data.write_bytes(WEIGHTS.tobytes())
    path.with_name("pointer").write_text("version https://git-lfs.github.com/spec/v1\n")
    path.with_name("link").symlink_to("../outside")
    path.with_name("up").symlink_to("..")
    with pytest.raises(ModelError, match=f"'w'.*{message}"):
        open_model(path)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"dims": [3], "raw_data": bytes(8)}, "has 8 bytes"),
        ({"dims": [9000], "raw_data": bytes(20_000)}, "has 20,000 bytes"),
        ({"dims": [3], "float_data": [1]}, "has 1 values"),
        ({"dims": [-1, -1], "float_data": [1]}, "negative"),
        ({"dims": [2**40, 2**40]}, "too large"),
        ({"data_type": 99}, "unknown"),
    ],
)
def test_a_bad_tensor_is_refused(fields, message):
    with pytest.raises(ModelError, match=message):
        open_model(holding(TensorProto(**{"name": "w", "data_type": TensorProto.FLOAT, **fields})))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "git lfs pull"),
        (b"\n<!DOCTYPE html><html>", "web page"),
        (b"Entry not found", "no ONNX model"),
    ],
)
def test_another_kind_of_file_is_named(tmp_path, data, message):
    (tmp_path / "m.onnx").write_bytes(data)
    with pytest.raises(ModelError, match=message):
        open_model(tmp_path / "m.onnx")


def test_a_path_that_is_no_file_is_refused(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for name, message in {"": "directory", "absent": "No such file", "pipe": "regular"}.items():
        with pytest.raises(ModelError, match=message):
            open_model(tmp_path / name)


def test_a_cut_file_is_refused_and_a_changed_one_gives_no_other_error(tmp_path):
    data = holding(numpy_helper.from_array(WEIGHTS[:8], "w")).SerializeToString()
    path, generator = tmp_path / "m.onnx", random.Random(0)
    for position in [*range(40), *range(len(data) - 12, len(data))]:
        path.write_bytes(data[:position])
        with pytest.raises(ModelError):
            open_model(path)
        for _ in range(4):
            path.write_bytes(data[:position] + generator.randbytes(1) + data[position + 1 :])
            with contextlib.suppress(ModelError):
                open_model(path).with_weights()


def test_names_that_are_not_utf8_become_text(tmp_path):
    data = holding(nodes=[helper.make_node("Relu", ["QQ"], ["y"], "QQ")]).SerializeToString()
    (tmp_path / "m.onnx").write_bytes(data.replace(b"QQ", b"\xff\xfe"))
    (node,) = open_model(tmp_path / "m.onnx").proto.graph.node
    assert node.name == node.input[0] == "\\xff\\xfe"


def test_a_model_is_recognised_without_onnx(tmp_path):
    assert is_model(tmp_path / "A.ONNX") and is_model(holding())
    assert not is_model("layers.py:onnx") and not is_model(holding().graph)
    code = """import sys; sys.modules["onnx"] = None
from tunecli.models.onnx.file import is_model, open_model
assert is_model("m.onnx")
open_model("m.onnx")"""
    ended = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "pip install 'onnx>=" in ended.stderr
