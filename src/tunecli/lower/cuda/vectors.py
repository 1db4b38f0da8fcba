"""A GPU has vector loads and stores, but no masks and no gathers."""

from dataclasses import replace

from tunecli.ir.dtype import DType
from tunecli.ir.expr import Select, loads, variables_in, walk
from tunecli.ir.index import Index
from tunecli.ir.stmt import For, If, LoopKind, Stmt
from tunecli.ir.visit import expressions_in, map_bodies, statements_in


def unroll_irregular_vectors(statement: Stmt) -> Stmt:
    """Unrolls a vector loop whose lanes differ in a condition or lie at no fixed distances."""
    statement = map_bodies(statement, unroll_irregular_vectors)
    if not isinstance(statement, For) or statement.kind is not LoopKind.VECTOR:
        return statement
    lane, nodes = statement.var, walk(expressions_in(statement.body))
    conditions = [inner.condition for inner in statements_in(statement) if isinstance(inner, If)]
    conditions += [
        n.condition for n in nodes if isinstance(n, Select) and loads([n.then, n.otherwise])
    ]
    regular = all(
        isinstance(address, Index) and list(address.separate({lane})[1].terms) in ([], [lane])
        for address in (load.indices[0] for load in loads(nodes))
    )
    whole = lane.extent.bit_count() == 1 and all(n.dtype is not DType.BOOL for n in loads(nodes))
    if regular and whole and lane not in variables_in(conditions):
        return statement
    return replace(statement, kind=LoopKind.UNROLLED)
