"""The encodings of an ONNX tensor's elements: checking their size, and decoding them."""

import math
import re
from collections.abc import Mapping
from functools import partial

import numpy as np
from onnx import SparseTensorProto, TensorProto, helper, numpy_helper

from tunecli.errors import ModelError
from tunecli.models.constants import Reader, Recipe
from tunecli.models.onnx.storage import Store, stored_array
from tunecli.reference.values import Array
from tunecli.target.resources import memory_bytes

# The types of less than a byte, by name, since an older onnx lacks some.
_PACKED_BITS = {"INT2": 2, "UINT2": 2, "INT4": 4, "UINT4": 4, "FLOAT4E2M1": 4}
_PACKED_BITS |= {"FLOAT6E2M3": 6, "FLOAT6E3M2": 6}
_MOST_DIMENSIONS = 64  # numpy's limit.
_SURELY_FITS_BYTES = 1 << 26


def array_of(tensor: TensorProto | SparseTensorProto, stores: Mapping[str, Store]) -> Array:
    if isinstance(tensor, SparseTensorProto):
        return _dense(tensor, array_of(tensor.values, stores), array_of(tensor.indices, stores))
    shape = tuple(tensor.dims)
    if tensor.data_type == TensorProto.STRING:
        texts = [text.decode(errors="replace") for text in tensor.string_data]
        return np.array(texts, object).reshape(shape)
    if not is_external(tensor):
        return numpy_helper.to_array(tensor)
    if _bits(tensor) >= 8:
        return reader_of(tensor, stores)()
    data = raw_data_of(tensor, stores)
    packed = TensorProto(dims=shape, data_type=tensor.data_type, raw_data=bytes(data))
    return numpy_helper.to_array(packed)


def reader_of(tensor: TensorProto | SparseTensorProto, stores: Mapping[str, Store]) -> Reader:
    if isinstance(tensor, SparseTensorProto) or not is_external(tensor) or _bits(tensor) < 8:
        return partial(array_of, tensor, stores)
    location, offset, _ = place_of(tensor)
    return Recipe(
        partial(stored_array, stores[location], offset, tuple(tensor.dims), _dtype(tensor))
    )


def raw_reader_of(tensor: TensorProto, stores: Mapping[str, Store]) -> Reader:
    if not is_external(tensor):
        data = np.frombuffer(raw_data_of(tensor, stores), np.uint8)
        return lambda: data
    location, offset, length = place_of(tensor)
    return Recipe(partial(stored_array, stores[location], offset, (length,), np.dtype(np.uint8)))


def raw_data_of(tensor: TensorProto, stores: Mapping[str, Store]) -> memoryview:
    if is_external(tensor):
        location, offset, length = place_of(tensor)
        return stores[location].read(offset, length)
    return memoryview(tensor.raw_data or numpy_helper.from_array(array_of(tensor, {})).raw_data)


def is_external(tensor: TensorProto) -> bool:
    return bool(tensor.data_location == TensorProto.EXTERNAL)


def place_of(tensor: TensorProto) -> tuple[str, int, int]:
    """The location, the offset and the length of external data, which must suit the tensor."""
    entries = {entry.key: entry.value for entry in tensor.external_data}
    numbers = {"offset": 0, "length": _raw_length(tensor)}
    for key in numbers.keys() & entries.keys():
        if not re.fullmatch("[0-9]{1,20}", entries[key]):
            raise ModelError(f"the {key} of its external data is {entries[key]!r}")
        # Some writers give a length of 0 for the tensor's own.
        numbers[key] = int(entries[key]) or numbers[key]
    if tensor.data_type == TensorProto.STRING:
        raise ModelError("strings cannot be raw or external data")
    _check_length(tensor, numbers["length"])
    return entries.get("location", ""), numbers["offset"], numbers["length"]


def check_inline(tensor: TensorProto) -> None:
    """For a tensor that holds its own data."""
    needed = _raw_length(tensor)
    if tensor.HasField("raw_data") and tensor.data_type != TensorProto.STRING:
        return _check_length(tensor, len(tensor.raw_data))
    if _bits(tensor) not in (2, 4):  # Those are packed in the list as well.
        needed = math.prod(tensor.dims) * (2 if _dtype(tensor).kind == "c" else 1)
    found = len(getattr(tensor, helper.tensor_dtype_to_field(tensor.data_type)))
    if found != needed:
        raise ModelError(f"it has {found:,} values, but {list(tensor.dims)} takes {needed:,}")


def check_sparse(tensor: SparseTensorProto) -> None:
    """Its values and its indices must have been checked as tensors."""
    if not (tensor.HasField("values") and tensor.HasField("indices")):
        raise ModelError("it lacks its values or its indices")
    _check_shape(list(tensor.dims), _dtype(tensor.values))
    count = list(tensor.values.dims)
    fits = len(count) == 1 and list(tensor.indices.dims) in (count, [*count, len(tensor.dims)])
    if not fits or _dtype(tensor.indices).kind != "i":
        raise ModelError("it needs one integer index, or one row of them, for each value")


def _dense(tensor: SparseTensorProto, values: Array, indices: Array) -> Array:
    result = np.zeros(tuple(tensor.dims), values.dtype)
    target = result.reshape(-1) if indices.ndim == 1 else result
    rows = indices[:, None] if indices.ndim == 1 else indices
    if not target.ndim or ((rows < 0) | (rows >= target.shape)).any():
        raise ModelError(f"the sparse tensor {tensor.values.name!r} has an index outside its shape")
    target[tuple(rows.T)] = values
    return result


def _raw_length(tensor: TensorProto) -> int:
    """The bytes that its elements take as raw data. Its type and its shape are checked."""
    if tensor.data_type not in helper.get_all_tensor_dtypes():
        raise ModelError(f"its element type, number {tensor.data_type}, is unknown")
    if tensor.HasField("segment"):
        raise ModelError("it is stored in segments, which are not supported")
    _check_shape(list(tensor.dims), _dtype(tensor))
    return -(-math.prod(tensor.dims) * _bits(tensor) // 8)


def _check_length(tensor: TensorProto, length: int) -> None:
    if length != (needed := _raw_length(tensor)):
        raise ModelError(
            f"it has {length:,} bytes of data, but {_dtype(tensor)}{list(tensor.dims)} takes "
            f"{needed:,}"
        )


def _check_shape(shape: list[int], dtype: np.dtype[np.generic]) -> None:
    if len(shape) > _MOST_DIMENSIONS:
        raise ModelError(f"it has {len(shape)} dimensions, and the limit is {_MOST_DIMENSIONS}")
    if any(length < 0 for length in shape):
        raise ModelError(f"its shape {shape} has a negative dimension")
    needed = math.prod(filter(None, shape)) * dtype.itemsize
    if needed > _SURELY_FITS_BYTES and needed > memory_bytes():
        raise ModelError(
            f"{dtype}{shape} is too large for this machine's {memory_bytes() / 2**30:.1f} GiB of "
            "memory"
        )


def _dtype(tensor: TensorProto) -> np.dtype[np.generic]:
    return helper.tensor_dtype_to_np_dtype(tensor.data_type)


def _bits(tensor: TensorProto) -> int:
    packed = _PACKED_BITS.get(TensorProto.DataType.Name(tensor.data_type))
    return packed or 8 * _dtype(tensor).itemsize
