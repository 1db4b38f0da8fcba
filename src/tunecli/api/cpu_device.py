"""An `llvm` target, on the CPU of this machine."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from tunecli.codegen.build import assembly, build
from tunecli.codegen.cpu import CpuModule
from tunecli.dag.graph import Dag
from tunecli.dag.serial import Json
from tunecli.lower.cpu.pipeline import lower
from tunecli.lower.program import format_program
from tunecli.lower.storage import packed_input, why_unpacked
from tunecli.measure.cpu.builder import CpuBuilder
from tunecli.measure.cpu.runner import CpuRunner
from tunecli.measure.services import Service, Services
from tunecli.records.record import Candidate, Layout, Machine
from tunecli.reference.case import Case
from tunecli.runtime.cpu.executable import CpuExecutable
from tunecli.runtime.cpu.native import link_openmp
from tunecli.schedule.bounds import infer_bounds
from tunecli.schedule.steps import replay
from tunecli.search.cpu.space import CpuSpace
from tunecli.search.space import Space
from tunecli.target.cpu import Cpu, local_cpu
from tunecli.target.host import this_host
from tunecli.target.target import Target


@dataclass(frozen=True)
class CpuDevice:
    target: Target
    cpu: Cpu

    @staticmethod
    def of(target: Target, threads: int | None) -> CpuDevice:
        cpu = local_cpu(target, threads)
        link_openmp()
        return CpuDevice(target.with_defaults(keys="cpu", mcpu=cpu.name), cpu)

    @property
    def description(self) -> str:
        threads = self.cpu.threads
        return f"{this_host().model} ({self.cpu.name}, {threads} thread{'s' * (threads > 1)})"

    @property
    def machine(self) -> Machine:
        features = hashlib.sha256(self.cpu.features.encode()).hexdigest()[:8]
        return Machine(this_host().model, features, self.cpu.threads)

    @property
    def hardware(self) -> list[int]:
        return [self.cpu.threads, self.cpu.vector_bytes, 64, 0, 0, 0, 0, 0]

    @property
    def plain_schedules(self) -> list[Candidate]:
        return [Candidate([])]

    def services(
        self, definition: Json, cases: Sequence[Case], searching: bool = False
    ) -> Services:
        runner, *checkers = (Service(partial(CpuRunner, c, self.cpu), c.bytes) for c in cases)
        return Services(Service(partial(CpuBuilder, definition, self.cpu)), runner, (*checkers,))

    def space(self, dag: Dag) -> Space:
        return CpuSpace(dag, self.cpu)

    def executable(self, dag: Dag, candidate: Candidate) -> CpuExecutable:
        program = lower(replay(dag, candidate.steps), self.cpu, candidate.layout)
        return CpuExecutable(build(program, self.cpu), self.cpu, len(dag.inputs))

    def listing(self, dag: Dag, candidate: Candidate, form: str) -> str:
        program = lower(replay(dag, candidate.steps), self.cpu, candidate.layout)
        if form == "ir":
            return format_program(program)
        text = CpuModule(program, self.cpu).text
        return text if form == "llvm" else assembly(text, self.cpu)

    def packing(self, dag: Dag, candidate: Candidate) -> str:
        bounds = infer_bounds(replay(dag, candidate.steps))
        notes = []
        for tensor in dag.layout_free:
            if candidate.layout is Layout.PLAIN or not packed_input(tensor, bounds):
                notes.append(f"{tensor.name} is read as it is: {why_unpacked(tensor, bounds)}")
            elif candidate.layout is Layout.PREPACKED:
                bind = f"kernel.bind({tensor.name}=...) packs it once"
                notes.append(f"{tensor.name} is packed outside the time; {bind}")
            else:
                notes.append(f"{tensor.name} is packed in every call, inside the time")
        return "; ".join(notes)
