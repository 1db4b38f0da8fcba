"""The operating systems that an export can be for, and linking a shared library for one."""

import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from tunecli.errors import TargetError, warn
from tunecli.target.cpu import architecture
from tunecli.target.host import this_host


@dataclass(frozen=True)
class Platform:
    """`openmp` is the flag with which a program links that runtime, and `shared_openmp` the one
    for our own library. `shared` makes a library, whose name goes in place of the braces."""

    name: str
    suffix: str
    openmp: str
    shared_openmp: str
    shared: str


# The runtime's own file is named, since only a compiler's package has `libgomp.so`.
LINUX = Platform("Linux", "so", "-fopenmp", "-l:libgomp.so.1", "-shared -Wl,-soname,{}")
MACOS = Platform("macOS", "dylib", "-lomp", "-lomp", "-dynamiclib -Wl,-install_name,@rpath/{}")


def platform_of(triple: str) -> Platform:
    """Any other system that uses ELF counts as Linux."""
    parts = triple.lower().split("-")[1:]
    if any(part.startswith(("windows", "win32", "mingw", "cygwin", "msvc")) for part in parts):
        raise TargetError(
            f"tunecli exports for Linux and macOS, not for Windows; change -mtriple={triple}"
        )
    is_apple = any(part.startswith(("apple", "darwin", "macos")) for part in parts)
    return MACOS if is_apple else LINUX


def shared_library(code: bytes, name: str, triple: str, flags: list[str]) -> bytes | None:
    arch, platform, here = architecture(triple), platform_of(triple), this_host().triple
    if platform != platform_of(here):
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
