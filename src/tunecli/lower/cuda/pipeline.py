"""The list of passes."""

from __future__ import annotations

from dataclasses import dataclass, replace

from tunecli.ir.buffer import Buffer
from tunecli.ir.dtype import DType
from tunecli.ir.expr import Load, Select, loads, walk
from tunecli.ir.index import Index
from tunecli.ir.printer import format_stmt
from tunecli.ir.stmt import (
    Allocate,
    For,
    If,
    LoopKind,
    Stmt,
    expressions_in,
    map_bodies,
    statements_in,
)
from tunecli.lower.cuda.barriers import place_barriers
from tunecli.lower.cuda.buffering import DoubleBuffering
from tunecli.lower.cuda.launch import Launch, shared_bytes
from tunecli.lower.cuda.nest import Nests
from tunecli.lower.cuda.threads import bind_threads, sink_conditions
from tunecli.lower.layout import Storage
from tunecli.lower.program import Function
from tunecli.lower.storage import argument_storage, assign_storage
from tunecli.lower.tails import shorten_loops
from tunecli.lower.unroll import choose_unrolling, unroll
from tunecli.schedule.bounds import Bounds, infer_bounds
from tunecli.schedule.state import Stage, State
from tunecli.target.gpu import Gpu


@dataclass(frozen=True)
class GpuKernel:
    function: Function
    launch: Launch
    shared: tuple[Buffer, ...]
    local: tuple[Buffer, ...]


@dataclass(frozen=True)
class GpuProgram:
    """The kernels run in order. `buffers` are the inputs, the outputs, and then the results that
    pass from one kernel to another, all plain arrays; `tensors` are what they hold."""

    kernels: tuple[GpuKernel, ...]
    buffers: tuple[Buffer, ...]
    tensors: tuple[Buffer, ...]

    def __str__(self) -> str:
        return "\n\n".join(
            f"kernel {k.function.name}({', '.join(b.name for b in k.function.parameters)}), "
            f"grid {k.launch.grid}, block {k.launch.block}:\n  "
            + "".join(f"shared {b.name}: {b.dtype}[{b.size}]\n  " for b in k.shared)
            + format_stmt(k.function.body).replace("\n", "\n  ")
            for k in self.kernels
        )


def lower(state: State, gpu: Gpu) -> GpuProgram:
    """Layout-free inputs are read as they are: a fetch into shared memory does the packing."""
    bounds = infer_bounds(state)
    roots = state.trees()
    arguments = state.dag.inputs + state.dag.outputs
    passed = [t for stage in roots for t in stage.op.outputs if t not in arguments]
    storage = assign_storage(state, bounds)
    storage |= {t: argument_storage(replace(t, dtype=t.dtype.arithmetic)) for t in passed}
    buffers = tuple(storage[tensor].memory for tensor in (*arguments, *passed))
    kernels = []
    for number, root in enumerate(roots):
        own = {stage: bounds[stage] for stage in roots[root]}
        kernel = _kernel(f"kernel{number}", state, root, own, storage, buffers)
        launch, local = kernel.launch, sum(buffer.bytes for buffer in kernel.local)
        gpu.require_room(root.name, launch.grid, launch.block, shared_bytes(kernel.shared), local)
        kernels.append(kernel)
    return GpuProgram(tuple(kernels), buffers, (*arguments, *passed))


def _kernel(
    name: str,
    state: State,
    root: Stage,
    own: Bounds,
    storage: dict[Buffer, Storage],
    buffers: tuple[Buffer, ...],
) -> GpuKernel:
    launch = Launch.of(list(own.values()))
    nests, buffering = Nests(state, own, storage, launch), DoubleBuffering()
    body = bind_threads(nests.stage(root), launch)
    body = sink_conditions(body, launch, nests.shared)
    body = buffering(body)
    body = place_barriers(body, nests.shared)
    body = unroll(shorten_loops(choose_unrolling(_with_plain_vectors(body))))
    used = dict.fromkeys(load.buffer for load in loads(expressions_in(body)))
    shared = [buffering.doubled.get(buffer, buffer) for buffer in nests.shared]
    local = [buffer for buffer in used if buffer not in shared and buffer not in buffers]
    body = _without_shared(body, shared)
    function = Function(name, tuple(buffer for buffer in buffers if buffer in used), body)
    return GpuKernel(function, launch, tuple(b for b in shared if b in used), tuple(local))


def _with_plain_vectors(statement: Stmt) -> Stmt:
    """Unrolls a vector loop whose lanes differ in a condition or lie at no fixed distances."""
    statement = map_bodies(statement, _with_plain_vectors)
    if not isinstance(statement, For) or statement.kind is not LoopKind.VECTOR:
        return statement
    lane, nodes = statement.var, walk(expressions_in(statement.body))
    conditions = [inner.condition for inner in statements_in(statement) if isinstance(inner, If)]
    conditions += [
        n.condition for n in nodes if isinstance(n, Select) and loads([n.then, n.otherwise])
    ]
    varies = any(isinstance(n, Index) and lane in n.variables for n in walk(conditions))
    addresses = [node.indices[0] for node in nodes if isinstance(node, Load)]
    regular = all(
        isinstance(address, Index) and list(address.separate({lane})[1].terms) in ([], [lane])
        for address in addresses
    )
    whole = lane.extent.bit_count() == 1 and all(n.dtype is not DType.BOOL for n in loads(nodes))
    return (
        statement
        if regular and whole and not varies
        else replace(statement, kind=LoopKind.UNROLLED)
    )


def _without_shared(statement: Stmt, shared: list[Buffer]) -> Stmt:
    """Shared buffers belong to the kernel as a whole."""
    statement = map_bodies(statement, lambda body: _without_shared(body, shared))
    if not isinstance(statement, Allocate):
        return statement
    own = tuple(buffer for buffer in statement.buffers if buffer not in shared)
    return replace(statement, buffers=own) if own else statement.body
