"""A program as an LLVM module of GPU kernels, and that as PTX."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from math import prod
from typing import Any

from tunecli.codegen import arithmetic
from tunecli.codegen.build import optimised
from tunecli.codegen.builder import Builder, Value, constant, type_of
from tunecli.codegen.emitter import Emitter, Known
from tunecli.codegen.memory import stored_type
from tunecli.ir.buffer import Buffer
from tunecli.ir.dtype import DType
from tunecli.ir.expr import SHUFFLE, Binary, Const, Expr, Load
from tunecli.ir.stmt import Barrier, Stmt, Store, statements_in
from tunecli.lower.cuda.launch import SHARED_ALIGNMENT, shared_bytes
from tunecli.lower.cuda.pipeline import GpuKernel, GpuProgram
from tunecli.target.gpu import WARP, Gpu

# Every pointer that a kernel is given must be a multiple of this.
ALIGNMENT = 16

_TRIPLE = "nvptx64-nvidia-cuda"
_REGISTERS = {"blockIdx": "ctaid", "threadIdx": "tid"}


@dataclass(frozen=True)
class KernelLaunch:
    """`buffers` has the position of each argument among the binary's buffers."""

    entry: str
    grid: tuple[int, ...]
    block: tuple[int, ...]
    shared_bytes: int
    buffers: tuple[int, ...]


@dataclass(frozen=True)
class GpuBinary:
    """`buffer_bytes` covers the inputs, the outputs, and the results passed between kernels."""

    ptx: str
    launches: tuple[KernelLaunch, ...]
    buffer_bytes: tuple[int, ...]


def build(program: GpuProgram, gpu: Gpu) -> GpuBinary:
    machine = _target_machine(gpu.name)
    with optimised(module_text(program), machine) as module:
        ptx = str(machine.emit_assembly(module))
    launches = tuple(
        KernelLaunch(
            kernel.function.name,
            kernel.launch.grid,
            kernel.launch.block,
            shared_bytes(kernel.shared),
            tuple(map(program.buffers.index, kernel.function.parameters)),
        )
        for kernel in program.kernels
    )
    return GpuBinary(ptx, launches, tuple(buffer.bytes for buffer in program.buffers))


def module_text(program: GpuProgram) -> str:
    declarations: dict[str, str] = {}
    kernels = [_kernel_text(kernel, Builder(declarations)) for kernel in program.kernels]
    return "\n\n".join([f'target triple = "{_TRIPLE}"', *kernels, "\n".join(declarations.values())])


def _kernel_text(kernel: GpuKernel, builder: Builder) -> str:
    function, lines = kernel.function, []
    pointers = {buffer: f"%buffer{n}" for n, buffer in enumerate(function.parameters)}
    stores = (inner for inner in statements_in(function.body) if isinstance(inner, Store))
    written = {target.buffer for store in stores for target in store.targets}
    parameters = ", ".join(
        f"ptr noalias {'readonly ' * (buffer not in written)}align {ALIGNMENT} {name}"
        for buffer, name in pointers.items()
    )
    for n, buffer in enumerate(kernel.shared):
        name = f"@{function.name}_shared{n}"
        array = f"{_array(buffer)} undef, align {SHARED_ALIGNMENT}"
        lines.append(f"{name} = internal addrspace(3) global {array}")
        pointers[buffer] = builder.hoisted(f"addrspacecast ptr addrspace(3) {name} to ptr", 0)
    pointers |= {b: builder.slot(f"{_array(b)}, align {ALIGNMENT}") for b in kernel.local}
    emitter = _ThreadEmitter(builder, pointers, kernel)
    for var in kernel.launch.indices.values():
        if var.extent > 1:
            unit, direction = var.name.split(".")
            read = builder.call(
                "i32", f"llvm.nvvm.read.ptx.sreg.{_REGISTERS[unit]}.{direction}", []
            )
            value = builder.hoisted(read.replace("call", f"call range(i32 0, {var.extent})", 1), 0)
            emitter.indexing.counters[var] = (builder.hoisted(f"zext i32 {value} to i64", 0), 0)
    emitter.statement(function.body)
    builder.do("ret void")
    # Without launch bounds the assembler may take more registers than a block can have.
    bounds = f'"nvvm.reqntid"="{",".join(map(str, kernel.launch.block))}"'
    head = f"define ptx_kernel void @{function.name}({parameters}) convergent nounwind {bounds}"
    return "\n".join([*lines, f"{head} {{", builder.text(), "}"])


def _array(buffer: Buffer) -> str:
    return f"[{buffer.size} x {type_of(stored_type(buffer))}]"


class _ThreadEmitter(Emitter):
    def __init__(self, builder: Builder, pointers: dict[Buffer, str], kernel: GpuKernel) -> None:
        super().__init__(builder, pointers, None, ALIGNMENT)
        threads, self._shared = prod(kernel.launch.block), kernel.shared
        self._members = constant((1 << threads) - 1 if threads < WARP else -1, DType.INT32)

    def statement(self, statement: Stmt, mask: Value | None = None) -> None:
        if not isinstance(statement, Barrier):
            return super().statement(statement, mask)
        self.builder.forget_reads()
        barrier = self.builder.call("void", "llvm.nvvm.barrier.cta.sync.aligned.all", ["i32 0"])
        return self.builder.do(barrier)

    def _value(self, node: Expr, mask: Value | None, known: Known) -> Value:
        match node:
            case Binary(op, a, Const(distance)) if op == SHUFFLE:
                return self._shuffled(self.expression(a, mask, known), int(distance))
        return super()._value(node, mask, known)

    def _is_safe(self, load: Load) -> bool:
        """Another thread may be writing the part of a shared buffer that is not meant."""
        return load.buffer not in self._shared and super()._is_safe(load)

    def _shuffled(self, value: Value, distance: int) -> Value:
        """A shuffle moves 32 bits, so other types are widened, or go in two halves."""
        builder, dtype = self.builder, value.dtype
        if dtype.is_float:
            bits = builder.convert("bitcast", value, DType(f"uint{dtype.bits}"))
            return builder.convert("bitcast", self._shuffled(bits, distance), dtype)
        if dtype.bits == 64:
            by = constant(32, dtype)
            halves = (value, builder.binary("lshr", value, by))
            moved = (
                self._shuffled(builder.convert("trunc", h, DType.UINT32), distance) for h in halves
            )
            low, high = (builder.convert("zext", half, dtype) for half in moved)
            return builder.binary("or", low, builder.binary("shl", high, by))
        word = arithmetic.convert(builder, value, DType.UINT32)
        arguments = [str(self._members), str(word), f"i32 {distance}", f"i32 {WARP - 1}"]
        ref = builder.fresh(builder.call("i32", "llvm.nvvm.shfl.sync.bfly.i32", arguments))
        return arithmetic.convert(builder, word._replace(ref=ref), dtype)


@cache
def _target_machine(arch: str) -> Any:
    import llvmlite.binding as llvm

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(_TRIPLE).create_target_machine(cpu=arch, opt=2)
