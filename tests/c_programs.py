"""Compiles C and C++ programs, and runs them on this CPU or on one that qemu emulates."""

import platform
import shutil
import subprocess

import pytest

STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic", "-Wcast-qual"]
C, CPP = ["cc", "-std=c99", *STRICT], ["c++", "-std=c++11", *STRICT]
HASWELL, OLDEST, AVX512 = (f"llvm -mcpu={x}" for x in ("haswell", "x86-64", "skylake-avx512"))


def needs(*programs):
    missing = [name for name in programs if not shutil.which(name)]
    return pytest.mark.skipif(bool(missing), reason=f"needs {' and '.join(missing)}")


on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 CPU")


def compiled(folder, source, *linked, compiler=C):
    """The path of the program."""
    name = "main.cpp" if compiler is CPP else "main.c"
    (folder / name).write_text(source)
    program = folder / name.replace(".", "_")
    subprocess.run([*compiler, name, "-o", program, *linked], cwd=folder, check=True)
    return program


def run(program, *arguments, cpu=None, given=b"", qemu="qemu-x86_64"):
    """Its exit status and its output."""
    command = [*([qemu, "-cpu", cpu] if cpu else []), program, *arguments]
    done = subprocess.run(command, input=given, cwd=program.parent, capture_output=True)
    return done.returncode, done.stdout
