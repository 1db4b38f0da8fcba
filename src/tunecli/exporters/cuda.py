"""A GPU kernel as PTX, and as JSON that says how to launch it."""

import json
from collections.abc import Sequence
from typing import Any

from tunecli.codegen.build import KernelSpec, build
from tunecli.codegen.compiled import Compiled
from tunecli.codegen.dispatch import RULE
from tunecli.dag.graph import Dag
from tunecli.dag.sizes import requirements
from tunecli.exporters.formulas import FormulaWriter
from tunecli.exporters.names import MARK, ExportInfo
from tunecli.lower.cuda.launch import ALIGNMENT
from tunecli.lower.program import Program
from tunecli.records.record import Candidate
from tunecli.target.gpu import Gpu

LAUNCHING = (
    "Launch the kernels in order, on one stream. Each takes pointers to the buffers at the "
    "positions that it lists. Launch it with its dynamic_shared_bytes; if they are not 0, first "
    "set its CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES to them."
)
_WITH_SIZES = (
    "Each kernel also takes all the sizes, as 64-bit integers, and is skipped if its grid has a 0. "
    "Formulas are in Python's syntax. Every version is right wherever the requirements hold. "
    + RULE
)


def ptx_files(
    versions: Sequence[tuple[Dag, Candidate]], gpu: Gpu, info: ExportInfo
) -> dict[str, bytes]:
    dag = versions[0][0].general
    symbols = [f"version{n}_kernel" for n in range(len(versions))] if dag.sizes else ["kernel"]
    module = build([KernelSpec(*each, symbol) for each, symbol in zip(versions, symbols)], gpu)
    writer = FormulaWriter(dag.sizes)
    parts = [_version(dag, x, module.compiled(n), writer) for n, x in enumerate(module.programs)]
    description: dict[str, Any] = {
        "comment": " ".join([f"{MARK}.", LAUNCHING, *([_WITH_SIZES] if dag.sizes else [])]),
        "workload": info.title,
        "target": info.target,
        "host": info.host,
        "alignment": ALIGNMENT,
    }
    if dag.sizes:
        description["sizes"] = writer.names
        description["requirements"] = writer.conditions(requirements(dag))
        description["versions"] = [
            {"tuned_for": list(values), **part} for values, part in zip(module.values, parts)
        ]
    else:
        description |= parts[0]
    return {
        f"{info.name}.ptx": f"// {MARK}\n{module.compiled().ptx}".encode(),
        f"{info.name}.json": json.dumps(description, indent=2).encode() + b"\n",
    }


def _version(
    dag: Dag, program: Program, binary: Compiled, formulas: FormulaWriter
) -> dict[str, Any]:
    roles = ["input"] * len(dag.inputs) + ["output"] * len(dag.outputs)
    buffers = [
        {
            "name": buffer.name,
            "role": roles[n] if n < len(roles) else "scratch",
            "dtype": buffer.dtype.value,
            "shape": formulas.all((buffer if n < len(roles) else buffer.flat).lengths),
            "bytes": formulas.of(size),
        }
        for n, (buffer, size) in enumerate(zip(program.buffers, binary.formulas.buffer_bytes))
    ]
    return {"buffers": buffers, "kernels": launches(binary, formulas)}


def launches(binary: Compiled, formulas: FormulaWriter) -> list[dict[str, Any]]:
    return [
        {name: x for name, x in vars(launch).items() if name != "sizes"}
        | {"grid": formulas.all(grid)}
        for launch, grid in zip(binary.launches, binary.formulas.grids)
    ]
