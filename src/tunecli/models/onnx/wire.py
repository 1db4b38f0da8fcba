"""Finds the large tensors of a serialised model, so that protobuf need not copy their data.

It walks protobuf's wire format, in which a message is a sequence of numbered fields, and a field
that holds bytes or another message starts with its length.
"""

from collections.abc import Iterator
from mmap import mmap
from typing import NamedTuple

# The `location` of data that was left where it is, in the serialised model.
IN_MODEL = "#model"
LARGE_BYTES = 8192

# The fields of each message of onnx.proto that can lead to a tensor, and the messages they hold.
_CHILDREN = {
    "model": {7: "graph", 25: "function"},
    "function": {7: "node"},
    "graph": {1: "node", 5: "tensor"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph"},
}
_DATA_TYPE, _FLOAT_DATA, _RAW_DATA, _EXTERNAL_DATA, _DATA_LOCATION = 2, 4, 9, 13, 14
_VARINT, _FIXED_64, _DELIMITED, _FIXED_32 = 0, 1, 2, 5
_MOST_DEPTH = 100
# A run of one letter or of spaces is a valid field over and over, which is slow to walk.
_MOST_MODEL_FIELDS = 200_000

Serialised = bytes | mmap


class WireError(Exception):
    """The bytes are no protobuf message."""


class _Field(NamedTuple):
    """It lies from `start` to `end`, and its value begins at `value`."""

    number: int
    kind: int
    start: int
    value: int
    end: int


def without_large_data(model: Serialised) -> bytes:
    """The same model, in which the data of each large tensor is external and `IN_MODEL`."""
    return _stripped(model, "model", 0, len(model), 0)


def _stripped(data: Serialised, message: str, start: int, end: int, depth: int) -> bytes:
    if depth > _MOST_DEPTH:
        raise WireError("its graphs are nested too deeply")
    if message == "tensor":
        return _stripped_tensor(data, start, end)
    parts = []
    for count, field in enumerate(_fields(data, start, end)):
        if message == "model" and count > _MOST_MODEL_FIELDS:
            raise WireError("it has far more fields than a model does")
        child = _CHILDREN[message].get(field.number)
        if child and field.end - field.value > LARGE_BYTES:
            inner = _stripped(data, child, field.value, field.end, depth + 1)
            parts += [data[start : field.start], _delimited(field.number, inner)]
            start = field.end
    return b"".join([*parts, data[start:end]])


def _stripped_tensor(data: Serialised, start: int, end: int) -> bytes:
    """Packed floats have the same bytes as raw data, so those of a float tensor stay too."""
    fields = list(_fields(data, start, end))
    stored = [field for field in fields if field.number in (_FLOAT_DATA, _RAW_DATA)]
    numbers = {x.number: _read_varint(data, x.value, end)[0] for x in fields if x.kind == _VARINT}
    if len(stored) != 1 or stored[0].kind != _DELIMITED or numbers.get(_DATA_LOCATION):
        return data[start:end]
    (field,) = stored
    if field.number == _FLOAT_DATA and numbers.get(_DATA_TYPE) != 1:
        return data[start:end]
    parts = [data[start : field.start], data[field.end : end]]
    place = {"location": IN_MODEL, "offset": field.value, "length": field.end - field.value}
    for key, value in place.items():
        entry = _delimited(1, key.encode()) + _delimited(2, str(value).encode())
        parts.append(_delimited(_EXTERNAL_DATA, entry))
    return b"".join([*parts, _varint(_DATA_LOCATION << 3 | _VARINT), _varint(1)])


def _fields(data: Serialised, start: int, end: int) -> Iterator[_Field]:
    while start < end:
        tag, value = _read_varint(data, start, end)
        number, kind = tag >> 3, tag & 7
        if not number or kind not in (_VARINT, _FIXED_64, _DELIMITED, _FIXED_32):
            raise WireError(f"byte {start:,} starts no field")
        if kind == _VARINT:
            _, after = _read_varint(data, value, end)
        elif kind == _DELIMITED:
            length, value = _read_varint(data, value, end)
            after = value + length
        else:
            after = value + (8 if kind == _FIXED_64 else 4)
        if after > end:
            raise WireError(f"the field at byte {start:,} lacks its last {after - end:,} bytes")
        yield _Field(number, kind, start, value, after)
        start = after


def _read_varint(data: Serialised, start: int, end: int) -> tuple[int, int]:
    """With the position after it."""
    number = 0
    for position in range(start, min(end, start + 10)):
        number |= (data[position] & 0x7F) << 7 * (position - start)
        if data[position] < 0x80:
            return number, position + 1
    raise WireError(f"the number at byte {start:,} has no end")


def _varint(number: int) -> bytes:
    if number < 0x80:
        return bytes([number])
    return bytes([number & 0x7F | 0x80]) + _varint(number >> 7)


def _delimited(number: int, value: bytes) -> bytes:
    return _varint(number << 3 | _DELIMITED) + _varint(len(value)) + value
