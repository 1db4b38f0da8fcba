"""What a builder process does: steps in, object code out."""

from __future__ import annotations

from dataclasses import replace

from tunecli.codegen.build import Binary, build
from tunecli.dag.serial import Json, dag_from_json
from tunecli.ir.index import Index
from tunecli.ir.stmt import For, Stmt, map_bodies, store_count, trip_count
from tunecli.lower.cpu.pipeline import lower
from tunecli.records.record import Candidate
from tunecli.records.steps import replay
from tunecli.schedule.state import State
from tunecli.target.cpu import Cpu

_SLICE_STORES = 1 << 24


class CpuBuilder:
    def __init__(self, definition: Json, cpu: Cpu, here: Cpu | None = None) -> None:
        """A program must compile for `cpu`, and is then built for `here`, if that is another."""
        self._dag, self._cpu, self._here = dag_from_json(definition), cpu, here or cpu

    def build(self, candidate: Candidate) -> Binary:
        program = lower(replay(self._dag, candidate.steps), self._cpu, candidate.layout)
        binary = build(program, self._cpu)
        return binary if self._here == self._cpu else build(program, self._here)

    def build_untuned(self) -> tuple[Binary, float]:
        """The loops as written, cut short if they would take long, and the share left."""
        program = lower(State(self._dag), self._cpu)
        whole = program.main.body
        part = _shortened(whole, _SLICE_STORES / store_count(whole))
        binary = build(replace(program, main=replace(program.main, body=part)), self._cpu)
        return binary, store_count(part) / store_count(whole)


def _shortened(statement: Stmt, share: float) -> Stmt:
    if share >= 1:
        return statement
    if not isinstance(statement, For):
        return map_bodies(statement, lambda body: _shortened(body, share))
    kept = max(int(trip_count(statement) * share), 1)
    body = (
        _shortened(statement.body, share * trip_count(statement)) if kept == 1 else statement.body
    )
    return replace(statement, body=body, stop=Index.of(kept))
