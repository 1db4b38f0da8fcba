"""Programs as an LLVM module for the CPU, with OpenMP threads.

Every function is `void f(ptr arguments, ptr workspace, i32 threads)`: an array of pointers to
its parameters, followed by its sizes as 64-bit integers; scratch memory; and the most threads to
use. It allocates nothing and keeps no state, so calls with separate workspaces can overlap.

A program with packers also has `NAME.pack_and_run`. Its array has one more pointer for each packer:
memory to pack that input into, or null if the input is packed already.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce

from tunecli.codegen.builder import Builder, Operand, constant
from tunecli.codegen.compiled import packing_symbol
from tunecli.codegen.emitter import Emitter
from tunecli.codegen.indexing import Indexing
from tunecli.codegen.stealing import fill_queues, take_chunks
from tunecli.intrinsics.table import STORE_FENCE
from tunecli.ir.buffer import Buffer, Scope
from tunecli.ir.dtype import DType
from tunecli.ir.index import Index, Length, Var
from tunecli.ir.stmt import For
from tunecli.lower.cpu.workspace import CACHE_LINE
from tunecli.lower.program import Function, Program
from tunecli.target.cpu import Cpu

_PARAMETERS = "ptr %arguments, ptr %workspace, i32 %threads"


def module_text(
    kernels: Sequence[Program],
    packing: Sequence[Program],
    cpu: Cpu,
    linkage: str = "",
    attributes: Sequence[str] = (),
) -> str:
    """The main functions of `kernels`, and the packers and `pack_and_run` of `packing`. They have
    the LLVM `attributes`, and so has any function that is added to the text."""
    writer = _ModuleWriter(cpu, linkage)
    for program in kernels:
        writer.function(program.functions[0])
    for program in packing:
        for packer in program.packers.values():
            writer.function(packer)
        writer.pack_and_run(program)
        if not kernels:
            writer.declarations[program.name] = f"declare void @{program.name}(ptr, ptr, i32)"
    bits = 8 * cpu.vector_bytes
    # Without these two, x86 code would split 512-bit vectors in half.
    width = f'"min-legal-vector-width"="{bits}" "prefer-vector-width"="{bits}"'
    declarations = "\n".join(writer.declarations.values())
    group = f"attributes #0 = {{ {' '.join(['nounwind', width, *attributes])} }}\n"
    parts = [f'target triple = "{cpu.triple}"', *writer.definitions, declarations, group]
    return "\n\n".join(parts)


class _ModuleWriter:
    def __init__(self, cpu: Cpu, linkage: str) -> None:
        self._features, self._linkage = cpu.extensions, linkage
        self.declarations: dict[str, str] = {}
        self.definitions: list[str] = []

    def function(self, function: Function) -> None:
        builder = Builder(self.declarations, features=self._features)
        sizes = _sizes(builder, function, "%arguments")
        pointers = _pointers(sizes, function, "%arguments", "%workspace")

        def emit(version: Function) -> None:
            launch = partial(self._launch, version)
            emitter = Emitter(builder, pointers, self._features, launch, streamed=version.streamed)
            emitter.indexing.counters |= sizes.counters
            emitter.statement(version.body)
            self._fence(builder, version)

        cached = partial(emit, replace(function, streamed=frozenset()))
        if function.streamed and STORE_FENCE.is_available(self._features):
            starts = [pointers[x] for x in function.parameters if x in function.streamed]
            builder.choose(_start_lines(builder, starts), partial(emit, function), cached)
        else:
            cached()
        self._define(f"@{function.name}({_PARAMETERS})", builder, self._linkage)

    def _fence(self, builder: Builder, function: Function) -> None:
        """Each thread's streaming stores must be complete before another thread may read them."""
        if function.streamed and (fence := STORE_FENCE.function(1, self._features)):
            builder.do(builder.call("void", fence, []))

    def pack_and_run(self, program: Program) -> None:
        builder = Builder(self.declarations)
        count = len(program.buffers) + len(program.functions[0].sizes)
        given = [
            _field(builder, "ptr", "%arguments", n) for n in range(count + len(program.packers))
        ]
        for (n, packer), packed in zip(program.packers.items(), given[count:]):
            is_plain = Operand(builder.fresh(f"icmp ne ptr {packed}, null"), DType.BOOL)
            arguments = [given[n], packed]
            pack = partial(builder.call_kernel, f"@{packer.name}", arguments, "null", "%threads")
            builder.choose(is_plain, pack, lambda: None)
            given[n] = builder.fresh(f"select {is_plain}, ptr {packed}, ptr {given[n]}")
        builder.call_kernel(f"@{program.name}", given[:count], "%workspace", "%threads")
        self._define(f"@{packing_symbol(program.name)}({_PARAMETERS})", builder, self._linkage)

    def _define(self, signature: str, builder: Builder, linkage: str) -> None:
        builder.do("ret void")
        self.definitions.append(builder.definition(f"{linkage}void {signature}"))

    def _launch(self, function: Function, outer: Emitter, loop: For) -> None:
        """Outlines a parallel loop, and has the OpenMP runtime call it."""
        builder, counters = outer.builder, outer.indexing.counters
        threads, iterations = Operand("%threads", DType.INT32), outer.stop(loop)
        if loop.var.varies:  # No thread is woken for nothing.
            several = builder.binary("icmp sgt", iterations, constant(1, DType.INT64))
            threads = builder.select(several, threads, constant(1, DType.INT32))
        queues, count = fill_queues(builder, iterations, threads)
        captured = ["ptr %arguments", "ptr %workspace", f"ptr {queues}", str(count)]
        captured += (f"i64 {x}" for x, _ in counters.values())
        closure = builder.slot(f"[{len(captured)} x i64]")
        for n, value in enumerate(captured):
            field = builder.fresh(f"getelementptr i64, ptr {closure}, i64 {n}")
            builder.do(f"store {value}, ptr {field}")
        name = f"@{function.name}.part{len(self.definitions)}"
        self._outline(name, function, list(counters), loop)
        arguments = [f"ptr {name}", f"ptr {closure}", str(threads), "i32 0"]
        builder.do(builder.call("void", "GOMP_parallel", arguments))
        builder.forget_reads()

    def _outline(self, name: str, function: Function, counters: list[Var], loop: For) -> None:
        builder = Builder(self.declarations, features=self._features)
        arguments, workspace, queues = (_field(builder, "ptr", "%closure", n) for n in range(3))
        thread, team = (
            builder.hoisted(
                f"zext i32 {builder.hoisted(builder.call('i32', query, []), 0)} to i64", 0
            )
            for query in ("omp_get_thread_num", "omp_get_num_threads")
        )
        sizes, parts = _sizes(builder, function, arguments), function.workspace
        skipped = builder.hoisted(f"mul i64 {thread}, {_number(sizes, parts.local_bytes)}", 0)
        start = builder.hoisted(f"add i64 {skipped}, {_number(sizes, parts.global_bytes)}", 0)
        own = builder.hoisted(f"getelementptr i8, ptr {workspace}, i64 {start}", 0)
        pointers = _pointers(sizes, function, arguments, workspace)
        pointers |= _scratch(sizes, function, Scope.LOCAL, own)
        emitter = Emitter(builder, pointers, self._features, streamed=function.streamed)
        for n, counter in enumerate(counters, start=4):
            emitter.indexing.set_counter(counter, _field(builder, "i64", "%closure", n))
        count = _field(builder, "i64", "%closure", 3)
        take_chunks(builder, queues, (count, thread, team), partial(emitter.loop, loop))
        self._fence(builder, function)
        self._define(f"{name}(ptr %closure)", builder, "internal ")


def _start_lines(builder: Builder, pointers: Sequence[str]) -> Operand:
    """Whether all the pointers are to the start of a cache line."""
    bits = (Operand(builder.pure(f"ptrtoint ptr {x} to i64"), DType.INT64) for x in pointers)
    merged = reduce(partial(builder.binary, "or"), bits)
    within = builder.binary("and", merged, constant(CACHE_LINE - 1, DType.INT64))
    return builder.binary("icmp eq", within, constant(0, DType.INT64))


def _field(builder: Builder, type_name: str, table: str, position: int) -> str:
    address = builder.hoisted(f"getelementptr i64, ptr {table}, i64 {position}", 0)
    return builder.hoisted(f"load {type_name}, ptr {address}", 0)


def _sizes(builder: Builder, function: Function, table: str) -> Indexing:
    """Index arithmetic that knows the function's sizes, at its start."""
    indexing = Indexing(builder)
    for n, size in enumerate(function.sizes, len(function.parameters)):
        indexing.set_counter(size, _field(builder, "i64", table, n))
    return indexing


def _number(sizes: Indexing, length: Length) -> str:
    return sizes.value(Index.of(length)).ref


def _pointers(sizes: Indexing, function: Function, table: str, workspace: str) -> dict[Buffer, str]:
    builder = sizes.builder
    pointers = {b: _field(builder, "ptr", table, n) for n, b in enumerate(function.parameters)}
    return pointers | _scratch(sizes, function, Scope.GLOBAL, workspace)


def _scratch(sizes: Indexing, function: Function, scope: Scope, base: str) -> dict[Buffer, str]:
    return {
        buffer: sizes.builder.hoisted(f"getelementptr i8, ptr {base}, i64 {_number(sizes, at)}", 0)
        for buffer, at in function.offsets.items()
        if buffer.scope is scope
    }
