"""`compile` and `load` at the start of a program: what they keep, and what they share."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from time import time

import numpy as np
import pytest

import tunecli
from tunecli import cache, te
from tunecli.codegen import build
from tunecli.records.reader import LogReader
from tunecli.records.record import Candidate, Result
from tunecli.records.writer import LogWriter
from tunecli.search.tuner import Stop
from tunecli.tuning import run

pytestmark = pytest.mark.usefixtures("reused_workers")

X = np.arange(8, dtype="float32")
WORKLOADS = """
from tunecli import te
def doubled(n=8):
    x = te.placeholder((n or te.var("n"),), name="x")
    return [x, x * 2]
"""
STARTS = """
import numpy, tunecli
for kernel in (
    tunecli.compile("workloads.py:doubled", log="log.json", seconds=60),
    tunecli.compile("workloads.py:doubled", args=(0,), sizes={"n": 8}),
    tunecli.load("log.json"),
):
    assert kernel(numpy.ones(8, "float32")).sum() == 16
"""


def scaling(factor, split=None):
    """Workloads of one name, with other definitions or schedules."""

    def scaled():
        x = te.placeholder((8,), name="x")
        y = te.compute((8,), lambda i: x[i] * factor, name="y")
        if not split:
            return [x, y]
        schedule = te.create_schedule(y.op)
        schedule[y].split(y.op.axis[0], split)
        return schedule, [x, y]

    return scaled


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TUNECLI_CACHE", str(tmp_path / "cache"))
    (tmp_path / "program").mkdir()
    monkeypatch.chdir(tmp_path / "program")
    return tmp_path / "program"


@pytest.fixture
def runs(monkeypatch):
    """The options of each run. One with a budget makes a single trial, however long that takes."""
    seen, tune_tasks = [], run.tune_tasks

    def counted(definitions, options, *rest):
        seen.append(options)
        brief = replace(options, seconds=None, trials=1) if options.seconds else options
        return tune_tasks(definitions, brief, *rest)

    monkeypatch.setattr(run, "tune_tasks", counted)
    return seen


@pytest.fixture
def built(monkeypatch):
    """The steps of each kernel that this process compiles."""
    seen, usual = [], build.build
    monkeypatch.setattr(
        build, "build", lambda x, cpu: seen.append(x[0].candidate.steps) or usual(x, cpu)
    )
    return seen


def test_a_warm_start_needs_no_search_compiler_or_worker_and_leaves_the_log_alone(folder, runs):
    def state():
        return {x: (x.read_bytes(), x.stat().st_mtime_ns) for x in folder.iterdir()}

    (folder / "workloads.py").write_text(WORKLOADS)
    exec(STARTS, {})
    before = state()
    script = f"""
import sys
sys.addaudithook(lambda event, _: event == "subprocess.Popen" and print(event))
import tunecli.codegen.llvm
del tunecli.codegen.llvm.object_code
{STARTS}
slow = "lightgbm", "scipy", "tunecli.search", "tunecli.lower", "tunecli.records.reader"
print(*sys.modules.keys() & slow)"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == []
    assert state() == before


def test_a_first_choice_serves_only_its_own_definition_and_schedule(runs, built):
    for factor, split in [(2, None), (3, None), (3, 2), (3, 4)] * 2:
        np.testing.assert_array_equal(tunecli.compile(scaling(factor, split))(X), X * factor)
    assert len(runs) == len(built) == 4


def test_a_better_record_other_threads_and_another_cpu_get_their_own_code(runs, built):
    workload = scaling(2)
    tunecli.compile(workload, log="log.json", seconds=60, threads=1)
    (record,) = LogReader("log.json")
    better = replace(
        record,
        candidate=Candidate([["SP", 1, 0, 8, [2], 1]]),
        result=Result([1e-12], timestamp=time()),
    )
    LogWriter("log.json").append(replace(better, retiming=None))
    for _ in range(2):
        tunecli.compile(workload, log="log.json", threads=1)
        tunecli.load("log.json", threads=2)
        tunecli.load("log.json", threads=2, target="llvm -mcpu=generic")
    assert built == [record.candidate.steps, *[better.candidate.steps] * 3]


def test_a_cache_whose_entries_were_swapped_is_rebuilt(runs, built):
    for factor in (2, 3):
        tunecli.compile(scaling(factor))
    entries = sorted(cache.folder().iterdir())
    contents = [entry.read_bytes() for entry in entries]
    for entry, content in zip(entries, contents[1:] + contents[:1]):
        entry.write_bytes(content)
    for factor in (2, 3, 2, 3):
        np.testing.assert_array_equal(tunecli.compile(scaling(factor))(X), X * factor)
    assert len(runs) == len(built) == 4


@pytest.mark.parametrize("options", [{}, {"log": "log.json", "seconds": 60}])
def test_of_several_requests_at_once_one_does_the_work(runs, options):
    results = ThreadPoolExecutor(3).map(
        lambda x: tunecli.compile(x, **options)(X), [scaling(2)] * 3
    )
    np.testing.assert_array_equal(list(results), [X * 2] * 3)
    assert len(runs) == 1 and os.listdir() == ["log.json"] * bool(options)


def test_a_budget_that_ends_at_once_still_spares_the_next_start_a_search(folder, monkeypatch):
    monkeypatch.setattr(run, "_GRACE", 0)
    (folder / "workloads.py").write_text(WORKLOADS)
    options = {"args": (0,), "sizes": {"n": (8, 64)}, "log": "log.json", "seconds": 1e-6}
    with pytest.warns(tunecli.TunecliWarning, match="the time ended before"):
        tunecli.compile("workloads.py:doubled", threads=1, **options)
    records = list(LogReader(folder / "log.json"))
    first_choices = {(x.task.key, x.candidate.identity) for x in records if x.result.estimate}
    assert len(first_choices) == 2
    assert first_choices == {(x.task.key, x.candidate.identity) for x in records if x.seconds}
    monkeypatch.delattr(run, "tune_tasks")
    np.testing.assert_array_equal(tunecli.compile("workloads.py:doubled", **options)(X), X * 2)


def test_args_that_are_none_are_no_arguments_as_for_load(folder, runs):
    (folder / "workloads.py").write_text(WORKLOADS)
    assert tunecli.compile("workloads.py:doubled", args=None).inputs[0].shape == (8,)


@pytest.mark.parametrize("log", [None, "log.json"])
def test_a_search_that_is_cut_short_meets_the_first_choice(runs, monkeypatch, log):
    tune_tasks = run.tune_tasks

    def out_of_time(*arguments):
        (report,) = (done := tune_tasks(*arguments)).tasks
        report.stop = Stop.TIME
        return done

    monkeypatch.setattr(run, "tune_tasks", out_of_time)
    kernel = tunecli.compile(scaling(2), log=log, seconds=60, threads=1)
    np.testing.assert_array_equal(kernel(X), X * 2)
    assert [(each.seconds, each.trials) for each in runs] == [(60, None), (None, 0), (None, 1)]
    assert len({each.log for each in runs}) == 1 and os.listdir() == ["log.json"] * bool(log)


def test_what_was_wrong_with_a_log_is_said_at_each_start(folder, runs):
    (folder / "log.json").write_text("not a record\n")
    for _ in range(2):
        with pytest.warns(tunecli.TunecliWarning, match="line 1 of log.json was skipped") as given:
            tunecli.compile(scaling(2), log="log.json")
        assert {warning.filename for warning in given} == {__file__}
