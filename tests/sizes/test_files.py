"""Sizes in the files that users write, and in those that tunecli writes for them."""

import json

import pytest

from tunecli import WorkloadError, ops, te, workload
from tunecli.backends.cuda import CudaDevice
from tunecli.choices import Chooser
from tunecli.dag.sizes import fixed_at
from tunecli.exporters.names import ExportInfo
from tunecli.frontend.knobs import Config
from tunecli.target.target import Target


def test_sizes_with_no_name_are_distinct_and_the_same_at_each_run():
    @workload
    def transposed():
        X = te.placeholder([te.var() for _ in range(2)], name="X")
        return [X, ops.transpose(X)]

    for _ in range(2):
        assert [size.name for size in transposed.define().dag.sizes] == ["size0", "size1"]
    with pytest.raises(WorkloadError, match="a size needs a name"):
        te.var()


def test_a_length_that_varies_is_split_by_powers_of_two():
    n = te.var("n")
    Y = te.compute((n,), lambda i: i)
    for axis in (n, n + 2, Y.op.axis[0], te.reduce_axis((0, n)), Config.axis(n)):
        Config(chooser := Chooser()).define_split("tile", axis)
        assert [len(domain) for domain in chooser.domains.values()] == [9]


def test_the_formulas_of_exported_ptx_are_python_at_any_size():
    @workload
    def doubled():
        X = te.placeholder((te.var("in"), te.var("m")), name="X")
        return [X, X * 2]

    dag = fixed_at(doubled.define().dag, {"in": 4, "m": 4})
    device = CudaDevice.of(Target("cuda"), None, False)
    version = (dag, device.space(dag).derive(Chooser()).candidate({}))
    description = json.loads(device.export([version], ExportInfo("f", "f()", "cuda"))["f.json"])
    sizes = dict.fromkeys(description["sizes"], 0)
    assert all(eval(formula, sizes) for formula in description["requirements"])
