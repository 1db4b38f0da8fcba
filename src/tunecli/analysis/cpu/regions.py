"""Divides a lowered kernel into regions, and marks where each starts.

A *region* is an innermost loop, or a run of statements between loops, and belongs to one stage.
Marks go in after the last pass, so the kernel's loops are exactly those that were timed.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import groupby

from tunecli.codegen.cpu import module_text
from tunecli.ir.dtype import DType
from tunecli.ir.expr import Const, Load
from tunecli.ir.stmt import (
    Block,
    For,
    If,
    LibraryCall,
    LoopKind,
    Stmt,
    Store,
    While,
    block,
    trip_count,
)
from tunecli.ir.visit import map_bodies, statements_in, store_count
from tunecli.lower.program import Program
from tunecli.schedule.state import Stage, State
from tunecli.target.cpu import Cpu

_MARK = "tunecli.mark"
# The line of a mark in LLVM's text. Its group is the number of the region, counted from 1.
MARK_LINE = re.compile(rf"^  call void @{re.escape(_MARK)}\(i32 (\d+)\)$", re.M)


@dataclass(frozen=True)
class Region:
    """`work` is the most stores that it makes in a call."""

    stage: Stage
    body: Stmt
    work: int


class MarkedKernel:
    """`text` is the kernel's LLVM IR, with a `MARK_LINE` before each of the `regions`."""

    def __init__(self, program: Program, state: State, cpu: Cpu) -> None:
        main = program.functions[0]
        self.regions: list[Region] = []
        self._stages = _stages_of_writes(main.body, state)
        marked = replace(main, body=self._marked(main.body, 1))
        self.text = module_text([replace(program, functions=(marked,))], (), cpu)

    def _marked(self, statement: Stmt, runs: int) -> Stmt:
        parts = statement.body if isinstance(statement, Block) else (statement,)
        result = []
        for (stage, is_loop), group in groupby(parts, self._kind):
            run = list(group)
            if stage is None:
                result += [self._marked_inside(part, runs) for part in run]
            else:
                bodies = run if is_loop else [block(run)]
                result += [self._region(stage, body, runs) for body in bodies]
        return block(result)

    def _marked_inside(self, statement: Stmt, runs: int) -> Stmt:
        runs *= trip_count(statement) if isinstance(statement, For) else 1
        return map_bodies(statement, lambda body: self._marked(body, runs))

    def _region(self, stage: Stage, body: Stmt, runs: int) -> Stmt:
        self.regions.append(Region(stage, body, runs * store_count(body)))
        return block([LibraryCall("", _MARK, (Const(len(self.regions), DType.INT32),)), body])

    def _kind(self, statement: Stmt) -> tuple[Stage | None, bool]:
        """Its stage if it can lie within one region, and whether it is a loop."""
        first, *inner = statements_in(statement)
        stages = {self._stages[id(x)] for x in (first, *inner) if id(x) in self._stages}
        is_loop = isinstance(first, For | While)
        is_divided = any(isinstance(x, For | While) for x in inner) or _has_versions(first)
        is_divided |= isinstance(first, For) and first.kind is LoopKind.PARALLEL
        return stages.pop() if len(stages) == 1 and not is_divided else None, is_loop


def _has_versions(statement: Stmt) -> bool:
    return isinstance(statement, If) and store_count(statement.otherwise) > 1


def _stages_of_writes(body: Stmt, state: State) -> dict[int, Stage]:
    """By the identity of each statement that writes. A buffer is named after its tensor, as `C.acc`
    is. Any other is scratch, which serves the next stage whose tensor is written."""
    named = {tensor.name: stage for stage in state.stages for tensor in stage.op.outputs}
    order = {stage: n for n, stage in enumerate(state.stages)}
    stages, stage = {}, state.roots()[-1]
    for statement in reversed(list(statements_in(body))):
        if buffers := _written(statement):
            own = (next(filter(None, map(named.get, _prefixes(x))), None) for x in buffers)
            stage = max(filter(None, own), key=order.__getitem__, default=stage)
            stages[id(statement)] = stage
    return stages


def _written(statement: Stmt) -> list[str]:
    """The buffers' names. Of a library's operands, the result is the one of the latest stage."""
    elements: Iterable[object] = ()
    if isinstance(statement, Store | LibraryCall):
        elements = statement.targets if isinstance(statement, Store) else statement.arguments
    return [x.buffer.name for x in elements if isinstance(x, Load)]


def _prefixes(name: str) -> Iterator[str]:
    """`C.local.acc`, `C.local` and `C`."""
    while name:
        yield name
        name = name.rpartition(".")[0]
