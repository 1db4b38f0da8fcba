"""From a model's bytes to a checked ModelProto, in which only small tensors hold their data."""

import mmap
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError, EncodeError
from onnx import ModelProto, SparseTensorProto, TensorProto, helper

from tunecli.errors import ModelError
from tunecli.models.onnx import tensors
from tunecli.models.onnx.storage import Store, StoredArray, StoredBytes, StoredFile, external_file
from tunecli.models.onnx.wire import (
    IN_MODEL,
    LARGE_BYTES,
    Serialised,
    WireError,
    without_large_data,
)
from tunecli.reference.values import Array

Parsed = tuple[ModelProto, dict[str, Store]]

# The usual files that are taken for a model or its data, by how they start.
_OTHER_FILES = {
    (b"version https://git-lfs",): "a Git LFS pointer; fetch the file itself with `git lfs pull`",
    (b"<!doctype", b"<html", b"<?xml"): "a web page; download the file itself",
    (b"pk\x03\x04",): "a zip archive, such as a PyTorch checkpoint; unpack or export it",
    (b"\x1f\x8b",): "compressed with gzip; unpack it",
}


def parse_file(path: Path) -> Parsed:
    store = StoredFile.at(path)
    if not store.size:
        raise ModelError(f"{path} is empty")
    if other := _other_kind(store):
        raise ModelError(f"{path} is no ONNX model, but {other}")
    with store.opened() as file:
        data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    with data:
        return _parse(data, store, path)


def parse_proto(model: ModelProto) -> Parsed:
    try:
        data = model.SerializeToString()
    except (EncodeError, ValueError):
        raise ModelError(
            "a ModelProto can hold only 2 GiB; save it with external data, and give the path"
        ) from None
    return _parse(data, StoredBytes(data), None)


def attach(model: ModelProto, weights: Mapping[str, Array]) -> dict[str, Store]:
    """Each is external data, at a location of its own name."""
    stores: dict[str, Store] = {name: StoredArray(array) for name, array in weights.items()}
    for name, array in weights.items():
        tensor = model.graph.initializer.add(name=name, dims=array.shape)
        tensor.data_type = helper.np_dtype_to_tensor_dtype(array.dtype)
        tensor.data_location = TensorProto.EXTERNAL
        tensor.external_data.add(key="location", value=name)
        if array.nbytes <= LARGE_BYTES:
            _embed(tensor, stores)
    return stores


def embed_all(part: Any, stores: Mapping[str, Store]) -> None:
    for message in _messages(part):
        if isinstance(message, TensorProto) and tensors.is_external(message):
            _embed(message, stores)


def _parse(data: Serialised, store: Store, path: Path | None) -> Parsed:
    label = path or "the ModelProto"
    try:
        model = ModelProto.FromString(without_large_data(data))
    except (WireError, DecodeError) as error:
        reason = error if isinstance(error, WireError) else "protobuf cannot parse it"
        raise ModelError(f"{label} is cut short, corrupt or no ONNX model: {reason}") from None
    if not model.HasField("graph"):
        raise ModelError(f"{label} is cut short or no ONNX model: it has no graph")
    if not model.opset_import:
        if not 0 < model.ir_version < 3:  # Before that version there was only one set.
            raise ModelError(f"{label} is cut short or incomplete: it names no operator set")
        model.opset_import.add(domain="", version=1)
    stores = {IN_MODEL: store}
    for message in _messages(model):
        try:
            if isinstance(message, TensorProto):
                _check_tensor(message, stores, path)
            elif isinstance(message, SparseTensorProto):
                tensors.check_sparse(message)
        except ModelError as error:
            name = getattr(message, "values", message).name
            which = f"the tensor {name!r}" if name else "a tensor"
            raise ModelError(f"{label}: {which} cannot be read: {error}") from None
    return model, stores


def _check_tensor(tensor: TensorProto, stores: dict[str, Store], path: Path | None) -> None:
    """A new external file is added to `stores`. Small data is embedded, for onnx's own tools."""
    if not tensors.is_external(tensor):
        return tensors.check_inline(tensor)
    location, offset, length = tensors.place_of(tensor)
    if location not in stores:
        if path is None:
            raise ModelError(f"its data is in the file {location!r}, so give the model's path")
        stores[location] = external_file(path, location)
    store = stores[location]
    if other := offset == 0 and _other_kind(store, texts_only=True):
        raise ModelError(f"its external data {location!r} is {other}")
    if offset + length > store.size:
        raise ModelError(
            f"its external data {location!r} is cut short: it has {store.size:,} bytes, and the "
            f"tensor ends at {offset + length:,}"
        )
    if length <= LARGE_BYTES:
        _embed(tensor, stores)


def _embed(tensor: TensorProto, stores: Mapping[str, Store]) -> None:
    tensor.raw_data = bytes(tensors.raw_data_of(tensor, stores))
    tensor.ClearField("external_data")
    tensor.ClearField("data_location")


def _other_kind(store: Store, texts_only: bool = False) -> str | None:
    """Raw weights may start with any few bytes, but not with one of the texts."""
    start = bytes(store.read(0, min(store.size, 256))).lstrip(b"\xef\xbb\xbf \t\r\n").lower()
    if texts_only and not start.isascii():
        return None
    return next((kind for starts, kind in _OTHER_FILES.items() if start.startswith(starts)), None)


def _messages(message: Any) -> Iterator[Any]:
    """All those within it, and then itself. Protobuf gives a text that is not UTF-8 as bytes, so
    each such text is replaced with an escaped one."""
    for field, value in message.ListFields():
        is_single = not hasattr(value, "extend")
        if field.type == field.TYPE_MESSAGE:
            for inner in [value] if is_single else value:
                yield from _messages(inner)
        elif field.type == field.TYPE_STRING:
            if isinstance(value, bytes):
                setattr(message, field.name, _text(value))
            elif not is_single and any(isinstance(text, bytes) for text in value):
                value[:] = list(map(_text, value))
    yield message


def _text(text: str | bytes) -> str:
    return text if isinstance(text, str) else text.decode(errors="backslashreplace")
