"""The entry points that C calls, as LLVM IR that wraps a program's own functions."""

from collections.abc import Mapping, Sequence

from tunecli.codegen.build import Module
from tunecli.codegen.builder import Builder
from tunecli.codegen.compiled import packing_symbol
from tunecli.codegen.cpu import call
from tunecli.lower.cpu.workspace import CACHE_LINE, whole_lines

NO_MEMORY = 1


def module_text(module: Module, threads: int, name: str, packers: Mapping[int, str]) -> str:
    """`packers` names the exported function that packs the input at each position."""
    writer = _EntryWriter(module, threads)
    functions = [
        writer.allocating(name, packs=True),
        writer.with_workspace(f"{name}_with"),
        writer.workspace_bytes(name),
    ]
    if packers:
        functions.append(writer.allocating(f"{name}_packed", packs=False))
        functions += [writer.packer(packers[n], n) for n in packers]
    declarations = (text for text in writer.declarations.values() if text not in module.text)
    return "\n\n".join([module.text, *functions, *declarations])


class _EntryWriter:
    def __init__(self, module: Module, threads: int) -> None:
        (self._program,), self._threads = module.programs, threads
        self._workspace = self._program.functions[0].workspace
        self._pointers = [f"%p{n}" for n in range(len(self._program.buffers))]
        self._is_threaded = "@GOMP_parallel" in module.text
        self.declarations: dict[str, str] = {}

    def allocating(self, name: str, packs: bool) -> str:
        """An entry point that allocates its workspace, and with `packs` packs its inputs first."""
        builder, program = Builder(self.declarations), self._program
        size, starts = self._workspace.bytes(self._threads), []
        for n in program.packers if packs else ():
            starts.append(size)
            size += whole_lines(program.buffers[n].bytes)
        memory = "null"
        if size:
            sizes = [f"i64 {CACHE_LINE}", f"i64 {size}"]
            memory = builder.fresh(builder.call("ptr", "aligned_alloc", sizes))
            failed = builder.fresh(f"icmp eq ptr {memory}, null")
            builder.do(f"br i1 {failed}, label %failed, label %fine")
            builder.start("failed")
            builder.do(f"ret i32 {NO_MEMORY}")
            builder.start("fine")
        packed = [builder.fresh(f"getelementptr i8, ptr {memory}, i64 {start}") for start in starts]
        callee = packing_symbol(program.name) if packed else program.name
        self._call(builder, callee, [*self._pointers, *packed], memory)
        if size:
            builder.do(builder.call("void", "free", [f"ptr {memory}"]))
        return _defined(name, [f"ptr {pointer}" for pointer in self._pointers], builder)

    def with_workspace(self, name: str) -> str:
        builder = Builder(self.declarations)
        call(builder, f"@{self._program.name}", self._pointers, "%workspace", _threads(builder))
        pointers = [f"ptr {pointer}" for pointer in (*self._pointers, "%workspace")]
        return _defined(name, [*pointers, "i32 %threads"], builder)

    def workspace_bytes(self, name: str) -> str:
        builder, workspace = Builder(self.declarations), self._workspace
        wide = builder.fresh(f"zext i32 {_threads(builder)} to i64")
        private = builder.fresh(f"mul i64 {wide}, {workspace.local_bytes}")
        builder.do(f"ret i64 {builder.fresh(f'add i64 {private}, {workspace.global_bytes}')}")
        return f"define i64 @{name}_workspace_bytes(i32 %threads) #0 {{\n{builder.text()}\n}}"

    def packer(self, name: str, position: int) -> str:
        builder = Builder(self.declarations)
        self._call(builder, self._program.packers[position].name, ["%plain", "%packed"], "null")
        return _defined(name, ["ptr %plain", "ptr %packed"], builder)

    def _call(self, builder: Builder, name: str, pointers: Sequence[str], workspace: str) -> None:
        """Calls `name` with the tuned number of threads, or OpenMP's maximum if that is lower."""
        threads = "1"
        if self._is_threaded:
            allowed = builder.fresh(builder.call("i32", "omp_get_max_threads", []))
            counts = [f"i32 {allowed}", f"i32 {self._threads}"]
            threads = builder.fresh(builder.call("i32", "llvm.smin.i32", counts))
        call(builder, f"@{name}", pointers, workspace, threads)


def _threads(builder: Builder) -> str:
    """The caller's argument, but at least 1."""
    return builder.fresh(builder.call("i32", "llvm.smax.i32", ["i32 %threads", "i32 1"]))


def _defined(name: str, parameters: Sequence[str], builder: Builder) -> str:
    builder.do("ret i32 0")
    return f"define i32 @{name}({', '.join(parameters)}) #0 {{\n{builder.text()}\n}}"
