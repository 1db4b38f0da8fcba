"""The fast path of a call: a built-in function for each kernel, which reads numpy's arrays.

It takes a tuple of inputs and the output, or a tuple of outputs. If they are plain, contiguous
arrays of the right kind that overlap only where that is safe, and its scratch memory is free, it
runs the kernel without the GIL and returns True. Otherwise it does nothing, and leaves the call to
Python.
"""

from __future__ import annotations

import ctypes
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import combinations, count
from math import prod
from typing import cast

import numpy as np

from tunecli.codegen.builder import Builder
from tunecli.codegen.cached import cached_object_code
from tunecli.dag.graph import Dag
from tunecli.ir.dtype import DType
from tunecli.runtime.arrays import Array, aligned_zeros
from tunecli.runtime.cpu.native import LoadedCode
from tunecli.runtime.cpu.threads import CALLERS_THREADS, THREAD_LIMIT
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
class Signature:
    """All that the code depends on. `arrays` has the rank and the type of each input, of which
    there are `inputs`, and of each output. Those at `bound` are fixed, and the pairs `in_place` may
    be one array. The kernel takes `extras` more words after them."""

    arrays: tuple[tuple[int, DType], ...]
    inputs: int
    bound: frozenset[int]
    in_place: frozenset[tuple[int, int]]
    extras: int


@dataclass(frozen=True)
class Entry:
    """The address of a kernel's `packing_symbol`, which `code` keeps loaded, and its sizes."""

    address: int
    code: LoadedCode
    sizes: Sequence[int]


@dataclass(frozen=True)
class Scratch:
    """One call at a time has it, and says so in `busy`."""

    workspace: Array
    pack_buffers: Sequence[Array | None]
    busy: Array = field(default_factory=lambda: aligned_zeros([8]))


@cache
def direct_call(signature: Signature, cpu: Cpu) -> DirectCall:
    return DirectCall(signature, cpu)


class DirectCall:
    """The code reads shapes and addresses from a table, so another size needs no compiling. It has
    the entry, the workspace, the busy flag and the extras. Then it has, for each array, its address
    if that is bound, and otherwise its bytes and its shape."""

    def __init__(self, signature: Signature, cpu: Cpu) -> None:
        self._signature, self._cpu, self._builder = signature, cpu, Builder({})
        self._definition: _MethodDef | None = None
        self._addresses: dict[str, int] = {}
        if _layout_holds():
            code = cached_object_code(self._text(), cpu)
            self._library = LoadedCode([code], ["direct"], addresses=self._addresses)
            address = self._library.address("direct")
            self._definition = _MethodDef(b"direct_call", address, _METH_FASTCALL, None)
            # CPython reads it as long as any function lives, even at exit, so it is never freed.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))

    def function(
        self, dag: Dag, entry: Entry, bound: Mapping[int, Array], scratch: Scratch
    ) -> FastPath:
        if self._definition is None:
            return lambda inputs, out: False
        words = [entry.address, scratch.workspace.ctypes.data, scratch.busy.ctypes.data]
        words += [*entry.sizes, *(0 if x is None else x.ctypes.data for x in scratch.pack_buffers)]
        for n, tensor in enumerate(dag.inputs + dag.outputs):
            size = prod(tensor.shape) * tensor.dtype.bytes
            words += [bound[n].ctypes.data] if n in bound else [size, *tensor.shape]
        # The function object owns these, and so keeps alive all that the table points to.
        kept = np.array(words, np.uint64), entry, bound, scratch
        return cast(FastPath, _new_function(ctypes.addressof(self._definition), kept, None))

    def _text(self) -> str:
        builder, signature = self._builder, self._signature
        table = self._field(
            "ptr", self._python("ptr", "PyTuple_GetItem", "ptr %self, i64 0"), _DATA
        )
        offsets = count(0, 8)

        def word(type_name: str) -> str:
            return self._field(type_name, table, next(offsets))

        entry, workspace, busy, *extras = (word("ptr") for _ in range(3 + signature.extras))
        objects, data, sizes = self._objects(), [], {}
        for n, (rank, dtype) in enumerate(signature.arrays):
            if n in signature.bound:
                data.append(word("ptr"))
                continue
            sizes[n], *shape = (word("i64") for _ in range(1 + rank))
            data.append(self._data(objects[n], shape, dtype, n >= signature.inputs))
        for a, b in combinations(sizes, 2):
            if b >= signature.inputs:
                same = (a, b) in signature.in_place
                self._require_apart(data[a], sizes[a], data[b], sizes[b], same)
        self._require("eq i32", builder.fresh(f"atomicrmw xchg ptr {busy}, i32 1 acquire"), 0)
        threads = self._threads()
        thread = self._python("ptr", "PyEval_SaveThread")
        builder.call_kernel(entry, [*data, *extras], workspace, threads)
        builder.do(f"store atomic i32 0, ptr {busy} release, align 4")
        builder.do(f"call void {self._api('PyEval_RestoreThread')}(ptr {thread})")
        builder.do(f"ret ptr {self._python('ptr', 'PyBool_FromLong', 'i64 1')}")
        builder.start("declined")
        builder.do(f"ret ptr {self._python('ptr', 'PyBool_FromLong', 'i64 0')}")
        symbols = "".join(f"@{name} = external global [0 x i8]\n" for name in self._addresses)
        head = "define ptr @direct(ptr %self, ptr %arguments, i64 %count)"
        return f"{symbols}{head} {{\n{builder.text()}\n}}"

    def _objects(self) -> dict[int, str]:
        """The Python objects of the arrays that are not bound, by position."""
        signature = self._signature
        given, out = (self._field("ptr", "%arguments", 8 * n) for n in range(2))
        free = [n for n in range(signature.inputs) if n not in signature.bound]
        outputs = len(signature.arrays) - signature.inputs
        results = self._items(out, outputs) if outputs > 1 else [out]
        inputs = zip(free, self._items(given, len(free)))
        return dict([*inputs, *enumerate(results, signature.inputs)])

    def _items(self, sequence: str, length: int) -> list[str]:
        self._require_object(sequence, _TYPE, "tuple", tuple)
        self._require("eq i64", self._python("i64", "PyTuple_Size", f"ptr {sequence}"), length)
        return [
            self._python("ptr", "PyTuple_GetItem", f"ptr {sequence}, i64 {n}")
            for n in range(length)
        ]

    def _data(self, array: str, extents: Sequence[str], dtype: DType, written: bool) -> str:
        flags = _CONTIGUOUS | _WRITABLE if written else _CONTIGUOUS
        self._require_object(array, _TYPE, "ndarray", np.ndarray)
        self._require_object(array, _DTYPE, dtype.value, np.dtype(dtype.value))
        self._require("eq i32", self._field("i32", array, _RANK), len(extents))
        present = self._builder.fresh(f"and i32 {self._field('i32', array, _FLAGS)}, {flags}")
        self._require("eq i32", present, flags)
        shape = self._field("ptr", array, _SHAPE)
        for n, extent in enumerate(extents):
            self._require("eq i64", self._field("i64", shape, 8 * n), extent)
        return self._field("ptr", array, _DATA)

    def _require_apart(self, a: str, a_bytes: str, b: str, b_bytes: str, or_same: bool) -> None:
        """They overlap if `a - b` lies strictly between `-a_bytes` and `b_bytes`."""
        fresh = self._builder.fresh
        first, second = (fresh(f"ptrtoint ptr {pointer} to i64") for pointer in (a, b))
        gap = fresh(f"sub i64 {first}, {second}")
        last = fresh(f"sub i64 {a_bytes}, 1")
        shifted = fresh(f"add i64 {gap}, {last}")
        if or_same:
            shifted = fresh(f"select i1 {fresh(f'icmp eq i64 {gap}, 0')}, i64 -1, i64 {shifted}")
        self._require("uge i64", shifted, fresh(f"add i64 {last}, {b_bytes}"))

    def _threads(self) -> str:
        """What `threads_for_call` gives. It needs the GIL."""
        builder, found = self._builder, self._builder.slot("ptr")
        variable = self._symbol("callers_threads", id(CALLERS_THREADS))
        self._python("i32", "PyContextVar_Get", f"ptr {variable}, ptr null, ptr {found}")
        number = builder.fresh(f"load ptr, ptr {found}")
        callers = self._python("i64", "PyLong_AsLong", f"ptr {number}")
        builder.do(f"call void {self._api('Py_DecRef')}(ptr {number})")
        threads = str(self._cpu.threads)
        for limit in (
            self._field("i32", self._symbol("thread_limit", ctypes.addressof(THREAD_LIMIT)), 0),
            builder.fresh(f"trunc i64 {callers} to i32"),
        ):
            fewer = builder.fresh(f"icmp slt i32 {limit}, {threads}")
            threads = builder.fresh(f"select i1 {fewer}, i32 {limit}, i32 {threads}")
        return threads

    def _require_object(self, base: str, offset: int, name: str, wanted: object) -> None:
        self._require("eq ptr", self._field("ptr", base, offset), self._symbol(name, id(wanted)))

    def _require(self, comparison: str, value: str, other: int | str) -> None:
        builder, label = self._builder, self._builder.name("fine")
        holds = builder.fresh(f"icmp {comparison} {value}, {other}")
        builder.do(f"br i1 {holds}, label %{label}, label %declined")
        builder.start(label)

    def _field(self, type_name: str, base: str, offset: int) -> str:
        address = self._builder.fresh(f"getelementptr i8, ptr {base}, i64 {offset}")
        return self._builder.fresh(f"load {type_name}, ptr {address}")

    def _python(self, result: str, name: str, arguments: str = "") -> str:
        return self._builder.fresh(f"call {result} {self._api(name)}({arguments})")

    def _api(self, name: str) -> str:
        return self._symbol(name, ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value or 0)

    def _symbol(self, name: str, address: int) -> str:
        """Addresses differ between processes, so they are linked in, and the code can be cached."""
        self._addresses[f"host.{name}"] = address
        return f"@host.{name}"
