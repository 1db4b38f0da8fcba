"""Exports with a version for each of several CPUs, from C and C++, here and on older CPUs."""

import subprocess

import numpy as np
import pytest

from c_programs import AVX512, CPP, HASWELL, OLDEST, C, compiled, needs, on_x86, run
from hand_made_plans import assert_close, device, residual_net, schedules_of, size
from tunecli import te
from tunecli.dag.sizes import fixed_at
from tunecli.dag.tensor import dag_of
from tunecli.exporters.folder import write_files
from tunecli.exporters.names import ExportInfo
from tunecli.records.record import Candidate, Layout
from tunecli.target.host import this_host

pytestmark = [on_x86, needs("cc", "c++")]
needs_qemu = needs("qemu-x86_64")
LINKED = "wide.o", "narrow.o", "net.o", "-fopenmp", "-lm"
RNG = np.random.default_rng(0)
X, W = (RNG.integers(-9, 9, shape).astype("float32") for shape in [(5, 32), (32, 40)])
UNSUPPORTED_CPU, BAD_WEIGHTS = 5, 3

# Valid C and C++. With an argument, it uses the weights that an earlier run has packed.
PROGRAM = r"""
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include "narrow.h"
#include "net.h"
#include "wide.h"

static float x[5 * 32], w[32 * 40], y[5 * 40];
static struct { wide_pack_W_t w; char after[4096]; } packed;

static void report(int status, int count) {
  if (status) exit(status);
  fwrite(y, sizeof *y, count, stdout);
  memset(y, 0, sizeof y);
}

int main(int count, char **words) {
  FILE *file = fopen(count > 1 ? words[1] : "packed", count > 1 ? "rb" : "wb");
  if (!fread(x, sizeof x, 1, stdin) || !fread(w, sizeof w, 1, stdin)) return 9;
  if (count > 1 && !fread(&packed, sizeof packed, 1, file)) return 9;
  if (count > 1) return wide_packed(x, &packed.w, y, 5);

  printf("%s\n", wide_target());
  report(wide(x, w, y, 5), 200);
  assert(wide_pack_W(w, &packed.w) == 0 && fwrite(&packed, sizeof packed, 1, file));
  report(wide_packed(x, &packed.w, y, 5), 200);
  size_t bytes = wide_workspace_bytes(5, 2);
  char *workspace = (char *)calloc(1, bytes + 4096);
  report(wide_with(x, &packed.w, y, 5, workspace, 2), 200);
  for (int n = 0; n < 4096; n++) assert(!packed.after[n] && !workspace[bytes + n]);
  assert(wide_with(x, (const void *)w, y, 5, workspace, 2) == wide_BAD_WEIGHTS);

  void *weights;
  assert(net_load("net.weights", &weights) == 0 && !strcmp(net_target(), wide_target()));
  report(net(weights, x, y, 5), 160);
  return narrow(x, w, y, 5);
}
"""
REFUSED = r"""
#include <assert.h>
#include "narrow.h"
#include "old.h"

int main(void) {
  void *p = &p;
  assert(!narrow_target() && !narrow_workspace_bytes(1, 1));
  assert(narrow(p, p, p, 1) == narrow_UNSUPPORTED_CPU && narrow_pack_W(p, p) == 5);
  assert(narrow_packed(p, p, p, 1) == 5 && narrow_with(p, p, p, 1, p, 1) == 5);
  assert(!old_target() && !old_arena_bytes(1) && !old_array_bytes(0, 1) && old_check(p, 1) == 5);
  assert(old(p, p, p, 1) == old_UNSUPPORTED_CPU && old_with(p, p, p, 1, p, 1) == 5);
  assert(old_load("old.weights", &p) == 5 && !p);
  return 0;
}
"""


def product(dtype="float32"):
    rows, k = te.var("n"), te.reduce_axis((0, 32), name="k")
    A, B = te.placeholder((rows, 32), dtype, name="X"), te.placeholder((32, 40), dtype, name="W")
    attrs = {"layout_free_placeholders": [B]}
    Y = te.compute((rows, 40), lambda i, j: te.sum(A[i, k] * B[k, j], axis=k), "Y", attrs=attrs)
    return fixed_at(dag_of([A, B, Y]), {"n": 4})


def packing(lanes):
    steps = [["SP", 2, 1, 40, [lanes], 1], ["RE", 2, [1, 0, 3, 2]], ["AN", 2, 0, 3]]
    return Candidate([*steps, ["AN", 2, 3, 2], ["CHR", 0, "local", [2]]], Layout.PREPACKED)


def export_kernel(folder, name, candidates, dtype="float32"):
    (first, own), *others = [(device(x), [(product(dtype), y)]) for x, y in candidates.items()]
    write_files(folder, first.export(own, ExportInfo(name, name, ""), others))


def export_model(folder, name, plan, targets):
    (first, own), *others = [(on, schedules_of(plan, on)) for on in map(device, targets)]
    write_files(folder, first.export_model(plan, own, ExportInfo(name, name, ""), others))


@pytest.fixture(scope="module")
def model():
    writer, outputs, expected = residual_net(size("n"), depth=1)
    return writer.plan(outputs), expected


@pytest.fixture(scope="module")
def folder(tmp_path_factory, model):
    """`wide` and `net` run anywhere, and one version of `wide` packs nothing. `narrow` and `old`
    need AVX2."""
    folder = tmp_path_factory.mktemp("exports")
    candidates = {OLDEST: Candidate([]), AVX512: packing(16), HASWELL: packing(8)}
    export_kernel(folder, "wide", candidates)
    export_kernel(folder, "narrow", {"llvm -mcpu=znver3": packing(8)})
    export_model(folder, "net", model[0], candidates)
    export_model(folder, "old", model[0], [HASWELL])
    return folder


@pytest.fixture(scope="module")
def program(folder):
    return compiled(folder, PROGRAM, *LINKED)


def assert_right(program, model, version, status=0, cpu=None):
    ended, output = run(program, cpu=cpu, given=X.tobytes() + W.tobytes())
    target, _, numbers = output.partition(b"\n")
    assert (ended, target.decode()) == (status, f"llvm -keys=cpu -mcpu={version}")
    results = np.frombuffer(numbers, "float32")
    np.testing.assert_array_equal(results[:600].reshape(3, 5, 40), [X @ W] * 3)
    assert_close(results[600:].reshape(5, 32), model[1](X))


@pytest.mark.skipif(not this_host().features.get("avx512vl"), reason="needs a CPU with AVX-512")
def test_the_version_for_avx512_runs_where_there_is_that(program, model):
    assert_right(program, model, "skylake-avx512")


@pytest.mark.skipif(not this_host().features.get("avx2"), reason="needs a CPU with AVX2")
def test_cpp_runs_the_best_version_from_shared_libraries(folder, model):
    linked = "-L.", "-lwide", "-lnarrow", "-lnet", "-Wl,-rpath,$ORIGIN"
    best = "skylake-avx512" if this_host().features["avx512vl"] else "haswell"
    assert_right(compiled(folder, PROGRAM, *linked, compiler=CPP), model, best)


@needs_qemu
@pytest.mark.parametrize("cpu", ["Haswell", "Haswell,-movbe", "Nehalem", "qemu64"])
def test_an_older_cpu_gets_the_best_version_that_it_can_run(program, model, cpu):
    expected = ("haswell", 0) if cpu == "Haswell" else ("x86-64", UNSUPPORTED_CPU)
    assert_right(program, model, *expected, cpu=cpu)


@needs_qemu
def test_every_function_refuses_a_cpu_that_has_no_version(folder, tmp_path):
    linked = (folder / name for name in ("narrow.o", "old.o"))
    program = compiled(tmp_path, REFUSED, f"-I{folder}", *linked, "-fopenmp", "-lm")
    assert [run(program, cpu=cpu)[0] for cpu in ("Nehalem", "qemu64")] == [0, 0]


@needs_qemu
def test_what_one_version_packed_is_refused_by_another(program):
    given = X.tobytes() + W.tobytes()
    run(program, cpu="Haswell", given=given)
    statuses = [run(program, "packed", cpu=cpu, given=given)[0] for cpu in ("Haswell", "Nehalem")]
    assert statuses == [0, BAD_WEIGHTS]


def compiles(folder, compiler, body, header="wide"):
    source = f'#include "{header}.h"\n#include "narrow.h"\n{body}\n'
    language = ["-fsyntax-only", "-x", "c++" if compiler[0] == "c++" else "c", "-"]
    command = [*compiler, *language]
    return not subprocess.run(
        command, input=source.encode(), cwd=folder, stderr=subprocess.DEVNULL
    ).returncode


@pytest.mark.parametrize("compiler", [C, CPP], ids=["c", "c++"])
def test_only_packed_weights_or_raw_memory_pass_for_packed_weights(folder, compiler):
    def passing(held, name="f"):
        return f"int {name}({held} *w) {{ return wide_with(0, w, 0, 1, 0, 1); }}"

    def packing_into(held, name):
        return f"int {name}({held} *w) {{ return wide_pack_W(0, w) + wide_packed(0, w, 0, 1); }}"

    raw = ["void", "char", "uint8_t", "int8_t", *(["std::byte"] if compiler is CPP else [])]
    right = enumerate(["wide_pack_W_t", *raw])
    calls = (packing_into(x, f"f{n}") + passing(f"const {x}", f"g{n}") for n, x in right)
    standard = ["-std=c++17"] if compiler is CPP else []
    assert compiles(folder, [*compiler, *standard], "\n".join(calls))
    for wrong in passing("const float"), packing_into("float", "f"), passing("narrow_pack_W_t"):
        assert not compiles(folder, compiler, wrong)
    old_pointer = "int (*g)(const float *, const void *, float *, int64_t) = wide_packed;"
    assert compiles(
        folder, [*compiler, "-DTUNECLI_UNTYPED_PACKING"], passing("float") + old_pointer
    )


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_plain_weights_that_are_bytes_do_not_pass_either(folder, dtype):
    export_kernel(folder, "bytes", {OLDEST: packing(8)}, dtype)
    for held, passes in (f"{dtype}_t", False), ("char", True):
        body = f"int f(const {held} *w) {{ return bytes_packed(0, w, 0, 1); }}"
        assert [compiles(folder, each, body, "bytes") for each in (C, CPP)] == [passes] * 2
