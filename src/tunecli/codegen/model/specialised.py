"""Lowers a layer whose sizes vary so that it has the speed of a fixed one where it was tuned.

With constant sizes, boxes are tighter, edges are known and panels can be prefetched. So the same
steps are applied to the fixed graph too. A batch of independent items needs nothing else, since a
loop over the items serves every size. Any other layer tests for the sizes that it was tuned for.
"""

from collections.abc import Mapping
from dataclasses import replace

from tunecli.codegen.build import KernelSpec, build
from tunecli.dag.batches import is_batch
from tunecli.dag.graph import Dag
from tunecli.ir.buffer import Buffer
from tunecli.ir.conditions import conjunction
from tunecli.ir.expr import Binary, Expr, Load, binary
from tunecli.ir.index import ZERO, Index, Length, Var, as_length, maximum
from tunecli.ir.simplify import is_negative
from tunecli.ir.stmt import For, Stmt, branch
from tunecli.ir.visit import map_loads
from tunecli.ir.workspace import Workspace
from tunecli.lower.program import Function, Program
from tunecli.records.record import Candidate
from tunecli.target.cpu import Cpu

# An item must use each weight this often, or a large batch would wait for them again and again;
# and have this many points, to be worth its threads.
_LEAST_REUSE, _LEAST_POINTS = 16, 1 << 15


def specialised_program(dag: Dag, candidate: Candidate, symbol: str, cpu: Cpu) -> Program:
    def lowered(graph: Dag) -> Program:
        return build([KernelSpec(graph, candidate, symbol)], cpu).programs[0]

    if not dag.origin:
        return lowered(dag)
    fixed = lowered(replace(dag, origin=None, values=()))
    if dag.values == (1,) and is_batch(dag.origin) and _fills_a_kernel(dag):
        return _over_items(fixed, dag.origin)
    general = lowered(dag.origin)
    if _packed_forms(fixed) != _packed_forms(general):
        return general
    return replace(general, functions=(_either(fixed, general, dag.values),))


def _fills_a_kernel(dag: Dag) -> bool:
    points = sum(op.points for op in dag.computes)
    return points >= max(_LEAST_REUSE * sum(x.size for x in dag.layout_free), _LEAST_POINTS)


def _packed_forms(program: Program) -> dict[int, object]:
    def form(packed: Buffer) -> object:
        layout = packed.index_map
        digits = {(x, stride) for x, stride in zip(layout.digits, layout.strides) if x.radix != 1}
        return packed.name, packed.dtype, packed.length, digits

    return {n: form(program.buffers[n]) for n in program.packers}


def _over_items(fixed: Program, general: Dag) -> Program:
    (function,), item = fixed.functions, Var("item", Index.of(general.sizes[0]))
    tensors = zip(fixed.buffers, general.inputs + general.outputs)
    buffers = tuple(Buffer.of(x.name, t.lengths, x.dtype) if t.varies else x for x, t in tensors)
    starts = {
        old: Index.of(item) * old.size
        for old, new in zip(function.parameters, buffers)
        if new.varies
    }
    parameters = tuple(
        new.flat if new.varies else x for x, new in zip(function.parameters, buffers)
    )
    body = For(item, _on_parameters(function, parameters, starts))
    # An item need not start on a cache line, as streaming stores must.
    looped = replace(
        function, parameters=parameters, body=body, streamed=frozenset(), sizes=general.sizes
    )
    return replace(fixed, buffers=buffers, functions=(looped,))


def _either(fixed: Program, general: Program, values: tuple[int, ...]) -> Function:
    (special,), (other,) = fixed.functions, general.functions
    gaps = (Index.of(size) - value for size, value in zip(other.sizes, values))
    is_tuned = conjunction([is_negative(x - 1) for gap in gaps for x in (gap, -gap)])
    workspace = Workspace(
        _larger(special.workspace.global_bytes, other.workspace.global_bytes),
        _larger(special.workspace.local_bytes, other.workspace.local_bytes),
    )
    return replace(
        other,
        body=branch(is_tuned, _on_parameters(special, other.parameters, {}), other.body),
        workspace=workspace,
        offsets={**special.offsets, **other.offsets},
    )


def _larger(a: Length, b: Length) -> Length:
    return as_length(maximum(Index.of(a), Index.of(b)))


def _on_parameters(
    function: Function, parameters: tuple[Buffer, ...], starts: Mapping[Buffer, Index]
) -> Stmt:
    """Its body on other parameters, each from its element in `starts` on."""
    new = dict(zip(function.parameters, parameters))

    def moved(load: Load) -> Load:
        if load.buffer not in new:
            return load
        address = _shifted(load.indices[0], starts.get(load.buffer, ZERO))
        return Load(new[load.buffer], (address,), load.mask)

    return map_loads(function.body, moved)


def _shifted(address: Expr, by: Index) -> Expr:
    """A flat address is an `Index`, with the terms that come from data on its right."""
    match address:
        case Index():
            return address + by
        case Binary("add", rest, term):
            return binary("add", _shifted(rest, by), term)
    return binary("add", by, address)
