"""Code for CPUs that need not be this one: by its assembly, and run where there is an emulator."""

import random
import shutil
import subprocess

import numpy as np
import pytest

from support import CPU, matmul, mismatch, module
from tunecli import ops, te
from tunecli.choices import Chooser
from tunecli.dag.tensor import dag_of
from tunecli.records.record import Layout
from tunecli.records.steps import steps_of
from tunecli.reference.case import make_case
from tunecli.search.cpu.space import CpuSpace
from tunecli.target.cpu import cpu_for
from tunecli.target.target import parse_target

X86, ARM = "llvm -mtriple=x86_64-linux-gnu", "llvm -mtriple=aarch64-linux-gnu"
CC, QEMU = shutil.which("aarch64-linux-gnu-gcc"), shutil.which("qemu-aarch64")

# It reads all arguments from standard input, and writes them to standard output afterwards.
DRIVER = """
long read(int, void *, unsigned long), write(int, const void *, unsigned long);
void kernel(void **, void *, int);
static char memory[1 << 22], workspace[1 << 22];
int main(void) {
  void *arguments[] = {ARGUMENTS};
  long size = 0, count;
  while ((count = read(0, memory + size, sizeof memory - size)) > 0) size += count;
  kernel(arguments, workspace, 1);
  return write(1, memory, size) != size;
}
"""


def integer_product(first, second, m=12, k=32, n=48):
    X, W = te.placeholder((m, k), first, name="X"), te.placeholder((n, k), second, name="W")
    r = te.reduce_axis((0, k), name="r")
    Y = te.compute(
        (m, n), lambda i, j: te.sum(X[i, r].astype("int32") * W[j, r].astype("int32"), r), name="Y"
    )
    return [X, W, Y]


def softmax():
    X = te.placeholder((5, 77))
    return [X, ops.softmax(X)]


def transposed():
    X = te.placeholder((21, 38))
    return [X, ops.transpose(X)]


def module_for(dag, cpu, chooser, rewrites=True):
    steps = steps_of(CpuSpace(dag, cpu, rewrites=rewrites).derive(chooser).state)
    return module(dag, steps, Layout.PACKED_IN_KERNEL, cpu)


@pytest.mark.parametrize(
    ("target", "types", "instruction"),
    [
        (f"{X86} -mcpu=nehalem", ("int8", "int8"), "pmaddwd"),
        (f"{X86} -mcpu=haswell", ("uint8", "int8"), "vpmaddwd"),
        (f"{X86} -mcpu=skylake-avx512", ("int16", "int16"), "vpmaddwd"),
        (f"{X86} -mcpu=alderlake", ("uint8", "int8"), "vpdpbusd"),
        (f"{X86} -mcpu=cascadelake", ("int8", "uint8"), "vpdpbusd"),
        (f"{X86} -mcpu=znver5", ("int8", "int8"), "vpdpwssd"),
        (f"{ARM} -mcpu=neoverse-n1", ("int8", "int8"), "sdot"),
        (f"{ARM} -mattr=+dotprod", ("uint8", "uint8"), "udot"),
        (f"{ARM} -mcpu=neoverse-v1", ("int8", "uint8"), "usmmla"),
        (f"{ARM} -mcpu=neoverse-v1", ("int8", "int8"), "smmla"),
        (f"{ARM} -mcpu=neoverse-v2", ("uint8", "uint8"), "ummla"),
    ],
)
def test_narrow_integers_use_the_dot_product_instruction(target, types, instruction):
    cpu = cpu_for(parse_target(target))
    built = module_for(dag_of(integer_product(*types)), cpu, Chooser({"Y vector axis": "j"}), False)
    assert f"\t{instruction}\t" in built.assembly()


@pytest.mark.parametrize("types", [("uint8", "int8"), ("int8", "int8"), ("int16", "uint8")])
@pytest.mark.parametrize("size", [(12, 32, 48), (7, 18, 21), (5, 9, 16)])
def test_integer_products_are_exact_here(types, size):
    dag, rng = dag_of(integer_product(*types, *size)), random.Random(0)
    for _ in range(3):
        assert mismatch(dag, steps_of(CpuSpace(dag, CPU).derive(Chooser({}, rng)).state)) is None


@pytest.mark.skipif(not (CC and QEMU), reason="needs qemu-user and gcc-aarch64-linux-gnu")
@pytest.mark.parametrize(
    ("model", "tensors", "instruction"),
    [
        ("v1", matmul(37, 29, 53, layout_free=True), "fmla"),
        ("v1", matmul(9, 40, 24, "float16"), "fmla"),
        ("v1", matmul(9, 40, 24, "bfloat16"), "bfdot"),
        ("v1", matmul(7, 4100, 37, "bfloat16", layout_free=True), "bfdot"),
        ("v1", softmax(), "fmla"),
        ("v1", transposed(), "zip1"),
        ("n1", integer_product("int8", "int8"), "sdot"),
        ("n1", integer_product("uint8", "int8"), "dot"),
        ("v1", integer_product("uint8", "uint8", 7, 20, 21), "udot"),
        ("v1", integer_product("uint8", "int8", 7, 20, 21), "usdot"),
        ("v1", integer_product("int8", "int8"), "smmla"),
        ("v1", integer_product("uint8", "uint8", 7, 24, 21), "ummla"),
        ("v1", integer_product("uint8", "int8"), "usmmla"),
        ("v1", integer_product("int8", "uint8", 13, 64, 30), "usmmla"),
    ],
)
def test_aarch64_objects_give_numpys_result(model, tensors, instruction, tmp_path):
    dag, cpu = dag_of(tensors), cpu_for(parse_target(f"{ARM} -mcpu=neoverse-{model}"), threads=1)
    along_columns = {"Y vector axis": "j", "Y.products vector axis": "j"}
    assert f"{instruction}\t" in module_for(dag, cpu, Chooser(along_columns)).assembly()
    case = make_case(dag)
    arrays = [*case.inputs, *(expected.poison() for expected in case.expected)]
    starts = np.cumsum([0, *(array.nbytes for array in arrays)])
    pointers = ", ".join(f"memory + {start}" for start in starts[:-1])
    (tmp_path / "main.c").write_text(DRIVER.replace("ARGUMENTS", pointers))
    for chooser in (Chooser(along_columns), Chooser({}, random.Random(1))):
        (tmp_path / "kernel.o").write_bytes(module_for(dag, cpu, chooser).code[0])
        subprocess.run([CC, "-static", "main.c", "kernel.o"], cwd=tmp_path, check=True)
        given = b"".join(array.tobytes() for array in arrays)
        done = subprocess.run([QEMU, tmp_path / "a.out"], input=given, capture_output=True)
        result = np.frombuffer(done.stdout[starts[-2] :], arrays[-1].dtype)
        assert case.mismatch([result.reshape(arrays[-1].shape)]) is None
