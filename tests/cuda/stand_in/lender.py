"""A tiny array library for the GPU, which lends its arrays through DLPack as the real ones do."""

import ctypes
import struct

import numpy as np

from tunecli.runtime.cuda.driver import Driver

new_capsule = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p
)(("PyCapsule_New", ctypes.pythonapi))
NAME = b"dltensor"


class OnGpu:
    def __init__(self, array, offset=0):
        self.driver, self.host, self.offset = Driver(), array.copy(), offset
        self.address = self.driver.allocate(array.nbytes + offset)
        self.driver.upload(self.address + offset, array)
        self.shape = (ctypes.c_int64 * array.ndim)(*array.shape)

    def get(self):
        self.driver.download(self.host, self.address + self.offset)
        return self.host

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, *, stream):
        assert stream == 1
        kind = "iuf".index(self.host.dtype.kind), 8 * self.host.itemsize, 1
        layout = ctypes.addressof(self.shape), 0, self.offset
        fields = struct.pack(
            "QiiiBBHQQQQQ", self.address, 2, 0, self.host.ndim, *kind, *layout, 0, 0
        )
        self.tensor = ctypes.create_string_buffer(fields)
        return new_capsule(ctypes.addressof(self.tensor), NAME, None)


def empty(shape, dtype):
    return OnGpu(np.zeros(shape, dtype))
