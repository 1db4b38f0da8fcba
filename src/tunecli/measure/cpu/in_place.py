"""Runs whole inferences of a model in which any call may use any kernel of its layer.

A kernel is then timed as it will run: with its weights as cold as they will be, and its input in
the caches of the cores that wrote it. One inference times a kernel for every call.
"""

import ctypes
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from weakref import WeakValueDictionary

import numpy as np

from tunecli.codegen.cached import cached_object_code
from tunecli.codegen.model.program import LayerKernel, ModelProgram, Weight
from tunecli.ir.buffer import Buffer
from tunecli.ir.index import Var, length_at
from tunecli.models.plan import Plan
from tunecli.runtime.arrays import Array, aligned_copy, aligned_zeros
from tunecli.runtime.cpu.native import KernelFunction, LoadedCode, pointer_table
from tunecli.runtime.cpu.threads import THREAD_LIMIT
from tunecli.runtime.model.pages import mapped_zeros
from tunecli.target.cpu import Cpu
from tunecli.target.resources import memory_bytes

# Each row of %steps has a kernel and its arguments. %times gets a timespec before each row is run.
_MODULE = f"""
declare i32 @clock_gettime(i32, ptr)
define void @run(ptr %steps, i64 %count, ptr %workspace, i32 %threads, ptr %times) {{
entry:
  br label %head
head:
  %n = phi i64 [0, %entry], [%next, %body]
  %now = getelementptr [2 x i64], ptr %times, i64 %n
  %status = call i32 @clock_gettime(i32 {time.CLOCK_MONOTONIC}, ptr %now)
  %more = icmp ult i64 %n, %count
  br i1 %more, label %body, label %done
body:
  %row = getelementptr [2 x ptr], ptr %steps, i64 %n
  %kernel = load ptr, ptr %row
  %second = getelementptr ptr, ptr %row, i64 1
  %arguments = load ptr, ptr %second
  call void %kernel(ptr %arguments, ptr %workspace, i32 %threads)
  %next = add i64 %n, 1
  br label %head
done:
  ret void
}}
"""
_POINTER = ctypes.c_void_p
_Run = ctypes.CFUNCTYPE(None, _POINTER, ctypes.c_int64, _POINTER, ctypes.c_int32, _POINTER)
# The share of the machine's memory for constants that are kept to be packed again.
_KEPT_SHARE = 1 / 8


class LoadedKernel:
    def __init__(self, kernel: LayerKernel) -> None:
        compiled, packers = kernel.compiled, {x.symbol: x.code for x in kernel.packers.values()}
        files, symbols = [*compiled.code, *packers.values()], [compiled.symbol, *packers]
        self.kernel, self.code = kernel, LoadedCode(files, symbols, compiled.libraries)


@dataclass(frozen=True, eq=False)
class BoundCall:
    """One call of the plan with one kernel. It keeps the code and the weights alive."""

    loaded: LoadedKernel
    weights: Sequence[Array]
    arguments: ctypes.Array[ctypes.c_void_p]
    workspace_bytes: int

    @cached_property
    def row(self) -> tuple[int, int]:
        symbol = self.loaded.kernel.compiled.symbol
        return self.loaded.code.address(symbol), ctypes.addressof(self.arguments)


class WeightStore:
    """Kernels that read a constant in the same order share one copy, for as long as any lives."""

    def __init__(self, constants: Mapping[Buffer, Array], threads: int) -> None:
        self._constants, self._threads = constants, threads
        self._copies: WeakValueDictionary[Weight, Array] = WeakValueDictionary()
        self._plain: dict[Buffer, Array] = {}
        self._room = _KEPT_SHARE * memory_bytes()

    def of(self, weight: Weight, code: LoadedCode) -> Array:
        """`code` has the weight's packer, if there is one."""
        if (copy := self._copies.get(weight)) is None:
            plain = self._read(weight.constant)
            copy = self._copies[weight] = mapped_zeros(weight.bytes, "the model's weights")
            if weight.packer:
                table = pointer_table([plain[weight.start :], copy])
                KernelFunction(code.address(weight.packer.symbol))(table, None, self._threads)
            else:
                copy[...] = plain.view(np.uint8)
        return copy

    def _read(self, constant: Buffer) -> Array:
        if (plain := self._plain.get(constant)) is None:
            plain = np.asarray(self._constants[constant], constant.dtype.value, order="C").ravel()
            if plain.nbytes <= self._room:
                self._plain[constant], self._room = plain, self._room - plain.nbytes
        return plain


class InPlaceRunner:
    """For one set of the model's sizes. The tensors lie where `program` has them."""

    def __init__(
        self,
        plan: Plan,
        program: ModelProgram,
        cpu: Cpu,
        weights: WeightStore,
        inputs: Mapping[str, Array],
        sizes: Mapping[Var, int],
    ) -> None:
        self._plan, self._program, self._weights, self._sizes = plan, program, weights, sizes
        self._threads, self._code = min(cpu.threads, THREAD_LIMIT.value), _driver(cpu)
        offsets, arena_bytes = program.arena.offsets(sizes)
        arena = mapped_zeros(arena_bytes, "the model's temporaries")
        self._memory: dict[object, Array] = {block: arena[at:] for block, at in offsets.items()}
        for name, tensor in plan.inputs.items():
            self._memory[tensor] = aligned_copy(inputs[name])
        for tensor in plan.outputs.values():
            size = max(length_at(tensor.length, sizes), 0) * tensor.dtype.bytes
            self._memory[tensor] = aligned_zeros([size])
        self._workspace = aligned_zeros([0])

    def bind(self, position: int, loaded: LoadedKernel) -> BoundCall:
        """Packs the weights of the call at that position as the kernel reads them."""
        call, kernel = self._plan.calls[position], loaded.kernel
        places = self._program.calls[position].versions[0].places
        addresses, weights = [], []
        for n, (tensor, place) in enumerate(zip(call.inputs + call.outputs, places)):
            view = self._plan.view_of(tensor)
            if view.base in self._plan.constants:
                start, packer = length_at(view.offset, self._sizes), kernel.packers.get(n)
                weight = Weight(view.base, packer, start if packer else 0)
                weights.append(memory := self._weights.of(weight, loaded.code))
                offset = 0 if packer else start * view.base.dtype.bytes
            else:
                memory, offset = self._memory[place.memory], length_at(place.offset, self._sizes)
            addresses.append(memory.ctypes.data + offset)
        sizes = list(call.sizes_at(self._sizes).values())
        workspace_bytes = kernel.compiled.at(sizes).workspace.bytes(self._threads)
        return BoundCall(loaded, weights, pointer_table([*addresses, *sizes]), workspace_bytes)

    def run(self, calls: Sequence[BoundCall]) -> Array:
        """One inference. It gives the seconds of each call."""
        needed = max((call.workspace_bytes for call in calls), default=0)
        if self._workspace.size < needed:
            self._workspace = mapped_zeros(needed, "a kernel's scratch memory")
            self._workspace.fill(0)  # So that no kernel pays for the page faults.
        steps = np.array([call.row for call in calls], np.uintp)
        times = np.empty((len(calls) + 1, 2), np.int64)
        workspace, run = self._workspace.ctypes.data, _Run(self._code.address("run"))
        run(steps.ctypes.data, len(calls), workspace, self._threads, times.ctypes.data)
        return np.maximum(np.diff(times[:, 0] * 10**9 + times[:, 1]), 1) / 1e9


@cache
def _driver(cpu: Cpu) -> LoadedCode:
    return LoadedCode([cached_object_code(_MODULE, cpu)], ["run"])
