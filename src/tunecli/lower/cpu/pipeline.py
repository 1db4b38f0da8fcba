"""The list of passes."""

from __future__ import annotations

from tunecli.ir.stmt import Allocate, Stmt, block
from tunecli.lower.cpu.nest import Nests
from tunecli.lower.program import Function, Program
from tunecli.lower.storage import assign_storage, packed_input, packing_loops
from tunecli.lower.tails import peel_edges, shorten_loops, specialise_tiles
from tunecli.lower.unroll import choose_unrolling, unroll
from tunecli.records.record import Layout
from tunecli.schedule.bounds import infer_bounds
from tunecli.schedule.state import State
from tunecli.target.cpu import Cpu

PASSES = (choose_unrolling, shorten_loops, peel_edges, specialise_tiles, unroll)


def lower(state: State, cpu: Cpu, layout: Layout = Layout.PLAIN) -> Program:
    dag = state.dag
    bounds = infer_bounds(state)
    storage = assign_storage(state, bounds)
    parameters = [storage[tensor].memory for tensor in dag.inputs + dag.outputs]
    packers: dict[int, Function] = {}
    for tensor in dag.layout_free if layout is not Layout.PLAIN else ():
        if packed := packed_input(tensor, bounds):
            position, plain = dag.inputs.index(tensor), storage[tensor]
            lanes = cpu.vector_bytes // tensor.dtype.bytes
            body = _refined(packing_loops(tensor, plain, packed, lanes))
            packers[position] = Function(f"pack{position}", (plain.memory, packed.memory), body)
            storage[tensor] = packed
    body = _refined(Nests(state, bounds, storage, cpu).whole())
    if layout is Layout.PREPACKED:
        for position, packer in packers.items():
            parameters[position] = packer.parameters[1]
    elif packers:
        copies = tuple(packer.parameters[1] for packer in packers.values())
        body = Allocate(copies, block([*(packer.body for packer in packers.values()), body]))
        packers = {}
    return Program(Function("compute", tuple(parameters), body), packers)


def _refined(body: Stmt) -> Stmt:
    for lowering_pass in PASSES:
        body = lowering_pass(body)
    return body
