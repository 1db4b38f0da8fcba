"""Records in Ansor's style through every part that takes them. TVM's own corpus gets the same
checks where it is at hand."""

import json
import re

import numpy as np
import pytest

import tunecli
from commands import cli, cli_json
from support import ROOT, emulated_mismatch, gpu_binary, mismatch
from tunecli.frontend.loader import load_workloads
from tunecli.measure.cuda.assembler import spilled_bytes
from tunecli.records.line import record_line
from tunecli.records.reader import LogReader
from tunecli.records.steps import replay, steps_of
from tunecli.reference.case import make_case
from tunecli.target.gpu import typical_gpu

FOLDER = ROOT / "tests" / "data" / "ansor"
WORKLOADS, CPU_LOG, GPU_LOG = FOLDER / "workloads.py", FOLDER / "llvm.json", FOLDER / "cuda.json"


def each_record(log):
    return pytest.mark.parametrize("record", list(LogReader(log)), ids=lambda r: r.task.name)


def dag_for(record):
    name, arguments = record.task.call
    (workload,) = load_workloads(f"{WORKLOADS}:{name}")
    return workload.define_from_key(arguments).dag


def test_the_records_use_every_step():
    kinds = {step[0] for record in LogReader(CPU_LOG, GPU_LOG) for step in record.candidate.steps}
    assert " ".join(sorted(kinds)) == "AN CA CHR CHW CI CR FFSP FSP FU PR RE RF SA SP"


@pytest.mark.parametrize("log", [CPU_LOG, GPU_LOG], ids=["llvm", "cuda"])
def test_every_version_is_read_whole_and_keeps_its_meaning(log):
    originals = list(map(json.loads, log.read_text().splitlines()))
    for record, original in zip(LogReader(log), originals, strict=True):
        written, task = json.loads(record_line(record)), original["i"][0]
        assert written["i"][0][: len(task)] == task and written["r"] == original["r"]
        assert steps_of(replay(dag_for(record), record.candidate.steps)) == original["i"][1][1]


@each_record(CPU_LOG)
def test_schedules_for_a_cpu_give_numpys_result(record):
    assert mismatch(dag_for(record), record.candidate.steps, record.candidate.layout) is None


@each_record(GPU_LOG)
def test_schedules_for_a_gpu_give_numpys_result_and_assemble(record):
    dag = dag_for(record)
    binary = gpu_binary(dag, record.candidate.steps)
    assert emulated_mismatch(binary, make_case(dag)) is None
    assert not spilled_bytes(binary.ptx, typical_gpu(80))


def test_the_loop_state_has_ansors_names_and_places():
    record, *_ = LogReader(GPU_LOG)
    state = replay(dag_for(record), record.candidate.steps)
    names = [stage.name for stage in state.stages]
    assert names == ["A", "A.shared", "B", "B.shared", "C.local", "C"]
    _, shared, _, _, local, output = state.stages

    def loops(stage):
        return [(loop.name, loop.annotation) for loop in stage.loops]

    assert loops(output) == [
        ("i.0@j.0@", 5),
        ("i.1@j.1@", 4),
        ("i.2@j.2@", 6),
        ("i.3", 0),
        ("j.3", 0),
    ]
    assert loops(shared) == [("ax0@ax1@.0.0", 0), ("ax0@ax1@.0.1", 6), ("ax0@ax1@.1", 2)]
    assert (local.attach_point.stage, local.attach_point.loop.name) == (output, "i.2@j.2@")
    assert (shared.attach_point.stage, shared.attach_point.loop.name) == (local, "r.0")


def test_a_log_loads_with_its_workload_file():
    kernel = tunecli.load(CPU_LOG, workload=f"{WORKLOADS}:layer")
    x, w, bias = (np.ones(parameter.shape, "float32") for parameter in kernel.inputs)
    np.testing.assert_array_equal(kernel(x, w, bias), x @ w.T + bias)


def test_a_log_replays_with_its_workload_file(reused_workers):
    (replayed,) = cli_json("replay", CPU_LOG, "--record", 1, "--workload", WORKLOADS)["records"]
    assert replayed["measured"] and replayed["recorded_seconds"] == pytest.approx(2.25e-6)


def test_a_pasted_record_with_a_hashed_key_decodes_with_and_without_a_definition(tmp_path):
    record = json.loads(GPU_LOG.read_text().splitlines()[1])
    record["i"][0][0] = f'["{"5e" * 16}"]'
    pasted = re.sub(r'"(\w[^"]*)"', "\u201c\\1\u201d", json.dumps(record).replace('\\"', '"'))
    (log := tmp_path / "pasted.json").write_text(f"{pasted}\n\n{pasted}\n")
    assert cli_json("inspect", log)["records"] == 2
    shown = " ".join(cli("inspect", log, "--record", 1).stdout.split())
    assert '["AN", 2, 0, 6] bind loop 0 of stage 2 to threadIdx.x' in shown
    assert "warp size 32" in shown
    definition = "--workload", f"{WORKLOADS}:row_norms", "--args", "8,48"
    loops = cli("inspect", log, "--best", "--show", "loops", *definition).stdout
    assert "threadIdx.x for r.1 in range(32):" in loops
