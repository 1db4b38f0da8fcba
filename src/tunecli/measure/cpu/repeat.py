"""Calls a kernel many times over from native code, since one call from Python costs more than a
small kernel does."""

import ctypes
from dataclasses import dataclass
from time import perf_counter

from tunecli.codegen.llvm import object_code
from tunecli.runtime.arrays import Array
from tunecli.runtime.cpu.native import LoadedCode
from tunecli.target.cpu import Cpu

_MODULE = """
define void @repeat(ptr %kernel, ptr %tables, ptr %workspace, i32 %threads,
                    i64 %first, i64 %end, i64 %rows, i64 %columns) {
entry:
  br label %again
again:
  %call = phi i64 [%first, %entry], [%next, %again]
  %row = phi i64 [%first, %entry], [%wrapped, %again]
  %start = mul i64 %row, %columns
  %arguments = getelementptr ptr, ptr %tables, i64 %start
  call void %kernel(ptr %arguments, ptr %workspace, i32 %threads)
  %below = add i64 %row, 1
  %last = icmp eq i64 %below, %rows
  %wrapped = select i1 %last, i64 0, i64 %below
  %next = add i64 %call, 1
  %more = icmp ne i64 %next, %end
  br i1 %more, label %again, label %done
done:
  ret void
}
"""
_Repeat = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3, ctypes.c_int32, *[ctypes.c_int64] * 4)


@dataclass
class Arguments:
    """Each row of `tables` has the addresses for one call. Calls take them in turn, from `row`."""

    tables: Array
    row: int = 0


class Repeater:
    def __init__(self, cpu: Cpu) -> None:
        self._threads, self._code = cpu.threads, LoadedCode([object_code(_MODULE, cpu)], ["repeat"])
        self._repeat = _Repeat(self._code.address("repeat"))

    def seconds(self, kernel: int, arguments: Arguments, workspace: Array, count: int) -> float:
        """The mean time of `count` calls of the function at the address `kernel`."""
        tables, first = arguments.tables, arguments.row
        given = kernel, tables.ctypes.data, workspace.ctypes.data, self._threads
        arguments.row = (first + count) % len(tables)
        start = perf_counter()
        self._repeat(*given, first, first + count, *tables.shape)
        return (perf_counter() - start) / count
