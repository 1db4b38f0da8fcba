import ctypes
import re
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest

from hand_made_plans import (
    assert_close,
    device,
    random_inputs,
    residual_net,
    schedules_of,
    size,
    with_views,
)
from tunecli import TunecliWarning
from tunecli.exporters.folder import write_files
from tunecli.exporters.names import ExportInfo
from tunecli.target.cpu import architecture

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")

PROGRAM = r"""
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include "net.h"

int main(void) {
  void *weights;
  assert(net_load("missing", &weights) == net_NO_FILE && !weights);
  assert(net_load("net.h", &weights) == net_BAD_WEIGHTS && !weights);
  assert(net_load("net.weights", &weights) == 0);
  size_t bytes = net_array_bytes(1, 70);
  float *x = malloc(bytes), *y = malloc(bytes), *again = malloc(bytes);
  assert(fread(x, 1, bytes, stdin) == bytes && net_array_bytes(2, 70) == 0);
  assert(net(weights, x, y, 70) == 0 && net(weights, NULL, NULL, 0) == 0);

  size_t room = net_arena_bytes(70);
  char *arena = calloc(1, room + 4096);
  assert(net_with(weights, x, again, 70, arena, 100) == 0 && !memcmp(y, again, bytes));
  for (int n = 0; n < 4096; n++) assert(!arena[room + n]);
  assert(net_with(weights, x, again, 1, arena, -1) == 0);
  assert(net_with(weights, x, y, 70, NULL, 1) == net_NO_MEMORY);
  assert(net(weights, x, y, -1) == net_BAD_SIZES && net(weights, x, y, 4097) == net_BAD_SIZES);
  assert(net_arena_bytes(-1) == 0 && net_arena_bytes(0) > 0);
  assert(net(arena, x, y, 70) == net_BAD_WEIGHTS && net(NULL, x, y, 70) == net_BAD_WEIGHTS);

  assert(net_check(weights, net_WEIGHTS_BYTES) == 0);
  assert(net_check(weights, net_WEIGHTS_BYTES - 8) == net_BAD_WEIGHTS);
  ((char *)weights)[net_WEIGHTS_BYTES - 1] ^= 1;
  assert(net_check(weights, net_WEIGHTS_BYTES) == net_BAD_WEIGHTS);
  free(weights);
  fwrite(y, 1, bytes, stdout);
  fwrite(again, 4, 32, stdout);
}
"""


def exported(plan, folder, target="llvm", points=(8,)):
    on, info = device(target), ExportInfo("net", plan.name, target)
    write_files(folder, on.export_model(plan, schedules_of(plan, on, points), info))


def run_c(source, folder, given=b""):
    (folder / "main.c").write_text(source)
    flags = re.search("Link with: (.*)", (folder / "net.h").read_text())[1].split()
    subprocess.run(["cc", "-Wall", "-Werror", "main.c", *flags], cwd=folder, check=True)
    done = subprocess.run(["./a.out"], cwd=folder, input=given, stdout=subprocess.PIPE, check=True)
    return np.frombuffer(done.stdout, "f")


def test_a_c_program_runs_the_model_and_is_told_of_each_fault(tmp_path, monkeypatch):
    monkeypatch.setattr("tunecli.exporters.model.weights._WORDS_AT_ONCE", 100)
    writer, outputs, expected = residual_net(size("n"))
    exported(plan := writer.plan(outputs), tmp_path, points=(1, 64))
    x = random_inputs(plan, n=70)["x"]
    results = run_c(PROGRAM, tmp_path, x.tobytes()).reshape(71, 32)
    assert_close(results, expected(np.concatenate([x, x[:1]])))


@pytest.mark.parametrize(
    "names", [('*/ "\n#error \\', "int", "weights", "ß/*"), ("a.b", "a_b", "a b", "net_NO_FILE")]
)
def test_names_stay_text_and_the_example_in_the_header_runs(tmp_path, names):
    writer, outputs, expected = with_views(size(names[3], 90))
    plan = writer.plan(dict(zip(names[1:], outputs.values())), name=names[0])
    for _ in range(2):  # An export replaces an earlier one.
        exported(replace(plan, inputs={names[0]: plan.inputs["x"]}), tmp_path)
    example = re.search(r"An example:\n(.*?)\*/", (tmp_path / "net.h").read_text(), re.S)[1]
    run_c(re.sub(r"(?m)^ \*", "", example), tmp_path)
    library, weights = ctypes.CDLL(next(tmp_path.glob("libnet.*"))), ctypes.c_void_p()
    x = random_inputs(plan, **{names[3]: 5})["x"]
    y, z = np.empty((10, 3), "f"), np.empty(30, "f")
    assert library.net_load(bytes(tmp_path / "net.weights"), ctypes.byref(weights)) == 0
    assert library.net(weights, x.ctypes, y.ctypes, z.ctypes, ctypes.c_int64(5)) == 0
    assert_close((y, z), expected(x))


def test_weights_for_another_cpu_are_packed_on_this_one(tmp_path, monkeypatch):
    on_x86 = architecture(device().cpu.triple) == "x86_64"
    target = f"llvm -mtriple={'aarch64' if on_x86 else 'x86_64'}-linux-gnu"
    writer, outputs, _ = residual_net(16, depth=1)
    plan = writer.plan(outputs)
    schedules, info = schedules_of(plan, device(target)), ExportInfo("net", "net", target)
    here = device().export_model(plan, schedules, info)
    monkeypatch.setenv("PATH", "")
    with pytest.warns(TunecliWarning, match="libnet.so is not written"):
        there = device(target).export_model(plan, schedules, info)
    (plain,) = plan.constants.values()
    assert (
        there["net.weights"] == here["net.weights"] and there["net.weights"][1] != plain.tobytes()
    )
    assert there["net.o"][18] == (183 if on_x86 else 62)
