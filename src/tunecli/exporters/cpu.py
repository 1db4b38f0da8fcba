"""A kernel for CPUs as a header, an object file and perhaps a shared library."""

from collections.abc import Sequence
from dataclasses import dataclass

from tunecli.codegen.build import KernelSpec, build
from tunecli.dag.graph import Dag
from tunecli.exporters.binaries import binaries
from tunecli.exporters.dispatcher import CpuVersion
from tunecli.exporters.entries import add_entries
from tunecli.exporters.header import header
from tunecli.exporters.names import ExportInfo, identifiers
from tunecli.exporters.packed import packed_inputs
from tunecli.exporters.status import status_macros
from tunecli.records.record import Candidate
from tunecli.target.cpu import Cpu


@dataclass(frozen=True)
class CpuKernel:
    """A kernel for one target. Only one whose sizes vary has several `schedules`."""

    target: str
    cpu: Cpu
    schedules: Sequence[tuple[Dag, Candidate]]

    @property
    def dag(self) -> Dag:
        return self.schedules[0][0].general


def c_files(kernels: Sequence[CpuKernel], info: ExportInfo) -> dict[str, bytes]:
    """The `kernels` have the same parameters, and are in the order of preference."""
    name, dag = info.name, kernels[0].dag
    wanted = [*(x.name for x in dag.inputs + dag.outputs), *map(str, dag.sizes)]
    names = identifiers(wanted, taken=status_macros(name))
    modules = [
        build([KernelSpec(*x, f"{name}_body{n}") for n, x in enumerate(each.schedules)], each.cpu)
        for each in kernels
    ]
    layouts, versions = packed_inputs(modules), []
    for kernel, module, packed in zip(kernels, modules, layouts):
        versions.append(CpuVersion(kernel.target, kernel.cpu, module.programs))
        add_entries(versions[-1], kernel.dag, module.values, packed, names)
    files, remarks = binaries(name, versions)
    packed_bytes = {n: max(packed[n].bytes for packed in layouts) for n in layouts[0]}
    return {f"{name}.h": header(dag, packed_bytes, info, names, remarks).encode(), **files}
