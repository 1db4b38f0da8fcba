"""A program as an LLVM module for the CPU, with OpenMP threads.

Every function is `void f(ptr arguments, ptr workspace, i32 threads)`: an array of pointers to
its parameters, scratch memory, and the most threads to use. It allocates nothing and keeps no
state, so calls with separate workspaces can run at the same time.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

from tunecli.codegen.builder import Builder
from tunecli.codegen.emitter import Emitter
from tunecli.codegen.memory import CACHE_LINE
from tunecli.ir.buffer import Buffer
from tunecli.ir.index import Var
from tunecli.ir.stmt import Allocate, For, LoopKind, Stmt, bodies
from tunecli.lower.program import Function, Program
from tunecli.target.cpu import Cpu

# Threads' scratch lies pages apart, so that prefetching for one never takes lines from another.
_PAGE = 4096


@dataclass(frozen=True)
class Workspace:
    """Scratch memory: one shared part, then a private part for each thread."""

    shared_bytes: int
    private_bytes: int

    def bytes(self, threads: int) -> int:
        return self.shared_bytes + threads * self.private_bytes


class CpuModule:
    def __init__(self, program: Program, cpu: Cpu, exported: bool = True) -> None:
        """Functions that are not `exported` have `own.` before their names."""
        self._exported = exported
        self._dots = cpu.dots
        self._shared: dict[Buffer, int] = {}
        self._private: dict[Buffer, int] = {}
        self._declarations: dict[str, str] = {}
        self._definitions: list[str] = []
        for function in program.functions:
            self._collect(function.body, self._shared)
        self.workspace = Workspace(_place(self._shared), _place(self._private))
        for function in program.functions:
            self._function(function)
        bits = 8 * cpu.vector_bytes
        # Without these two, x86 code would split 512-bit vectors in half.
        width = f'"min-legal-vector-width"="{bits}" "prefer-vector-width"="{bits}"'
        self.text = "\n\n".join(
            [
                f'target triple = "{cpu.triple}"',
                *self._definitions,
                "\n".join(self._declarations.values()),
                f"attributes #0 = {{ nounwind {width} }}\n",
            ]
        )

    def _collect(self, statement: Stmt, scratch: dict[Buffer, int]) -> None:
        if isinstance(statement, Allocate) and not statement.registers:
            scratch.update(dict.fromkeys(statement.buffers, 0))
        if isinstance(statement, For) and statement.kind is LoopKind.PARALLEL:
            scratch = self._private
        for body in bodies(statement):
            self._collect(body, scratch)

    def _function(self, function: Function) -> None:
        builder = Builder(self._declarations)
        pointers = self._pointers(builder, function, "%arguments", "%workspace")
        emitter = Emitter(builder, pointers, partial(self._launch, function), dots=self._dots)
        emitter.statement(function.body)
        prefix, linkage = ("", "") if self._exported else ("own.", "internal ")
        parameters = "ptr %arguments, ptr %workspace, i32 %threads"
        self._define(f"@{prefix}{function.name}({parameters})", builder, linkage)

    def _define(self, signature: str, builder: Builder, linkage: str = "") -> None:
        builder.do("ret void")
        self._definitions.append(f"define {linkage}void {signature} #0 {{\n{builder.text()}\n}}")

    def _pointers(
        self, builder: Builder, function: Function, arguments: str, workspace: str
    ) -> dict[Buffer, str]:
        pointers = {
            b: _field(builder, "ptr", arguments, n) for n, b in enumerate(function.parameters)
        }
        return pointers | _offsets(builder, workspace, self._shared)

    def _launch(self, function: Function, outer: Emitter, loop: For) -> None:
        """Moves the loop to a function of its own, and has the OpenMP runtime call that."""
        builder, counters = outer.builder, outer.indexing.counters
        captured = [
            "ptr %arguments",
            "ptr %workspace",
            *(f"i64 {ref}" for ref, _ in counters.values()),
        ]
        closure = builder.slot(f"[{len(captured)} x i64]")
        for n, value in enumerate(captured):
            builder.do(
                f"store {value}, ptr {builder.fresh(f'getelementptr i64, ptr {closure}, i64 {n}')}"
            )
        name = f"@{function.name}.part{len(self._definitions)}"
        self._worker(name, function, list(counters), loop)
        arguments = [f"ptr {name}", f"ptr {closure}", "i32 %threads", "i32 0"]
        builder.do(builder.call("void", "GOMP_parallel", arguments))
        builder.forget_reads()

    def _worker(self, name: str, function: Function, counters: list[Var], loop: For) -> None:
        """Each thread takes one contiguous share, so it meets the same data in every call."""
        builder = Builder(self._declarations)
        arguments, workspace = (_field(builder, "ptr", "%closure", n) for n in range(2))
        thread, team = (
            builder.hoisted(
                f"zext i32 {builder.hoisted(builder.call('i32', query, []), 0)} to i64", 0
            )
            for query in ("omp_get_thread_num", "omp_get_num_threads")
        )
        skipped = builder.hoisted(f"mul i64 {thread}, {self.workspace.private_bytes}", 0)
        start = builder.hoisted(f"add i64 {skipped}, {self.workspace.shared_bytes}", 0)
        private = builder.hoisted(f"getelementptr i8, ptr {workspace}, i64 {start}", 0)
        pointers = self._pointers(builder, function, arguments, workspace)
        pointers |= _offsets(builder, private, self._private)
        emitter = Emitter(builder, pointers, None, dots=self._dots)
        for n, counter in enumerate(counters, start=2):
            emitter.indexing.counters[counter] = (_field(builder, "i64", "%closure", n), 0)
        stop = emitter.stop(loop)
        total = builder.fresh(builder.call("i64", "llvm.smax.i64", [str(stop), "i64 0"]))
        first, last = (
            builder.fresh(f"udiv i64 {builder.fresh(f'mul i64 {total}, {share}')}, {team}")
            for share in (thread, builder.fresh(f"add i64 {thread}, 1"))
        )
        emitter.loop(loop, first, last)
        self._define(f"{name}(ptr %closure)", builder, "internal ")


def _field(builder: Builder, type_name: str, table: str, position: int) -> str:
    address = builder.hoisted(f"getelementptr i64, ptr {table}, i64 {position}", 0)
    return builder.hoisted(f"load {type_name}, ptr {address}", 0)


def _offsets(builder: Builder, base: str, scratch: dict[Buffer, int]) -> dict[Buffer, str]:
    return {
        b: builder.hoisted(f"getelementptr i8, ptr {base}, i64 {n}", 0) for b, n in scratch.items()
    }


def _place(scratch: dict[Buffer, int]) -> int:
    """Gives each buffer its offset, and returns the size of them all."""
    size = 0
    for buffer in scratch:
        scratch[buffer] = size
        size += buffer.bytes + -buffer.bytes % CACHE_LINE
    return size and size + -size % _PAGE + _PAGE
