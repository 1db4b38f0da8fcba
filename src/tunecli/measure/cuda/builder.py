"""What a builder process does: steps in, PTX out."""

from __future__ import annotations

from dataclasses import dataclass

from tunecli.codegen.cuda import GpuBinary, build
from tunecli.dag.serial import Json, dag_from_json
from tunecli.errors import SpillError
from tunecli.lower.cuda.pipeline import lower
from tunecli.measure.cuda.assembler import spilled_bytes
from tunecli.measure.cuda.sampling import Sample, sample_blocks
from tunecli.records.record import Candidate
from tunecli.records.steps import replay
from tunecli.target.gpu import Gpu


class GpuBuilder:
    def __init__(self, definition: Json, gpu: Gpu) -> None:
        self.dag, self.gpu = dag_from_json(definition), gpu

    def build(self, candidate: Candidate) -> object:
        return build(lower(replay(self.dag, candidate.steps), self.gpu), self.gpu)

    def build_untuned(self) -> None:
        """The loops as written would run in one thread, and be no yardstick."""


@dataclass(frozen=True)
class Emulated:
    """Without a sample, every block is to be run."""

    binary: GpuBinary
    sample: Sample | None


class EmulationBuilder(GpuBuilder):
    """`effort` is the work that emulating one candidate may take, in stores."""

    def __init__(self, definition: Json, gpu: Gpu, effort: float, refuses_spills: bool) -> None:
        super().__init__(definition, gpu)
        self._effort, self._refuses_spills = effort, refuses_spills

    def build(self, candidate: Candidate) -> Emulated:
        state = replay(self.dag, candidate.steps)
        program = lower(state, self.gpu)
        binary = build(program, self.gpu)
        if self._refuses_spills and (spilled := spilled_bytes(binary.ptx, self.gpu)):
            raise SpillError(f"it spills {spilled} bytes of registers a thread")
        return Emulated(binary, sample_blocks(state, program, self._effort))
