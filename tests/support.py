"""What several test modules share."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tunecli import te
from tunecli.codegen.build import KernelSpec, build
from tunecli.codegen.listing import listing
from tunecli.dag.tensor import dag_of
from tunecli.frontend.loader import load_workloads
from tunecli.lower.verifier import verify
from tunecli.records.arithmetic import arithmetic_of
from tunecli.records.reader import LogReader
from tunecli.records.record import Candidate, Layout
from tunecli.reference.case import Case, make_case
from tunecli.runtime.cpu.executable import CpuExecutable
from tunecli.runtime.cuda.context import Emulation
from tunecli.runtime.cuda.driver import Driver, why_unfit
from tunecli.runtime.cuda.executable import GpuExecutable
from tunecli.runtime.cuda.probe import present_gpu
from tunecli.target.cpu import local_cpu
from tunecli.target.gpu import typical_gpu
from tunecli.target.target import parse_target

ROOT = Path(__file__).parent.parent
SHARED = ROOT.parent / "shared"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="the shared data folder is absent")
CORPUS = sorted(path.parent for path in SHARED.glob("ansor-corpus/*/workload.py"))
MATMUL = ROOT / "workloads" / "matmul.py"
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}
CPU = local_cpu(parse_target("llvm"), threads=2)


def matmul(m=24, k=20, n=40, dtype="float32", layout_free=False):
    A = te.placeholder((m, k), dtype, name="A")
    B = te.placeholder((k, n), dtype, name="B")
    r = te.reduce_axis((0, k), name="r")
    attrs = {"layout_free_placeholders": [B]} if layout_free else None
    C = te.compute((m, n), lambda i, j: te.sum(A[i, r] * B[r, j], axis=r), name="C", attrs=attrs)
    return [A, B, C]


def corpus_records(folder, kind):
    """The graph of one of TVM's workloads, and its records."""
    records = list(LogReader(folder / f"{kind}.json"))
    (workload,) = load_workloads(str(folder / "workload.py"))
    return workload.define_from_key(records[0].task.call[1]).dag, records


def module(dag, steps, layout=Layout.PLAIN, target=CPU):
    """Builds a schedule, and verifies its IR after each pass."""
    return build([KernelSpec(dag, Candidate(steps, layout))], target, verify)


def loop_ir(dag, steps, layout=Layout.PLAIN, target=CPU):
    return listing(KernelSpec(dag, Candidate(steps, layout)), target, "ir")


def run(dag, steps, inputs, layout=Layout.PLAIN, cpu=CPU, outputs=None):
    """Compiles and runs a schedule in this process."""
    executable = CpuExecutable(module(dag, steps, layout, cpu).compiled(), cpu, len(inputs))
    outputs = outputs or [np.zeros(tensor.shape, tensor.dtype) for tensor in dag.outputs]
    executable.run([*(np.asarray(a, order="C") for a in inputs), *outputs])
    return outputs


def case_for(dag, steps, case=None):
    """A case with the tolerance of the steps' arithmetic; on the inputs of `case`, if given."""
    arithmetic = arithmetic_of(steps)
    if case is None:
        return make_case(dag, arithmetic=arithmetic)
    if case.arithmetic == arithmetic:
        return case
    return Case.on(dag, case.inputs, arithmetic=arithmetic)


def mismatch(dag, steps, layout=Layout.PLAIN, case=None, cpu=CPU):
    """How a schedule's result differs from numpy's; None if it does not."""
    case = case_for(dag, steps, case)
    poisoned = [expected.poison() for expected in case.expected]
    return case.mismatch(run(dag, steps, case.inputs, layout, cpu, poisoned))


def gpu_binary(dag, steps, arch=80):
    return module(dag, steps, target=typical_gpu(arch)).compiled()


def run_ptx(binary, inputs, outputs):
    """Runs it in the emulator, which finds races and bad accesses. On a machine with a GPU that
    can run it, the outputs are then that GPU's."""
    GpuExecutable(binary, Emulation(), len(inputs)).run([*inputs, *outputs])
    if (gpu := present_gpu()) and not why_unfit(binary, gpu):
        GpuExecutable(binary, Driver(), len(inputs)).run([*inputs, *outputs])


def emulated_mismatch(binary, case=None, dag=None, steps=()):
    """Like `mismatch`, through `run_ptx`. With the `dag` and the `steps` that the binary was built
    from, the tolerance is that of their arithmetic; without, it is the case's own."""
    case = case_for(dag, steps, case) if dag else case
    outputs = [expected.poison() for expected in case.expected]
    run_ptx(binary, case.inputs, outputs)
    return case.mismatch(outputs)


def elementwise(function, *arrays, vectorised=True):
    """Compiles `function` over equally long 1-D arrays, and runs it."""
    inputs = [te.placeholder(a.shape, a.dtype.name) for a in arrays]
    result = te.compute(arrays[0].shape, lambda i: function(*(x[i] for x in inputs)))
    dag = dag_of([*inputs, result])
    return run(dag, [["AN", len(dag.operations) - 1, 0, 2]] * vectorised, arrays)[0]


def cli(*arguments, cwd=None, env=None, **options):
    return subprocess.run(
        [sys.executable, "-m", "tunecli", *map(str, arguments)],
        cwd=cwd,
        env={**os.environ, "COLUMNS": "200", **NO_GPU, **(env or {})},
        capture_output=True,
        text=True,
        timeout=120,
        **options,
    )


def cli_json(*arguments, status=0, **options):
    done = cli(*arguments, "--json", **options)
    assert done.returncode == status, done.stderr
    return json.loads(done.stdout)
