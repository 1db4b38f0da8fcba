"""A model for CPUs as a header, an object file, its weights and perhaps a shared library."""

from collections.abc import Sequence
from dataclasses import dataclass

from tunecli.codegen.model.program import ModelProgram
from tunecli.exporters.binaries import binaries
from tunecli.exporters.dispatcher import CpuVersion
from tunecli.exporters.folder import Content
from tunecli.exporters.model.entries import add_entries
from tunecli.exporters.model.header import header
from tunecli.exporters.model.weights import WeightsFile
from tunecli.exporters.names import ExportInfo
from tunecli.models.plan import Plan
from tunecli.target.cpu import Cpu


@dataclass(frozen=True)
class CpuProgram:
    """A model for one target."""

    target: str
    cpu: Cpu
    program: ModelProgram


def model_c_files(
    plan: Plan, programs: Sequence[CpuProgram], packed: memoryview, info: ExportInfo
) -> dict[str, Content]:
    """The `programs` share the `packed` weights, and are in the order of preference."""
    name, weights, versions = info.name, WeightsFile(packed), []
    for each in programs:
        versions.append(CpuVersion(each.target, each.cpu, each.program.lowered))
        add_entries(versions[-1], name, each.program, weights)
    files, remarks = binaries(name, versions)
    return {
        f"{name}.h": header(plan, info, weights.size, remarks).encode(),
        f"{name}.weights": weights.pieces,
        **files,
    }
