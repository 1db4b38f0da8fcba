"""The fast path of a call: a built-in function for each kernel, which reads numpy's arrays.

It takes a tuple of inputs and the output, or a tuple of outputs. If they are plain, contiguous
arrays of the right kind that overlap only where that is safe, and its scratch memory is free, it
runs the kernel without the GIL and returns True. Otherwise it does nothing, and leaves the call to
Python.
"""

import ctypes
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import cast

import numpy as np

from tunecli.codegen.builder import Builder
from tunecli.codegen.cpu import call
from tunecli.codegen.llvm import object_code
from tunecli.dag.graph import Dag
from tunecli.ir.buffer import Buffer
from tunecli.runtime.arrays import Array, aligned_zeros
from tunecli.runtime.cpu.native import LoadedCode
from tunecli.runtime.cpu.threads import THREAD_LIMIT
from tunecli.runtime.kernel import FastPath
from tunecli.target.cpu import Cpu

# An object's header ends with its type. The fields of an array, part of numpy's ABI, follow it.
_HEADER = object.__basicsize__
_TYPE = _HEADER - 8
_DATA, _RANK, _SHAPE, _DTYPE, _FLAGS = (_HEADER + offset for offset in (0, 8, 16, 40, 48))
_CONTIGUOUS, _WRITABLE = 0x1, 0x400
_METH_FASTCALL = 0x80


class _MethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


_new_function = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
)(("PyCFunction_NewEx", ctypes.pythonapi))


def _layout_holds() -> bool:
    """Whether this Python and this numpy keep the fields of an array where the code reads them.
    The one pointer among them is followed last, once the others have been found in place."""

    def word(address: int) -> int:
        return ctypes.c_uint64.from_address(address).value

    plain = np.zeros((3, 5, 7), np.float32)
    strided = np.broadcast_to(np.zeros(11, np.int8), (2, 11))
    if ctypes.sizeof(ctypes.c_void_p) != 8 or np.ndarray.__basicsize__ < _FLAGS + 4:
        return False
    for array, flags in ((plain, _CONTIGUOUS | _WRITABLE), (strided, 0)):
        base = id(array)
        rank, found = (ctypes.c_int32.from_address(base + x).value for x in (_RANK, _FLAGS))
        fields = [word(base + x) for x in (_TYPE, _DATA, _DTYPE)]
        if fields != [id(np.ndarray), array.ctypes.data, id(array.dtype)] or rank != array.ndim:
            return False
        if found & (_CONTIGUOUS | _WRITABLE) != flags or not word(base + _SHAPE):
            return False
        if tuple(word(word(base + _SHAPE) + 8 * n) for n in range(rank)) != array.shape:
            return False
    return True


@dataclass(frozen=True)
class DirectCall:
    """`entry` is the address of a kernel's `packing_symbol`, which takes `pack_buffers` after its
    arguments, and which `code` keeps loaded. `bound` has the inputs that are fixed and packed
    already, by position, and `in_place` the pairs of arguments that may be one array."""

    entry: int
    code: LoadedCode
    cpu: Cpu
    workspace: Array
    pack_buffers: Sequence[Array | None]
    bound: Mapping[int, Array]
    in_place: frozenset[tuple[int, int]]
    _builder: Builder = field(default_factory=lambda: Builder({}))

    def compile(self, dag: Dag) -> FastPath:
        """May be called only once."""
        if not _layout_holds():
            return lambda inputs, out: False
        busy = aligned_zeros([8])
        text = self._function(dag.inputs, dag.outputs, _pointer(busy.ctypes.data))
        library = LoadedCode([object_code(text, self.cpu)], ["direct"])
        definition = _MethodDef(b"direct_call", library.address("direct"), _METH_FASTCALL, None)
        # The function object owns `kept`, which holds all that its code points to. CPython reads
        # `definition` after it has released `kept`, so the definition is leaked on purpose.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(definition))
        kept = self.code, self.workspace, self.pack_buffers, self.bound, busy, library
        return cast(FastPath, _new_function(ctypes.addressof(definition), kept, None))

    def _function(self, inputs: Sequence[Buffer], outputs: Sequence[Buffer], busy: str) -> str:
        builder = self._builder
        given, out = (self._field("ptr", "%arguments", 8 * n) for n in range(2))
        free = [n for n in range(len(inputs)) if n not in self.bound]
        results = self._items(out, len(outputs)) if len(outputs) > 1 else [out]
        tensors = [*inputs, *outputs]
        objects = dict(zip(free, self._items(given, len(free))))
        objects.update(enumerate(results, len(inputs)))
        data = {n: self._data(x, tensors[n], n >= len(inputs)) for n, x in objects.items()}
        for a, b in combinations(data, 2):
            if b >= len(inputs):
                same = (a, b) in self.in_place
                self._require_apart(data[a], tensors[a].bytes, data[b], tensors[b].bytes, same)
        self._require("eq i32", builder.fresh(f"atomicrmw xchg ptr {busy}, i32 1 acquire"), 0)
        thread = self._python("ptr", "PyEval_SaveThread")
        data |= {n: _pointer(array.ctypes.data) for n, array in self.bound.items()}
        packed = ["null" if x is None else _pointer(x.ctypes.data) for x in self.pack_buffers]
        self._call([*(data[n] for n in range(len(tensors))), *packed])
        builder.do(f"store atomic i32 0, ptr {busy} release, align 4")
        builder.do(f"call void {_api('PyEval_RestoreThread')}(ptr {thread})")
        builder.do(f"ret ptr {self._python('ptr', 'PyBool_FromLong', 'i64 1')}")
        builder.start("declined")
        builder.do(f"ret ptr {self._python('ptr', 'PyBool_FromLong', 'i64 0')}")
        return f"define ptr @direct(ptr %self, ptr %arguments, i64 %count) {{\n{builder.text()}\n}}"

    def _items(self, sequence: str, count: int) -> list[str]:
        self._require("eq i64", self._field("i64", sequence, _TYPE), id(tuple))
        self._require("eq i64", self._python("i64", "PyTuple_Size", f"ptr {sequence}"), count)
        return [
            self._python("ptr", "PyTuple_GetItem", f"ptr {sequence}, i64 {n}") for n in range(count)
        ]

    def _data(self, array: str, tensor: Buffer, written: bool) -> str:
        flags = _CONTIGUOUS | _WRITABLE if written else _CONTIGUOUS
        self._require("eq i64", self._field("i64", array, _TYPE), id(np.ndarray))
        self._require("eq i64", self._field("i64", array, _DTYPE), id(np.dtype(tensor.dtype.value)))
        self._require("eq i32", self._field("i32", array, _RANK), len(tensor.shape))
        present = self._builder.fresh(f"and i32 {self._field('i32', array, _FLAGS)}, {flags}")
        self._require("eq i32", present, flags)
        shape = self._field("ptr", array, _SHAPE)
        for n, extent in enumerate(tensor.shape):
            self._require("eq i64", self._field("i64", shape, 8 * n), extent)
        return self._field("ptr", array, _DATA)

    def _require_apart(self, a: str, a_bytes: int, b: str, b_bytes: int, or_same: bool) -> None:
        """They overlap if `a - b` lies strictly between `-a_bytes` and `b_bytes`."""
        fresh = self._builder.fresh
        first, second = (fresh(f"ptrtoint ptr {pointer} to i64") for pointer in (a, b))
        gap = fresh(f"sub i64 {first}, {second}")
        shifted = fresh(f"add i64 {gap}, {a_bytes - 1}")
        if or_same:
            shifted = fresh(f"select i1 {fresh(f'icmp eq i64 {gap}, 0')}, i64 -1, i64 {shifted}")
        self._require("uge i64", shifted, a_bytes + b_bytes - 1)

    def _call(self, pointers: Sequence[str]) -> None:
        builder, workspace = self._builder, _pointer(self.workspace.ctypes.data)
        limit = builder.fresh(f"load i32, ptr {_pointer(ctypes.addressof(THREAD_LIMIT))}")
        fewer = builder.fresh(f"icmp slt i32 {limit}, {self.cpu.threads}")
        threads = builder.fresh(f"select i1 {fewer}, i32 {limit}, i32 {self.cpu.threads}")
        call(builder, _pointer(self.entry), pointers, workspace, threads)

    def _require(self, comparison: str, value: str, other: int) -> None:
        builder, label = self._builder, self._builder.name("fine")
        holds = builder.fresh(f"icmp {comparison} {value}, {other}")
        builder.do(f"br i1 {holds}, label %{label}, label %declined")
        builder.start(label)

    def _field(self, type_name: str, base: str, offset: int) -> str:
        address = self._builder.fresh(f"getelementptr i8, ptr {base}, i64 {offset}")
        return self._builder.fresh(f"load {type_name}, ptr {address}")

    def _python(self, result: str, name: str, arguments: str = "") -> str:
        return self._builder.fresh(f"call {result} {_api(name)}({arguments})")


def _pointer(address: int) -> str:
    return f"inttoptr (i64 {address} to ptr)"


def _api(name: str) -> str:
    return _pointer(ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value or 0)
