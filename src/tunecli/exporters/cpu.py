"""A CPU program as a header, an object file and, where there is a linker, a shared library."""

from __future__ import annotations

import shutil
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

from tunecli.codegen.build import KernelSpec, build
from tunecli.codegen.llvm import object_code
from tunecli.dag.graph import Dag
from tunecli.errors import warn
from tunecli.exporters.entries import module_text
from tunecli.exporters.header import header
from tunecli.exporters.names import Entry, identifiers
from tunecli.exporters.platforms import platform_of
from tunecli.libraries.registry import known_libraries
from tunecli.records.record import Candidate
from tunecli.target.cpu import Cpu, architecture
from tunecli.target.host import this_host


def c_files(dag: Dag, candidate: Candidate, cpu: Cpu, entry: Entry) -> dict[str, bytes]:
    name, names = entry.name, identifiers(tensor.name for tensor in dag.inputs + dag.outputs)
    platform = platform_of(cpu.triple)
    module = replace(build([KernelSpec(dag, candidate, f"{name}_body")], cpu), exported=False)
    (program,) = module.programs
    packers = {n: f"{name}_pack_{names[n]}" for n in program.packers}
    text = module_text(module, cpu.threads, name, packers)
    threaded = "@GOMP_parallel" in text
    blas = [known_libraries()[library].link_flags for library in program.libraries]
    openmp = [platform.openmp] if threaded else []
    remarks = [
        f"It uses {cpu.threads} threads, or fewer if OMP_NUM_THREADS says so."
        if threaded
        else "It uses 1 thread.",
        f"Link with: {' '.join([f'{name}.o', *openmp, *blas, '-lm'])}",
    ]
    files = {
        f"{name}.h": header(dag, program, entry, names, packers, remarks).encode(),
        f"{name}.o": object_code(text, cpu),
    }
    if blas:
        called = ", ".join(program.libraries)
        warn(f"{name} calls {called}, so link your program with {' '.join(blas)}")
    library = f"lib{name}.{platform.suffix}"
    flags = [flag.format(library) for flag in platform.shared]
    flags += [platform.shared_openmp, "-lm"] if threaded else ["-lm"]
    if shared := _linked(files[f"{name}.o"], library, cpu, flags):
        files[library] = shared
    return files


def _linked(code: bytes, name: str, cpu: Cpu, flags: list[str]) -> bytes | None:
    family, platform, here = architecture(cpu.triple), platform_of(cpu.triple), this_host().triple
    if platform != platform_of(here):
        warn(f"{name} is not written, as it can only be linked on {platform.name}")
        return None
    native = family == architecture(here)
    wanted = ("cc", "gcc", "clang") if native else (f"{family}-linux-gnu-gcc",)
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
