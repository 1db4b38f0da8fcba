"""Lowers a loop state: builds its loop nests, and then runs the target's passes in order."""

from collections.abc import Callable

from tunecli.lower.cpu.rules import CpuRules
from tunecli.lower.cuda.rules import GpuRules
from tunecli.lower.nest import NestBuilder, TargetRules
from tunecli.lower.program import Program
from tunecli.records.record import Layout
from tunecli.schedule.state import State
from tunecli.target.cpu import Cpu
from tunecli.target.gpu import Gpu

# Is given the name of each pass, and the program after it.
PassObserver = Callable[[str, Program], None]


def lower(
    name: str, state: State, layout: Layout, target: Cpu | Gpu, observer: PassObserver | None
) -> Program:
    rules: TargetRules
    rules = CpuRules(state, target, layout) if isinstance(target, Cpu) else GpuRules(state, target)
    program = rules.program(name, NestBuilder(rules))
    if observer:
        observer("build_nests", program)
    for lowering_pass in rules.passes():
        program = program.mapped(lowering_pass)
        if observer:
            observer(lowering_pass.__name__, program)
    return program
