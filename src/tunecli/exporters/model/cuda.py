"""A model for a GPU as PTX, its weights, and JSON that says how to launch it."""

import json
from typing import Any

from tunecli.codegen.build import Module
from tunecli.codegen.dispatch import RULE
from tunecli.codegen.model.arena import ArenaBlock
from tunecli.codegen.model.program import LinkedCall, ModelProgram, Place, Transfer, Weight
from tunecli.exporters.cuda import LAUNCHING, launches
from tunecli.exporters.folder import Content
from tunecli.exporters.formulas import FormulaWriter
from tunecli.exporters.model.weights import HEADING_BYTES, WeightsFile
from tunecli.exporters.names import MARK, ExportInfo
from tunecli.lower.cuda.launch import ALIGNMENT
from tunecli.models.plan import Plan
from tunecli.target.gpu import Gpu

_RUNNING = (
    "Upload the whole file of weights. In the arena, each block starts where the highest of those "
    "beneath it ends, or at 0. Make the calls in order: the copies before, the kernels of the "
    "version's layer on the version's buffers, and the copies after."
)
_WITH_SIZES = (
    "Formulas are in Python's syntax, and hold wherever the requirements do. A call gives the "
    "sizes of its layer. Each kernel also takes those, as 64-bit integers, and is skipped if its "
    "grid has a 0. " + RULE
)


def model_ptx_files(
    plan: Plan, program: ModelProgram, packed: memoryview, gpu: Gpu, info: ExportInfo
) -> dict[str, Content]:
    name, weights, writer = info.name, WeightsFile(packed), _Describer(program)
    roles = [(x, "input") for x in plan.inputs] + [(x, "output") for x in plan.outputs]
    description = {
        "comment": " ".join([f"{MARK}.", _RUNNING, LAUNCHING, *[_WITH_SIZES] * bool(plan.sizes)]),
        "model": info.title,
        "target": info.target,
        "alignment": ALIGNMENT,
        "sizes": writer.formulas.names,
        "requirements": writer.formulas.conditions(program.requirements),
        "arrays": [writer.array(n, *role) for n, role in enumerate(roles)],
        "weights": {"file": f"{name}.weights", "bytes": weights.size},
        "blocks": writer.blocks(),
        "layers": writer.layers(),
        "calls": list(map(writer.call, program.calls)),
    }
    return {
        f"{name}.ptx": f"// {MARK}\n{Module(tuple(program.lowered), gpu).assembly()}".encode(),
        f"{name}.json": json.dumps(description, indent=2).encode() + b"\n",
        f"{name}.weights": weights.pieces,
    }


class _Describer:
    def __init__(self, program: ModelProgram) -> None:
        self._program, self.formulas = program, FormulaWriter(program.sizes)
        self._blocks = {block: n for n, block in enumerate(program.arena.beneath)}

    def array(self, position: int, name: str, role: str) -> dict[str, Any]:
        tensor = self._program.arrays[position]
        shape = self.formulas.all(tensor.lengths)
        return {"name": name, "role": role, "dtype": tensor.dtype.value, "shape": shape}

    def blocks(self) -> list[dict[str, Any]]:
        return [
            {"bytes": self.formulas.of(block.bytes), "beneath": [self._blocks[x] for x in beneath]}
            for block, beneath in self._program.arena.beneath.items()
        ]

    def layers(self) -> dict[str, Any]:
        found = {}
        for symbol, kernel in self._program.kernels.items():
            own = FormulaWriter(kernel.compiled.formulas.sizes)
            found[symbol] = {"sizes": own.names, "kernels": launches(kernel.compiled, own)}
        return found

    def call(self, linked: LinkedCall) -> dict[str, Any]:
        versions = [
            {
                "tuned_for": version.point,
                "layer": version.kernel.compiled.symbol,
                "buffers": list(map(self._place, version.places)),
            }
            for version in linked.versions
        ]
        return {
            "sizes": self.formulas.all(linked.call.sizes),
            "before": list(map(self._transfer, linked.before)),
            "versions": versions,
            "after": list(map(self._transfer, linked.after)),
        }

    def _transfer(self, transfer: Transfer) -> dict[str, Any]:
        source, target = self._place(transfer.source), self._place(transfer.target)
        return {"from": source, "to": target, "bytes": self.formulas.of(transfer.bytes)}

    def _place(self, place: Place) -> dict[str, Any]:
        memory, offset = place.memory, place.offset
        if isinstance(memory, Weight):
            offset += HEADING_BYTES + self._program.weights[memory]
            return {"in": "weights", "offset": self.formulas.of(offset)}
        if isinstance(memory, ArenaBlock):
            kind, number = "blocks", self._blocks[memory]
        else:
            kind, number = "arrays", self._program.arrays.index(memory)
        return {"in": kind, "number": number, "offset": self.formulas.of(offset)}
