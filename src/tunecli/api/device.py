"""A target as this machine serves it. Here alone is it decided which back end a target gets."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass

from tunecli.codegen.build import assembly, build
from tunecli.codegen.cpu import CpuModule
from tunecli.dag.graph import Dag
from tunecli.errors import TargetError, warn
from tunecli.lower.pipeline import lower
from tunecli.lower.program import format_program
from tunecli.records.record import Candidate, Machine, Task
from tunecli.runtime.executable import Executable
from tunecli.runtime.native import link_openmp
from tunecli.schedule.steps import replay
from tunecli.search.cpu.space import CpuSpace
from tunecli.search.space import Space
from tunecli.target.cpu import Cpu, local_cpu
from tunecli.target.host import this_host
from tunecli.target.target import Target, parse_target


@dataclass(frozen=True)
class Device:
    target: Target
    cpu: Cpu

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
        """Ansor's hardware parameters."""
        return [self.cpu.threads, self.cpu.vector_bytes, 64, 0, 0, 0, 0, 0]

    def space(self, dag: Dag) -> Space:
        return CpuSpace(dag, self.cpu)

    def executable(self, dag: Dag, candidate: Candidate) -> Executable:
        program = lower(replay(dag, candidate.steps), self.cpu, candidate.layout)
        return Executable(build(program, self.cpu), self.cpu.threads)

    def listing(self, dag: Dag, candidate: Candidate, form: str) -> str:
        """A candidate's code as `ir`, `llvm` or `asm`."""
        program = lower(replay(dag, candidate.steps), self.cpu, candidate.layout)
        if form == "ir":
            return format_program(program)
        text = CpuModule(program, self.cpu).text
        return text if form == "llvm" else assembly(text, self.cpu)


def device_for(target: str, threads: int | None = None) -> Device:
    parsed = parse_target(target)
    cpu = local_cpu(parsed, threads)
    link_openmp()
    return Device(parsed.with_defaults(keys="cpu", mcpu=cpu.name), cpu)


def device_for_task(task: Task, target: str | None) -> Device:
    """The given target; else the task's own, or this CPU in place of one that it cannot run."""
    threads = min(max(task.machine.threads, 1), this_host().cores) if task.machine else None
    if target is not None:
        return device_for(target, None if "num-cores" in target else threads)
    try:
        return device_for(task.target, threads)
    except TargetError:
        if task.target.split()[:1] != ["llvm"]:
            raise
    warn(f"this machine cannot run '{task.target}', so its own CPU is the target")
    return device_for("llvm", threads)
