"""The compiler's one entry: schedules in, a module out."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from tunecli.codegen import cpu, cuda, llvm
from tunecli.codegen.compiled import Compiled, Formulas
from tunecli.dag.graph import Dag
from tunecli.lower.pipeline import PassObserver, lower
from tunecli.lower.program import Program
from tunecli.records.record import Candidate
from tunecli.records.steps import replay
from tunecli.target.cpu import Cpu
from tunecli.target.gpu import Gpu


@dataclass(frozen=True)
class KernelSpec:
    """A kernel to build. The names of all its functions start with `symbol`, a C identifier."""

    dag: Dag
    candidate: Candidate
    symbol: str = "kernel"


@dataclass(frozen=True)
class Module:
    """Lowered kernels that share one piece of code. Each later form is made on first use."""

    programs: tuple[Program, ...]
    target: Cpu | Gpu
    values: tuple[tuple[int, ...], ...] = ()  # Of the sizes, for each program.

    @cached_property
    def text(self) -> str:
        """LLVM IR."""
        if isinstance(self.target, Gpu):
            return cuda.module_text(self.programs, self.target)
        return cpu.module_text(self.programs, self._packing, self.target)

    def assembly(self) -> str:
        return llvm.assembly(self.text, self.target)

    @cached_property
    def code(self) -> tuple[bytes, ...]:
        """PTX, or object files. Packers have a file of their own: many schedules have the same
        ones, which are then compiled once."""
        if isinstance(self.target, Gpu):
            return (self.assembly().encode(),)
        texts = [cpu.module_text(self.programs, (), self.target)]
        if self._packing:
            texts.append(cpu.module_text((), self._packing, self.target))
        return tuple(llvm.object_code(text, self.target) for text in texts)

    @property
    def _packing(self) -> list[Program]:
        return [program for program in self.programs if program.packers]

    def compiled(self, position: int = 0) -> Compiled:
        """At the sizes that the kernel's graph was fixed at; where it was not, call `at`."""
        return replace(self.without_code(position), code=self.code)

    def without_code(self, position: int = 0) -> Compiled:
        """How to call the kernel. It compiles nothing."""
        program, values = self.programs[position], self.values[position:][:1]
        formulas = Formulas(
            program.functions[0].sizes,
            tuple(buffer.length * buffer.dtype.bytes for buffer in program.buffers),
            tuple(x.launch.grid_lengths for x in program.functions if x.launch),
            program.functions[0].workspace,
        )
        compiled = Compiled(
            (),
            program.name,
            tuple(buffer.bytes for buffer in program.buffers),
            cuda.launches(program),
            program.functions[0].workspace,
            {n: packer.name for n, packer in program.packers.items()},
            program.libraries,
            formulas=formulas,
        )
        return compiled.at(values[0]) if any(values) else compiled


def build(
    kernels: Sequence[KernelSpec], target: Cpu | Gpu, observer: PassObserver | None = None
) -> Module:
    """Raises a ScheduleError for steps that do not apply, or that break a limit of the target."""
    programs = tuple(
        lower(
            x.symbol, replay(x.dag.general, x.candidate.steps), x.candidate.layout, target, observer
        )
        for x in kernels
    )
    names = Counter(function.name for program in programs for function in program.functions)
    for name, count in names.items():
        if count > 1 or not re.fullmatch("[A-Za-z_][A-Za-z0-9_]*", name):
            raise ValueError(f"the symbol {name!r} is taken twice, or is no C identifier")
    return Module(programs, target, values=tuple(x.dag.values for x in kernels))
