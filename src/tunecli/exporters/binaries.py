"""The object file of an export for CPUs and, where there is a linker, its shared library."""

from collections.abc import Sequence

from tunecli.errors import warn
from tunecli.exporters.dispatcher import CpuVersion, object_code
from tunecli.exporters.platforms import platform_of, shared_library
from tunecli.libraries.registry import known_libraries


def binaries(name: str, versions: Sequence[CpuVersion]) -> tuple[dict[str, bytes], list[str]]:
    """The files, and what a header has to say of them. The preferred version comes first."""
    triple, threaded = versions[0].cpu.triple, any(version.uses_openmp for version in versions)
    platform, programs = platform_of(triple), [x for each in versions for x in each.programs]
    libraries = list(dict.fromkeys(x for program in programs for x in program.libraries))
    blas = [known_libraries()[library].link_flags for library in libraries]
    openmp = [platform.openmp] if threaded else []
    remarks = ["It runs the first of these that the CPU can run."] if versions[1:] else []
    remarks += (line for version in versions for line in _described(version))
    remarks.append(f"Link with: {' '.join([f'{name}.o', *openmp, *blas, '-lm'])}")
    files = {f"{name}.o": object_code(name, versions)}
    if blas:
        called = ", ".join(libraries)
        warn(f"{name} calls {called}, so link your program with {' '.join(blas)}")
    library = f"lib{name}.{platform.suffix}"
    flags = platform.shared.format(library).split()
    flags += [platform.shared_openmp, "-lm"] if threaded else ["-lm"]
    if shared := shared_library(files[f"{name}.o"], library, triple, flags):
        files[library] = shared
    return files, remarks


def _described(version: CpuVersion) -> list[str]:
    return [
        f"Target: {version.target}",
        f"  It needs {' '.join(version.features) or 'nothing beyond its architecture'}.",
        f"  It uses {version.cpu.threads} threads, or fewer if OMP_NUM_THREADS says so."
        if version.uses_openmp
        else "  It uses 1 thread.",
    ]
