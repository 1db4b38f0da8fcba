"""The arrays that kernels take: numpy's, and those of other libraries, through DLPack."""

import ctypes
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from math import prod
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from tunecli.errors import ArgumentError
from tunecli.ir.dtype import DType
from tunecli.runtime.streams import Stream, library_of, on_device_of

Array = NDArray[Any]
_ALIGNMENT = 64
_ON_GPU = (2, 13)  # DLPack's numbers for device memory and for managed memory.
_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}
_BOOL = 6
_LARGE = 1 << 17  # In elements.


def aligned_zeros(shape: Sequence[int], dtype: str = "uint8") -> Array:
    """An array that starts on a cache line."""
    return _aligned(np.zeros, shape, dtype)


def new_output(shape: Sequence[int], dtype: str) -> Array:
    """A large one starts on a cache line, as streaming stores need. That takes a microsecond."""
    return _aligned(np.empty, shape, dtype) if prod(shape) >= _LARGE else np.empty(shape, dtype)


def _aligned(allocate: Callable[..., Array], shape: Sequence[int], dtype: str) -> Array:
    size = prod(shape) * np.dtype(dtype).itemsize
    raw = allocate(size + _ALIGNMENT, np.uint8)
    start = -raw.ctypes.data % _ALIGNMENT
    return raw[start : start + size].view(dtype).reshape(shape)


def aligned_copy(array: Array) -> Array:
    copy = aligned_zeros(array.shape, array.dtype.name)
    copy[...] = array
    return copy


@dataclass(frozen=True)
class DeviceArray:
    """A C-contiguous array in a GPU's memory, which `owner` keeps alive. Work on `stream` sees its
    content; where that is None, work on any stream does."""

    address: int
    shape: tuple[int, ...]
    dtype: str
    nbytes: int
    device: int
    owner: object
    stream: Stream | None = None


AnyArray = Array | DeviceArray


class _Tensor(ctypes.Structure):
    """DLTensor, which a capsule named "dltensor" points to."""

    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device_type", ctypes.c_int32),
        ("device", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("offset", ctypes.c_uint64),
    )


_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.POINTER(_Tensor), ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def is_foreign(value: Any) -> bool:
    """Whether it is an array of a library other than numpy."""
    return hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray)


def gpu_of(value: Any) -> int | None:
    """The number of the GPU that an array is on, if it is on one."""
    if isinstance(value, DeviceArray):
        return value.device
    where = None if isinstance(value, np.ndarray) else getattr(value, "__dlpack_device__", None)
    kind, number = where() if where else (0, 0)
    return int(number) if int(kind) in _ON_GPU else None


def is_on_gpu(value: Any) -> bool:
    return gpu_of(value) is not None


def _device_view(value: Any, name: str, stream: Stream) -> DeviceArray | None:
    """A view of an array that is on a GPU; None if it is not C-contiguous.

    Its library makes the stream wait for it. The capsule is left unconsumed, so that it releases
    the array when it is dropped.
    """
    try:
        with on_device_of(value):
            capsule = _detached(value).__dlpack__(stream=stream.dlpack_argument)
    except BufferError as error:
        raise ArgumentError(f"{name} does not lend its memory: {error}") from None
    tensor = _capsule_pointer(capsule, b"dltensor").contents
    shape = tuple(tensor.shape[: tensor.rank]) if tensor.rank else ()
    for n in range(tensor.rank) if tensor.strides else ():
        if shape[n] > 1 and tensor.strides[n] != prod(shape[n + 1 :]):
            return None
    dtype = "bool" if tensor.code == _BOOL else f"{_KINDS.get(tensor.code, 'other')}{tensor.bits}"
    size = prod(shape) * tensor.bits // 8
    address = tensor.data + tensor.offset
    return DeviceArray(address, shape, dtype, size, tensor.device, capsule, stream)


def tracks_gradient(value: Any) -> bool:
    """Whether PyTorch would record an operation on the value for its backward pass."""
    torch = _torch_of(value)
    return bool(torch and getattr(value, "requires_grad", False) and torch.is_grad_enabled())


def _detached(value: Any) -> Any:
    """PyTorch does not export a tensor that requires gradients."""
    return value.detach() if getattr(value, "requires_grad", False) else value


def host_view(value: Any, name: str) -> Any:
    """An array in main memory as numpy sees it, without a copy; anything else as it is."""
    if not is_foreign(value):
        return value
    try:
        torch = _torch_of(value)
        return array_of_tensor(torch, value) if torch else np.from_dlpack(value)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise ArgumentError(f"{name} does not lend its memory: {error}") from None


def converted_like(array: Array, model: Any) -> Any:
    """A numpy array as the kind of array that `model` is, without a copy."""
    if torch := _torch_of(model):
        return tensor_of_array(torch, array)
    namespace = getattr(model, "__array_namespace__", None)
    convert = getattr(namespace() if namespace else _package_of(model), "from_dlpack", None)
    return convert(array) if convert else array


def array_of_tensor(torch: Any, tensor: Any) -> Any:
    if tensor.dtype is torch.bfloat16:  # PyTorch does not know numpy's.
        return tensor.view(torch.int16).numpy().view(_bfloat16())
    return (tensor.detach() if tensor.requires_grad else tensor).numpy()


def tensor_of_array(torch: Any, array: Array) -> Any:
    if array.dtype.kind == "V":  # Only bfloat16 is of this kind.
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


@cache
def _bfloat16() -> np.dtype[Any]:
    return np.dtype(DType.named("bfloat16").value)


def _package_of(value: Any) -> Any:
    return sys.modules.get(type(value).__module__.partition(".")[0])


def _torch_of(value: Any) -> Any:
    return library_of(value, "torch", "Tensor")


def input_array(value: Any, name: str, dtype: str, stream: Stream) -> AnyArray:
    """A C-contiguous array, copied only if need be. Only a Python number is given the `dtype`."""
    if not is_on_gpu(value):
        number = type(value) in (int, bool) or (type(value) is float and "float" in dtype)
        view = host_view(value, name)
        try:
            return np.asarray(view, dtype if number else None, order="C")
        except (OverflowError, ValueError) as error:
            raise ArgumentError(f"{name} is no array of {dtype}: {error}") from None
    array = _device_view(value, name, stream)
    for method in ("contiguous", "copy"):  # PyTorch's and CuPy's.
        if array is None and hasattr(value, method):
            with on_device_of(value):
                array = _device_view(getattr(value, method)(), name, stream)
    if array is None:
        raise ArgumentError(f"{name} is on the GPU, and must be C-contiguous")
    return array


def output_array(value: Any, name: str, stream: Stream) -> AnyArray:
    """A view through which `value` can be written."""
    array = _device_view(value, name, stream) if is_on_gpu(value) else host_view(value, name)
    on_host = isinstance(array, np.ndarray) and array.flags.c_contiguous and array.flags.writeable
    if not (on_host or isinstance(array, DeviceArray)):
        raise ArgumentError(f"{name} must be a writable, C-contiguous array")
    return cast(AnyArray, array)


def empty_on_gpu(other: Any, shape: tuple[int, ...], dtype: str) -> Any:
    """A new array of the library that `other` belongs to, on its device."""
    library = _package_of(other)
    if hasattr(other, "new_empty"):
        return other.new_empty(shape, dtype=getattr(sys.modules.get("torch", library), dtype))
    if not hasattr(library, "empty"):
        raise ArgumentError(f"cannot make a new {type(other).__name__}; pass one as out=")
    with on_device_of(other):
        return library.empty(shape, dtype=dtype)


def overlap(a: AnyArray, b: AnyArray) -> bool:
    if isinstance(a, DeviceArray) and isinstance(b, DeviceArray):
        return a.address < b.address + b.nbytes and b.address < a.address + a.nbytes
    return isinstance(a, np.ndarray) and isinstance(b, np.ndarray) and np.may_share_memory(a, b)
