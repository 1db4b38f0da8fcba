"""A model for a CPU as a header, an object file, its weights and perhaps a shared library."""

from tunecli.codegen.model.program import ModelProgram
from tunecli.exporters.cpu import binaries
from tunecli.exporters.folder import Content
from tunecli.exporters.model.entries import module_text
from tunecli.exporters.model.header import header
from tunecli.exporters.model.weights import WeightsFile
from tunecli.exporters.names import ExportInfo
from tunecli.models.plan import Plan
from tunecli.target.cpu import Cpu


def model_c_files(
    plan: Plan, program: ModelProgram, packed: memoryview, cpu: Cpu, info: ExportInfo
) -> dict[str, Content]:
    name, weights = info.name, WeightsFile(packed)
    files, remarks = binaries(name, module_text(name, program, weights, cpu), program.lowered, cpu)
    return {
        f"{name}.h": header(plan, info, weights.size, remarks).encode(),
        f"{name}.weights": weights.pieces,
        **files,
    }
