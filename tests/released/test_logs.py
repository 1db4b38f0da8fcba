"""A log that a release wrote opens whole, verifies, loads and resumes.

Only commands, public functions and the logs' own text are used, so these tests also run against
the release itself.
"""

import json
import math
import shutil
from pathlib import Path

import numpy as np
import pytest

import tunecli
from commands import cli, cli_json

pytestmark = pytest.mark.usefixtures("reused_workers")

TESTS = Path(__file__).parent.parent
OWN = TESTS / "data" / "released"
LOGS = {
    f"{origin}-{path.parent.name}-{path.stem}": path
    for origin, folder in {"own": OWN, "shared": TESTS.parent.parent / "shared/released"}.items()
    for path in sorted(folder.glob("*/*.json"))
}
each_log = pytest.mark.parametrize("log", LOGS.values(), ids=LOGS)

NOTE = "# tunecli "
HASWELL = "llvm -mcpu=haswell"


def softmax(x):
    return np.exp(x) / np.exp(x).sum(axis=-1, keepdims=True)


def gelu(x):
    return x / 2 * (1 + np.vectorize(math.erf)(x / math.sqrt(2)))


FORMULAS = {
    "attention": lambda q, k, v: softmax(q @ k.mT / math.sqrt(q.shape[-1])) @ v,
    "byte_product": np.matmul,
    "dense_gelu": lambda x, w, bias: gelu(x @ w.T + bias),
    "dense_in_lanes": lambda x, w: x @ w.T,
    "dense_int8": lambda x, w: x @ w.T,
    "linear_relu": lambda x, w: np.maximum(x @ w.T, 0),
    "matmul": np.matmul,
    "product": np.matmul,
    "softmax": softmax,
    "sums_of_squares": lambda x: (x * x).sum(axis=1),
    "tiled_matmul": np.matmul,
    "unit_rows": softmax,
}


def records_in(log):
    return [json.loads(line) for line in log.read_text().splitlines() if line[0] != "#"]


def notes_in(log, kind):
    lines = log.read_text().splitlines()
    notes = (json.loads(line.removeprefix(NOTE)) for line in lines if line.startswith(NOTE))
    return [note for note in notes if note["note"] == kind]


def key_of(record):
    return record["i"][0][0]


def steps_of(record):
    return record["i"][1][1]


def failed_in(log):
    return [number for number, record in enumerate(records_in(log), 1) if record["r"][1]]


def test_our_own_logs_have_every_hint_and_a_packed_weight():
    records = [record for log in OWN.glob("cf5c9b2/*.json") for record in records_in(log)]
    hints = {step[3] for record in records for step in steps_of(record) if step[0] == "PR"}
    names = ("pack", "lanes", "prefetch", "widen", "double_buffer", "library$cblas")
    assert hints >= {f"tunecli.{name}" for name in names}
    assert any(record["i"][0][4] == 2 for record in records)


@each_log
def test_it_opens_whole(log, tmp_path):
    done = cli("inspect", log, "--output", "copy.json", "--json", cwd=tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
    summary, records = json.loads(done.stdout), records_in(log)
    assert (summary["records"], summary["skipped"]) == (len(records), [])
    assert len(summary["tasks"]) == len(notes_in(log, "task"))
    # The copy is written from what was read, so it lacks whatever the reader dropped.
    copy = tmp_path / "copy.json"
    assert records_in(copy) == records
    for kind in ("task", "trial"):
        assert sorted(notes_in(copy, kind), key=str) == sorted(notes_in(log, kind), key=str)
    raced = [min(map(min, note["costs"].values())) for note in notes_in(log, "retiming")]
    assert raced == [task["best_seconds"] for task in summary["tasks"] if task["best_seconds"]]


@each_log
def test_it_verifies(log):
    failed = failed_in(log)
    verified = cli_json("verify", log, "--all", status=1 if failed else 0)
    assert verified["checked"] == len(records_in(log))
    assert [each["record"] for each in verified["failed"]] == failed


@each_log
@pytest.mark.filterwarnings("ignore::tunecli.TunecliWarning")  # It was tuned for another device.
def test_it_loads_and_gives_numpys_results(log):
    rng = np.random.default_rng(0)
    for key in dict.fromkeys(map(key_of, records_in(log))):
        name, *args = json.loads(key)
        kernel = tunecli.load(log, name, args=args)
        inputs = {}
        for each in kernel.inputs:
            is_float = each.dtype.startswith("float")
            values = (
                rng.uniform(-1, 1, each.shape) if is_float else rng.integers(256, size=each.shape)
            )
            inputs[each.name] = values.astype(each.dtype)
        expected = FORMULAS[name](*(array.astype("float64") for array in inputs.values()))
        tolerance = 1e-5 * np.abs(expected).max() if is_float else 0
        first, *others = inputs
        bound = kernel.bind(**{name: inputs[name] for name in others})
        for result in (kernel(*inputs.values()), bound(inputs[first])):
            np.testing.assert_allclose(result, expected, rtol=0, atol=tolerance)


def workload_file(folder, shown):
    """The definition of a record that `--show python` has printed, under the name and arguments
    that it was tuned with, and without its schedule."""
    name, *args = json.loads(shown["key"])
    definitions, _, function = shown["listing"].rpartition("@workload")
    tensors = function.partition("return s, ")[2]
    path = folder / f"{name}_{shown['record']}.py"
    path.write_text(
        f"{definitions}@workload(sizes=[{tuple(args)}])\ndef {name}(*args):\n    return {tensors}"
    )
    return path


@each_log
def test_it_resumes_on_another_machine(log, tmp_path):
    copy, earlier = Path(shutil.copy(log, tmp_path)), records_in(log)
    best = cli_json("inspect", log, "--best", "--show", "python")["shown"]
    winners = [earlier[each["record"] - 1] for each in best]
    files = [workload_file(tmp_path, {**x, "key": key_of(r)}) for x, r in zip(best, winners)]
    on_gpu = earlier[0]["i"][0][1].startswith("cuda")
    # Either stores one more record of each task.
    target, trials = ("cuda", 0) if on_gpu else ("llvm -num-cores=1,cblas", len(files))
    done = cli("tune", *files, "--log", copy, "--target", target, "--trials", trials)
    assert done.returncode == 0, done.stderr
    assert copy.read_bytes().startswith(log.read_bytes()) and failed_in(copy) == failed_in(log)
    added = records_in(copy)[len(earlier) :]
    assert list(map(key_of, added)) == list(map(key_of, winners))
    if on_gpu:  # Estimates belong to no machine, so these are the same tasks.
        assert done.stderr.count("resuming after") == len(winners)
        assert not any(steps_of(record) in map(steps_of, earlier) for record in added)
    else:
        assert list(map(steps_of, added)) == list(map(steps_of, winners))
    digests = {note["digest"] for note in notes_in(log, "task")}
    digests |= {note["variant"] for note in notes_in(log, "variant")}
    assert {note["digest"] for note in notes_in(copy, "task")} <= digests


@pytest.fixture(scope="module")
def this_machine(tmp_path_factory):
    """As a task's note describes it."""
    log = tmp_path_factory.mktemp("machine") / "records.json"
    options = "--target", HASWELL, "--threads", 2, "--trials", 1, "--require-device"
    done = cli("tune", f"{OWN}/workloads.py:product", "--log", log, *options)
    if "measuring it needs" in done.stderr:
        pytest.skip(f"this machine cannot run {HASWELL}")
    return notes_in(log, "task")[0]["machine"]


def resumed_here(name, machine, folder, *arguments):
    """Resumes a copy of a log in which only the machine has been replaced."""
    log, copy = OWN / "cf5c9b2" / name, folder / name
    old, new = notes_in(log, "task")[0]["machine"], machine
    text = log.read_text().replace(*(json.dumps(x, separators=(",", ":")) for x in (old, new)))
    copy.write_text(text)
    done = cli("tune", *arguments, "--log", copy, "--threads", 2, "--json")
    assert done.returncode == 0 and copy.read_text().startswith(text)
    return done, records_in(log), records_in(copy)


def test_a_search_resumes_on_the_same_machine(this_machine, tmp_path):
    arguments = f"{OWN}/workloads.py:byte_product", "--target", f"{HASWELL},cblas", "--trials", 2
    done, before, after = resumed_here("cpu.json", this_machine, tmp_path, *arguments)
    assert "resuming after 4 records" in done.stderr and len(after) == len(before) + 2
    assert not any(steps_of(record) in map(steps_of, before) for record in after[-2:])


def test_an_exhausted_template_stays_so_on_the_same_machine(this_machine, tmp_path):
    arguments = f"{OWN}/workloads.py:sums_of_squares", "--target", HASWELL
    done, before, after = resumed_here("template.json", this_machine, tmp_path, *arguments)
    (task,) = json.loads(done.stdout)["tasks"]
    assert (task["stopped"], task["trials"], after) == ("exhausted", 0, before)
    assert task["knobs"] == {"group": 8, "rows": [-1, 2]}
