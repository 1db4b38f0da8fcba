import ctypes
import json
import shutil
import subprocess

import numpy as np
import pytest

from commands import cli, cli_json
from support import matmul
from tunecli import TargetError, TunecliWarning, te
from tunecli.backends.choice import DeviceOptions, DeviceUse, device_for
from tunecli.choices import Chooser
from tunecli.codegen.compiled import KernelLaunch
from tunecli.dag.tensor import dag_of
from tunecli.exporters.names import ExportInfo, function_name
from tunecli.records.record import Candidate, Layout
from tunecli.records.steps import steps_of
from tunecli.runtime.cuda.context import Emulation

needs_cc = pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")
STRICT = ["cc", "-std=c11", "-Wall", "-Wextra", "-Werror"]
STEPS = [["SP", 2, 1, 40, [8], 1], ["RE", 2, [1, 0, 3, 2]], ["AN", 2, 0, 3], ["AN", 2, 3, 2]]

PROGRAM = """
#include <stdio.h>
#include <stdlib.h>
#include "dense.h"
#include "matmul.h"

static float a[48 * 32], b[32 * 40], c[48 * 40];
static void report(int status, int count) {
  if (status) exit(status);
  fwrite(c, sizeof *c, count, stdout);
  for (int n = 0; n < count; n++) c[n] = -1;
}
int main(void) {
  if (!fread(a, sizeof a, 1, stdin) || !fread(b, sizeof b, 1, stdin)) return 9;
  report(matmul(a, b, c), 48 * 40);
  report(dense(a, b, c), 48 * 40);
  void *packed = malloc(dense_pack_B_BYTES), *workspace = malloc(dense_workspace_bytes(3));
  dense_pack_B(b, packed);
  report(dense_packed(a, packed, c), 48 * 40);
  report(dense_with(a, packed, c, workspace, 3), 48 * 40);
}
"""


def write(folder, dag, candidate, name, target="llvm -num-cores=2", title="a test"):
    device = device_for(target, DeviceOptions(use=DeviceUse.NEVER))
    for file, content in device.export([(dag, candidate)], ExportInfo(name, title, target)).items():
        (folder / file).write_bytes(content)


@needs_cc
@pytest.mark.parametrize(
    "linked", [["matmul.o", "dense.o", "-fopenmp"], ["-L.", "-lmatmul", "-ldense"]]
)
def test_a_c_program_gets_numpys_result(tuned, linked):
    (kernel,) = cli_json("export", "--output", ".", cwd=tuned)["kernels"]
    assert kernel["files"] == ["matmul.h", "matmul.o", "libmatmul.so"]
    dag = dag_of(matmul(48, 32, 40, layout_free=True))
    write(tuned, dag, Candidate([*STEPS, ["CHR", 0, "local", [2]]], Layout.PREPACKED), "dense")
    (tuned / "main.c").write_text(PROGRAM)
    subprocess.run([*STRICT, "main.c", *linked, "-Wl,-rpath,$ORIGIN"], cwd=tuned, check=True)
    a, b = (
        np.random.default_rng(0).integers(-9, 9, s).astype("float32") for s in ((48, 32), (32, 40))
    )
    output = subprocess.check_output([tuned / "a.out"], input=a.tobytes() + b.tobytes(), env={})
    np.testing.assert_array_equal(np.frombuffer(output, "float32").reshape(4, 48, 40), [a @ b] * 4)


@needs_cc
def test_users_text_stays_text(tmp_path):
    names = ["int", "*/ x;", "2", "threads", "größe", "x"]
    inputs = [te.placeholder((3,), "int16", name=name) for name in names]
    dag = dag_of(
        [*inputs, te.compute((3,), lambda i: sum(x[i] for x in inputs[1:]) > 4, name="uint8_t")]
    )
    name = function_name("free")
    write(tmp_path, dag, Candidate([]), name, title='*/ #error "\n/* ??/')
    subprocess.run([*STRICT, "-fsyntax-only", "-x", "c", f"{name}.h"], cwd=tmp_path, check=True)
    x, y = np.arange(3, dtype="int16"), np.zeros(3, bool)
    function = getattr(ctypes.CDLL(str(tmp_path / f"lib{name}.so")), name)
    assert function(*[ctypes.c_void_p(array.ctypes.data) for array in [x] * 6 + [y]]) == 0
    assert name == "free_kernel" and list(y) == [False, True, True]


def test_only_an_earlier_export_is_replaced(tuned):
    for _ in range(2):
        assert cli("export", "--output", "out", cwd=tuned).returncode == 0
    (tuned / "out" / "matmul.h").write_text("mine")
    done = cli("export", "--output", "out", cwd=tuned)
    assert done.returncode == 2 and (tuned / "out" / "matmul.h").read_text() == "mine"


def test_ptx_runs_by_its_description_alone(tmp_path):
    dag = dag_of(matmul())
    schedule = device_for("cuda", DeviceOptions(use=DeviceUse.NEVER)).space(dag).derive(Chooser())
    write(tmp_path, dag, Candidate(steps_of(schedule.state)), "f", "cuda")
    description, context = json.loads((tmp_path / "f.json").read_text()), Emulation()
    arrays = [np.ones(each["shape"], each["dtype"]) for each in description["buffers"]]
    addresses = [context.allocate(each["bytes"]) for each in description["buffers"]]
    for address, array in zip(addresses[:2], arrays):
        context.upload(address, array)
    module = context.load((tmp_path / "f.ptx").read_text())
    for kernel in description["kernels"]:
        context.launch(module, KernelLaunch(**kernel), addresses)
    context.download(arrays[2], addresses[2])
    np.testing.assert_array_equal(arrays[2], arrays[0] @ arrays[1])


@needs_cc
def test_a_call_of_a_library_is_left_for_the_program_to_link(tmp_path):
    candidate = Candidate([["PR", 2, 0, "tunecli.library$cblas"]])
    with pytest.warns(UserWarning, match="link your program with -lopenblas"):
        write(tmp_path, dag_of(matmul()), candidate, "f", "llvm -libs=cblas")
    assert b"cblas_sgemm" in (tmp_path / "libf.so").read_bytes()


def test_an_export_is_for_the_system_of_its_triple():
    def exported(triple):
        device = device_for(f"llvm -mtriple={triple} -num-cores=2")
        return device.export([(dag_of(matmul()), Candidate(STEPS))], ExportInfo("f", "f()", triple))

    for triple in ("x86_64-apple-macosx", "arm64-apple-darwin"):
        with pytest.warns(TunecliWarning, match="libf.dylib is not written"):
            files = exported(triple)
        assert files["f.o"][:4] == b"\xcf\xfa\xed\xfe" and b"f.o -lomp -lm" in files["f.h"]
    with pytest.raises(TargetError, match="not for Windows"):
        exported("x86_64-pc-windows-msvc")
