"""`inspect --show analysis`, on logs whose records and times are made up."""

import re
import shlex
from collections import Counter
from dataclasses import replace

import pytest

from commands import cli, cli_json
from support import CPU
from tunecli import ops, te, workload
from tunecli.analysis.cpu.breakdown import _hottest_code
from tunecli.analysis.cpu.machine_code import _with_line_numbers, instructions_by_region
from tunecli.analysis.cpu.regions import MarkedKernel
from tunecli.backends.choice import DeviceOptions, DeviceUse, device_for
from tunecli.choices import Chooser
from tunecli.codegen.build import KernelSpec, build
from tunecli.codegen.llvm import assembly
from tunecli.frontend.tuned_sizes import at_sizes
from tunecli.records.record import Candidate, ErrorKind, Machine, Record, Result
from tunecli.records.steps import replay
from tunecli.records.writer import LogWriter
from tunecli.target.cpu import cpu_for
from tunecli.target.target import parse_target

HASWELL = "llvm -mtriple=x86_64-linux-gnu -mcpu=haswell"
ELSEWHERE = Machine("another CPU", "0", 1)


@workload
def product(m=32, k=256, n=32, left="float32", right="float32", total="float32"):
    A, B = te.placeholder((m, k), left, name="A"), te.placeholder((k, n), right, name="B")
    r = te.reduce_axis((0, k), name="r")
    C = te.compute(
        (m, n), lambda i, j: te.sum(A[i, r].astype(total) * B[r, j].astype(total), axis=r), name="C"
    )
    D = te.compute((m, n), lambda i, j: C[i, j] + 1, name="D")
    return [A, B, te.compute((m, n), lambda i, j: D[i, j] * 2, name="E")]


@workload
def convolution():
    X, W = te.placeholder((1, 32, 16, 16), name="X"), te.placeholder((32, 32, 3, 3), name="W")
    c, u, v = (te.reduce_axis((0, n), name) for n, name in ((32, "c"), (3, "u"), (3, "v")))

    def term(b, o, y, x):
        return te.sum(X[b, c, y + u, x + v] * W[o, c, u, v], axis=[c, u, v])

    return [X, W, te.compute((1, 32, 14, 14), term, "Y", attrs={"layout_free_placeholders": [W]})]


@workload
def running_sums():
    X = te.placeholder((te.var("n"), 16), name="X")
    return [X, ops.cumsum(X * 2, axis=1)]


@workload
def softmax():
    X = te.placeholder((256, 1024), name="X")
    return [X, ops.softmax(X)]


# D is inlined, and C computed inside the rows of E, a vector of 8 at a time.
FUSED = [
    ["CI", 3],
    ["CA", 2, 4, 0],
    ["SP", 2, 1, 32, [8], 1],
    ["RE", 2, [0, 1, 3, 2]],
    ["AN", 2, 3, 2],
]


def record(definition, target="llvm", seconds=1e-3, steps=None, machine=None, **search):
    """Of the sketch's own preferences but for `choices`, unless it is given steps."""
    device = device_for(target, DeviceOptions(threads=1, use=DeviceUse.NEVER))
    candidate = Candidate(steps or [])
    if steps is None:
        chooser = Chooser(search.get("choices"))
        schedule = device.space(definition.dag, search.get("rewrites", True)).derive(chooser)
        candidate = schedule.candidate(chooser.made)
    task = definition.task(str(device.target), machine or device.machine)
    return Record(task, candidate, Result([seconds]) if task.machine else Result.estimated(seconds))


@pytest.fixture
def logged(tmp_path):
    def write(*records):
        log = LogWriter(tmp_path / "records.json")
        for each in records:
            log.append(each)
        return tmp_path

    return write


def analysis(folder, *options):
    options = options or ("--best",)
    (shown,) = cli_json("inspect", *options, "--show", "analysis", cwd=folder)["shown"]
    return shown["analysis"]


def reasons(found):
    return {each["name"]: each["reason"] for each in found["missed"]}


def test_a_kernel_of_this_machine_is_sampled_and_its_fused_stages_are_accounted_for(logged):
    folder = logged(record(product.define(), steps=FUSED))
    before = (folder / "records.json").read_bytes()
    found = analysis(folder)
    inner, outer = found["stages"]
    assert found["measured"] and found["bound"] == inner["bound"] == "arithmetic"
    assert (inner["name"], inner["inside"], outer["name"], outer["fused"]) == ("C", "E", "E", ["D"])
    assert inner["share"] > outer["share"] and inner["share"] + outer["share"] == pytest.approx(1)
    assert 0 < inner["share_of_limit"] <= 1 and 0 < found["share_of_limit"] <= 1
    assert inner["instructions"]["vector_bits"] and not outer["instructions"]["vector_bits"]
    assert (folder / "records.json").read_bytes() == before


def test_a_scan_with_a_size_runs_and_is_bound_by_memory(logged):
    (definition,) = at_sizes([running_sums.define()], {"n": [64]})
    found = analysis(logged(record(definition)))
    assert found["measured"] and "cache" in found["bound"]
    assert "it is a scan" in found["stages"][-1]["remarks"][0]


def test_another_machines_record_is_estimated_and_says_so(logged):
    folder = logged(record(product.define(), HASWELL, steps=FUSED, machine=ELSEWHERE))
    text = cli("inspect", "--best", "--show", "analysis", cwd=folder).stdout
    for words in ("estimated, not measured", "another CPU", "256-bit vectors, FMA", "includes D"):
        assert words in text
    assert "tunecli inspect records.json --record 1 --show analysis --target llvm" in text
    assert "measured now" not in text and "by the estimate it reaches" in text


@pytest.mark.parametrize(
    ("cpu", "types", "used", "missed"),
    [
        ("haswell", ("uint8", "int8", "int32"), ["pmaddwd"], {"vpdpbusd": "hardware"}),
        ("cascadelake", ("uint8", "int8", "int32"), ["vpdpbusd"], {}),
        ("cooperlake", ("float32",) * 3, [], {"vdpbf16ps": "types", "vpdpbusd": "types"}),
        ("haswell", ("bfloat16", "bfloat16", "float32"), [], {"vdpbf16ps": "hardware"}),
    ],
)
def test_instructions_are_used_or_missed_for_a_reason(logged, cpu, types, used, missed):
    target, definition = HASWELL.replace("haswell", cpu), product.define([16, 64, 16, *types])
    found = analysis(logged(record(definition, target, machine=ELSEWHERE)))
    (stage,) = (stage for stage in found["stages"] if stage["name"] == "C")
    assert stage["instructions"]["intrinsics"] == used
    assert {name: why for name, why in reasons(found).items() if "vectors" not in name} == missed


def test_scalar_code_is_blamed_on_the_schedule_and_the_nearest_type_is_proposed(logged):
    target = HASWELL.replace("haswell", "cooperlake")
    found = analysis(logged(record(product.define(), target, steps=[], machine=ELSEWHERE)))
    assert reasons(found)["512-bit vectors"] == "schedule"
    (types,) = (x["text"] for x in found["advice"] if "less precision" in x["text"])
    assert "bfloat16 x bfloat16" in types


def test_a_division_that_became_a_multiplication_does_not_bound_its_stage(logged):
    found = analysis(logged(record(softmax.define(), HASWELL, machine=ELSEWHERE)))
    last = found["stages"][-1]
    assert "divisions" not in last["instructions"]["others"] and "cache" in last["bound"]


def test_fma_is_told_of_where_the_stores_are_hotter_than_the_sum():
    dag, cpu = product.define().dag, cpu_for(parse_target(HASWELL), 1)
    marked = MarkedKernel(
        build([KernelSpec(dag, Candidate(FUSED))], cpu).programs[0], replay(dag, FUSED), cpu
    )
    code = instructions_by_region(marked, cpu)
    stores = next(n for n in code if marked.regions[n].stage.name == "C" and not code[n].fma)
    hottest = _hottest_code(marked, Counter([stores]), cpu)[marked.regions[stores].stage]
    assert hottest.fma and hottest.count == code[stores].count


def test_the_log_tells_why_a_rewrite_is_not_used(logged):
    def made(seconds, **search):
        return record(convolution.define(), HASWELL, seconds, machine=ELSEWHERE, **search)

    plain, winograd = {"Y rewritten": "as written"}, {"Y rewritten": "F(2, 3)"}
    folder = logged(made(2e-3, rewrites=False))
    assert reasons(analysis(folder))["winograd"] == "turned off"
    logged(made(1e-3, choices=plain))
    assert reasons(analysis(folder))["winograd"] == "never tried"
    logged(made(1.5e-3, choices=winograd))
    (found,) = (x for x in analysis(folder)["missed"] if x["name"] == "winograd")
    assert found["reason"] == "slower" and "record 3, took 1.50x" in found["detail"]


def test_more_time_is_advised_while_the_log_gains(logged):
    slow = record(product.define([8, 8, 8]), steps=[])

    def tuning(times):
        folder = logged(*(replace(slow, result=Result([seconds])) for seconds in times))
        return [x for x in analysis(folder)["advice"] if x["text"].startswith("Tune on")]

    (gaining,) = tuning([2e-3] * 50 + [1e-3])
    assert "gained 50%" in gaining["text"]
    words = shlex.split(gaining["command"])
    assert words[2:5] == ["FILE.py:product", "--args", "8,8,8,float32,float32,float32"]
    assert not tuning([1e-3] * 50)


def test_a_gpu_kernel_is_estimated_and_tensor_cores_are_explained(logged):
    found = analysis(logged(record(product.define([512, 512, 512]), "cuda")))
    assert not found["measured"] and not found["seconds_measured"]
    assert reasons(found) == {"tensor cores": "target"}
    assert any("-tf32" in each["command"] for each in found["advice"])
    assert sum(stage["share"] for stage in found["stages"]) == pytest.approx(1)


def test_a_failed_record_is_not_run(logged):
    good = record(product.define(), steps=[])
    failed = Result([1e10], ErrorKind.INSTANTIATION, message="no such loop")
    folder = logged(good, replace(good, candidate=Candidate([["AN", 9, 9, 2]]), result=failed))
    text = cli("inspect", "--record", 2, "--show", "analysis", cwd=folder).stdout
    assert "no such loop" in text and "best is record 1" in text


@pytest.mark.parametrize("target", [HASWELL, "llvm -mtriple=aarch64-linux-gnu"])
def test_spills_and_gathers_are_read_from_the_code_that_runs(target):
    cpu, dag = cpu_for(parse_target(target), CPU.threads), product.define([40, 16, 8]).dag

    def hottest(steps):
        module = build([KernelSpec(dag, Candidate(steps))], cpu)
        marked = MarkedKernel(module.programs[0], replay(dag, steps), cpu)
        read = assembly(_with_line_numbers(marked.text), cpu)
        assert _arithmetic(read) == _arithmetic(module.assembly())
        code = instructions_by_region(marked, cpu)
        return code[max(code, key=lambda n: marked.regions[n].work)]

    # A tile of 20 rows has more accumulators than there are registers, and one of 4 has not.
    def rows(count):
        return [["SP", 2, 0, 40, [count], 1], ["RE", 2, [0, 3, 1, 2]], ["AN", 2, 3, 2]]

    small, large = hottest(rows(4)), hottest(rows(20))
    assert small.fma and small.vector_bits == 8 * cpu.vector_bytes
    assert not small.spills and not small.gathers and large.spills
    # The lanes of a vector of rows lie apart in A.
    assert hottest([["RE", 2, [1, 2, 0]], ["AN", 2, 2, 2]]).gathers


def _arithmetic(text):
    return Counter(re.findall(r"^\t(v?f\w+|v\w+ps)\t", text, re.M))
