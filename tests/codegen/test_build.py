"""One module holds many kernels, under the names that the caller gives them."""

import pytest

from support import CPU, emulated_mismatch, matmul
from tunecli.codegen.build import KernelSpec, build
from tunecli.codegen.listing import listing
from tunecli.dag.tensor import dag_of
from tunecli.lower.verifier import verify
from tunecli.measure.cpu.runner import CpuRunner
from tunecli.records.record import Candidate, Layout
from tunecli.reference.case import make_case
from tunecli.target.gpu import typical_gpu

CACHED = [["CHR", 0, "shared", [2]], ["SP", 3, 1, 0, [8], 1], ["CA", 1, 3, 0]]


def kernels(annotation, *symbols):
    """All have a packer, scratch and an outlined loop on a CPU, and shared memory on a GPU."""
    steps = [*CACHED, ["RE", 3, [0, 1, 3, 2]], ["AN", 3, 0, annotation]]
    return [
        KernelSpec(
            dag_of(matmul(5, 6 + n, 16, layout_free=True)), Candidate(steps, Layout(2)), name
        )
        for n, name in enumerate(symbols)
    ]


def test_kernels_share_an_object_file():
    specs = kernels(3, "first", "second")
    module = build(specs, CPU, verify)
    for position, spec in enumerate(specs):
        compiled = module.compiled(position)
        assert (compiled.symbol, compiled.code) == (spec.symbol, module.code) and compiled.packers
        assert CpuRunner(make_case(spec.dag), CPU).check(compiled)


def test_kernels_share_ptx():
    specs = kernels(5, "first", "second")
    module = build(specs, typical_gpu(80), verify)
    for position, spec in enumerate(specs):
        compiled = module.compiled(position)
        assert [launch.entry for launch in compiled.launches] == [f"{spec.symbol}0"]
        assert emulated_mismatch(compiled, make_case(spec.dag)) is None


@pytest.mark.parametrize("symbols", [("f", "f"), ("f", "g() {"), ("1st",)])
def test_a_symbol_that_is_taken_or_malformed_is_refused(symbols):
    with pytest.raises(ValueError, match="is taken twice, or is no C identifier"):
        build(kernels(3, *symbols), CPU)


def test_the_ir_is_listed_after_each_pass():
    parts = listing(*kernels(3, "f"), CPU, "passes").split("\n\n# ")
    after = {part.split()[2 if part[0] == "#" else 1].rstrip(":"): part for part in parts}
    assert "B.packed[r, j.0 * 8 + j.1]" in after["build_nests"]
    assert "B.packed[j.0 * 48 + r * 8 + j.1]" in after["flatten"]
    assert after["hoist_reciprocals"].endswith("no change")
    assert list(after)[-2:] == ["vectorize", "merge_strided_stores"]
