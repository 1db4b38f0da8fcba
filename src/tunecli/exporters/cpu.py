"""A CPU program as a header, an object file and, where there is a linker, a shared library."""

import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tunecli.codegen.build import KernelSpec, build
from tunecli.codegen.llvm import object_code
from tunecli.dag.graph import Dag
from tunecli.errors import TargetError, warn
from tunecli.exporters.entries import module_text, packed_inputs
from tunecli.exporters.header import header
from tunecli.exporters.names import ExportInfo, identifiers
from tunecli.libraries.registry import known_libraries
from tunecli.lower.program import Program
from tunecli.records.record import Candidate
from tunecli.target.cpu import Cpu, architecture
from tunecli.target.host import this_host


@dataclass(frozen=True)
class _Platform:
    """`openmp` is the flag with which a program links that runtime, and `shared_openmp` the one
    for our own library. `shared` makes a library, whose name goes in place of the braces."""

    name: str
    suffix: str
    openmp: str
    shared_openmp: str
    shared: str


# The runtime's own file is named, since only a compiler's package has `libgomp.so`.
_LINUX = _Platform("Linux", "so", "-fopenmp", "-l:libgomp.so.1", "-shared -Wl,-soname,{}")
_MACOS = _Platform("macOS", "dylib", "-lomp", "-lomp", "-dynamiclib -Wl,-install_name,@rpath/{}")


def c_files(
    versions: Sequence[tuple[Dag, Candidate]], cpu: Cpu, info: ExportInfo
) -> dict[str, bytes]:
    name, dag = info.name, versions[0][0].general
    names = identifiers([*(x.name for x in dag.inputs + dag.outputs), *map(str, dag.sizes)])
    kernels = [KernelSpec(*each, f"{name}_body{n}") for n, each in enumerate(versions)]
    module = replace(build(kernels, cpu), exported=False)
    packed = packed_inputs(module)
    packers = {n: f"{name}_pack_{names[n]}" for n in packed}
    text = module_text(dag, module, cpu.threads, name, packers)
    files, remarks = binaries(name, text, module.programs, cpu)
    return {f"{name}.h": header(dag, packed, info, names, packers, remarks).encode(), **files}


def binaries(
    name: str, text: str, programs: Sequence[Program], cpu: Cpu
) -> tuple[dict[str, bytes], list[str]]:
    """The object and the library of an LLVM module that has the `programs`, and what a header has
    to say of them."""
    platform, threaded = _platform_of(cpu.triple), "@GOMP_parallel" in text
    libraries = list(dict.fromkeys(x for program in programs for x in program.libraries))
    blas = [known_libraries()[library].link_flags for library in libraries]
    openmp = [platform.openmp] if threaded else []
    remarks = [
        f"It uses {cpu.threads} threads, or fewer if OMP_NUM_THREADS says so."
        if threaded
        else "It uses 1 thread.",
        f"Link with: {' '.join([f'{name}.o', *openmp, *blas, '-lm'])}",
    ]
    files = {f"{name}.o": object_code(text, cpu)}
    if blas:
        called = ", ".join(libraries)
        warn(f"{name} calls {called}, so link your program with {' '.join(blas)}")
    library = f"lib{name}.{platform.suffix}"
    flags = platform.shared.format(library).split()
    flags += [platform.shared_openmp, "-lm"] if threaded else ["-lm"]
    if shared := _linked(files[f"{name}.o"], library, cpu, flags):
        files[library] = shared
    return files, remarks


def is_linux(cpu: Cpu) -> bool:
    return _platform_of(cpu.triple) is _LINUX


def _platform_of(triple: str) -> _Platform:
    """Any other system that uses ELF counts as Linux."""
    parts = triple.lower().split("-")[1:]
    if any(part.startswith(("windows", "win32", "mingw", "cygwin", "msvc")) for part in parts):
        raise TargetError(
            f"tunecli exports for Linux and macOS, not for Windows; change -mtriple={triple}"
        )
    is_apple = any(part.startswith(("apple", "darwin", "macos")) for part in parts)
    return _MACOS if is_apple else _LINUX


def _linked(code: bytes, name: str, cpu: Cpu, flags: list[str]) -> bytes | None:
    arch, platform, here = architecture(cpu.triple), _platform_of(cpu.triple), this_host().triple
    if platform != _platform_of(here):
        warn(f"{name} is not written, as it can only be linked on {platform.name}")
        return None
    native = arch == architecture(here)
    wanted = ("cc", "gcc", "clang") if native else (f"{arch}-linux-gnu-gcc",)
    compiler = next(filter(None, map(shutil.which, wanted)), None)
    if compiler is None:
        warn(f"{name} is not written, as there is no {wanted[0]} to link it with")
        return None
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.o").write_bytes(code)
        command = [compiler, "-o", name, "kernel.o", *flags]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
        if done.returncode == 0:
            return Path(folder, name).read_bytes()
    warn(f"{name} is not written, as {compiler} failed: {done.stderr.strip()[-300:]}")
    return None
