"""From a workload with sizes to a log, and from that to a callable and to files."""

import ctypes
import json
import pickle
import shutil

import numpy as np
import pytest

import tunecli
from commands import cli, cli_json
from support import CPU
from tunecli import CheckError, WorkloadError, ops, te, workload
from tunecli.backends.cpu import CpuDevice
from tunecli.backends.cuda import CudaDevice
from tunecli.choices import Chooser
from tunecli.codegen.compiled import KernelLaunch
from tunecli.codegen.dispatch import nearest
from tunecli.dag.serial import dag_from_json, dag_to_json
from tunecli.exporters.names import ExportInfo
from tunecli.frontend.loader import load_workloads
from tunecli.frontend.tuned_sizes import at_sizes
from tunecli.lower import tails
from tunecli.records.record import Candidate
from tunecli.runtime.cuda.context import Emulation
from tunecli.stopwatch import Stopwatch
from tunecli.target.host import this_host
from tunecli.target.target import Target
from tunecli.validation.awkward_sizes import around_tiles
from tunecli.validation.checker import Checker

SOURCE = """
from tunecli import ops, te, workload

@workload
def layer():
    X, W = te.placeholder((te.var("n"), 40), name="X"), te.placeholder((48, 40), name="W")
    return [X, W, ops.dense(X, W)]
"""
RNG = np.random.default_rng(0)
WEIGHTS = RNG.standard_normal((48, 40), "float32")


@workload
def layer(columns=48, terms=40):
    X, W = (
        te.placeholder((te.var("n"), terms), name="X"),
        te.placeholder((columns, terms), name="W"),
    )
    return [X, W, ops.dense(X, W)]


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sizes")
    (folder / "layer.py").write_text(SOURCE)
    report = cli_json(
        "tune", "layer.py", "--size", "n=1,16", "--size", "n=100", "--trials", 6, cwd=folder
    )
    return folder / "records.json", report


def test_a_log_has_a_task_for_each_value_and_gives_one_kernel(tuned):
    log, report = tuned
    assert [task["sizes"] for task in report["tasks"]] == [{"n": 1}, {"n": 16}, {"n": 100}]
    assert not any(task["errors"] for task in report["tasks"])
    kernel = pickle.loads(pickle.dumps(tunecli.load(log, "layer").bind(W=WEIGHTS)))
    for n in (0, 1, 7, 16, 45, 333):
        x = RNG.standard_normal((n, 40), "float32")
        np.testing.assert_allclose(kernel(x), x @ WEIGHTS.T, atol=1e-4)


@pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler to link with")
def test_exported_functions_take_the_sizes_as_arguments(tuned, tmp_path):
    (exported,) = tunecli.export(tuned[0], output=tmp_path)
    header, library = (tmp_path / "layer.h").read_text(), ctypes.CDLL(str(tmp_path / "liblayer.so"))
    assert len(exported.versions) == 3
    assert "int layer(const float *X, const float *W, float *T_matmul_NT, int64_t n);" in header
    packed = np.zeros(int(header.split("_BYTES ")[1].split()[0]), "uint8")
    library.layer_pack_W(WEIGHTS.ctypes, packed.ctypes)
    for n in (0, 1, 2, 7, 16, 45, 333):
        x, size = RNG.standard_normal((n, 40), "float32"), ctypes.c_int64(n)
        plain, fast, given = np.full((3, n, 48), np.nan, "float32")
        workspace = np.zeros(library.layer_workspace_bytes(size, 2), "uint8")
        assert library.layer(x.ctypes, WEIGHTS.ctypes, plain.ctypes, size) == 0
        assert library.layer_packed(x.ctypes, packed.ctypes, fast.ctypes, size) == 0
        assert not library.layer_with(
            x.ctypes, packed.ctypes, given.ctypes, size, workspace.ctypes, 2
        )
        np.testing.assert_allclose([plain, fast, given], [x @ WEIGHTS.T] * 3, atol=1e-4)
    assert [library.layer(None, None, None, ctypes.c_int64(n)) for n in (-1, 2**31)] == [2, 2]


def test_exported_ptx_is_launched_by_its_formulas():
    device = CudaDevice.of(Target("cuda"), None, False)
    graphs = [each.dag for each in at_sizes([layer.define()], {"n": (1, 32)})]
    versions = [(dag, device.space(dag).derive(Chooser()).candidate({})) for dag in graphs]
    files = device.export(versions, ExportInfo("f", "f()", "cuda"))
    description, x = json.loads(files["f.json"]), RNG.standard_normal((37, 40), "float32")

    def value(formula, n=37):
        return eval(str(formula), {"n": n})

    assert all(map(value, description["requirements"]))
    assert not all(value(each, -1) for each in description["requirements"])
    for version in description["versions"]:
        context, result = Emulation(), np.zeros((37, 48), "float32")
        buffers = [context.allocate(value(each["bytes"])) for each in version["buffers"]]
        context.upload(buffers[0], x)
        context.upload(buffers[1], WEIGHTS)
        for kernel in version["kernels"]:
            launch = KernelLaunch(
                **kernel | {"grid": tuple(map(value, kernel["grid"]))}, sizes=(37,)
            )
            context.launch(context.load(files["f.ptx"].decode()), launch, buffers)
        context.download(result, buffers[2])
        np.testing.assert_allclose(result, x @ WEIGHTS.T, atol=1e-4)


def test_without_values_some_are_picked_and_named():
    with pytest.warns(
        tunecli.TunecliWarning, match="n = 1; n = 16; n = 128; n = 512; choose other"
    ):
        picked = at_sizes([layer.define((1280, 640))], None)
    assert [each.dag.values for each in picked] == [(1,), (16,), (128,), (512,)]


@pytest.mark.parametrize(
    ("sizes", "words"),
    [
        ({"m": 4}, "no size named 'm'"),
        ({"n": 0}, "integers from 1 up"),
        ({"n": 2**31}, "n is not from 0 to its limit"),
        ({"n": range(1, 100)}, "99 combinations of sizes; the limit is 64"),
    ],
)
def test_values_that_cannot_be_tuned_for_are_refused(sizes, words):
    with pytest.raises(WorkloadError, match=words):
        tunecli.tune(layer, sizes=sizes)


def test_a_stored_definition_keeps_its_sizes():
    (definition,) = at_sizes([layer.define()], {"n": 5})
    data = json.loads(json.dumps(dag_to_json(definition.dag)))
    again = dag_from_json(data)
    assert (again.inputs[0].shape, dag_to_json(again)) == ((5, 40), data)
    assert again.general.inputs[0].varies


def test_a_call_goes_to_the_nearest_version_with_a_leaning_upwards():
    points = [(1,), (16,), (128,)]
    assert [nearest(points, [n]) for n in (0, 1, 2, 3, 16, 31, 33, 10**6)] == [
        0,
        0,
        0,
        1,
        1,
        1,
        2,
        2,
    ]


def test_a_kernel_that_is_right_only_at_its_own_size_fails_the_check(monkeypatch):
    (definition,) = at_sizes([layer.define()], {"n": 12})
    steps = [["SP", 2, 0, 12, [4], 1], ["RE", 2, [0, 2, 3, 1]]]
    checker = Checker(definition, CpuDevice(Target("llvm"), CPU, this_host()), Stopwatch())
    checker.prepare(0)
    setup = checker.trial_setup(candidate := Candidate(steps))
    assert around_tiles(definition.dag, candidate) == [2, 3, 5, 7]
    assuming = tails._assuming
    # Each ragged version of the tile takes itself to have one row less.
    monkeypatch.setattr(tails, "_assuming", lambda s, b, v, *x: assuming(s, b, v + (v > -4), *x))
    binary = setup.builder.make().build(candidate)
    setup.runner.make().check(binary)
    with pytest.raises(CheckError, match=r"at the sizes \[1\]"):
        setup.extra_runners[0].make().check(binary)


def test_a_record_printed_as_python_keeps_its_sizes(tuned, tmp_path):
    (path := tmp_path / "printed.py").write_text(
        cli("inspect", tuned[0], "--record", 1, "--show", "python").stdout
    )
    (printed,) = load_workloads(str(path))
    assert [size.name for size in printed.define().dag.sizes] == ["n"]
