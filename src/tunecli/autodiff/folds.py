"""Any reducer, and a running product, as a recurrence that merges one term in each step. That has
the same results, and a gradient."""

from collections.abc import Sequence

from tunecli.autodiff.terms import Term, all_hold, axes_over, input_like, read, stage
from tunecli.dag.dimensions import dimension
from tunecli.dag.operation import Compute, Reducer
from tunecli.dag.primitives.scan import Scan
from tunecli.dag.recurrences import scan
from tunecli.dag.reduction import as_tuple
from tunecli.dag.tensor import Tensor
from tunecli.dag.value import Value
from tunecli.ir.buffer import Buffer
from tunecli.ir.conditions import conjuncts
from tunecli.ir.expr import Const, Expr, Load, binary, cast, rewrite, select, substitute
from tunecli.ir.index import Index, Length, Var, product
from tunecli.ir.simplify import spell_out
from tunecli.ops.shapes import unravelled


def folded(op: Compute) -> list[Tensor]:
    """Equal to the outputs of a reduction."""
    states = _prefixes(op)
    last = Index.of(states[0].lengths[0]) - 1
    return [stage(x.name, op.axes, Term(read(x, [last, *op.axes]))) for x in states]


def running_product(op: Scan) -> Tensor:
    """Equal to the scan's output."""
    axes, dtype = axes_over(op.output.lengths), op.output.dtype
    along = axes[op.axis]
    at = list(map(Index.of, axes))
    place = at[op.axis] = along.length - Index.of(along) - 1 if op.reverse else Index.of(along)
    is_flat = op.output.lengths != op.data.lengths
    factor = read(op.data, _unravelled(spell_out(place), op.data.lengths) if is_flat else at)
    left, right = (Buffer(side, (), dtype) for side in "xy")
    times = binary("mul", Load(left, ()), Load(right, ()))
    reducer = Reducer((left,), (right,), (times,), (Const(1, dtype),))
    others = tuple(axis for axis in axes if axis is not along)
    (states,) = _prefixes(
        Compute(op.name, op.outputs, others, (cast(factor, dtype),), reducer, (along,))
    )
    return stage(op.name, axes, Term(read(states, [place if op.exclusive else place + 1, *others])))


def _prefixes(op: Compute) -> tuple[Tensor, ...]:
    """At step `n`, the merge of the first `n` terms."""
    reducer = op.reducer
    assert reducer
    lengths = [axis.length for axis in op.reduce_axes]
    step = Var("step", product(lengths) + 1)
    axes, before = (step, *op.axes), Index.of(step) - 1
    likes = [Buffer.of("", [x.length for x in axes], tensor.dtype) for tensor in op.outputs]
    states = [input_like(op.name, like) for like in likes]
    earlier = [read(state, [before, *op.axes]) for state in states]
    places = dict(zip(op.reduce_axes, _unravelled(spell_out(before), lengths)))
    *terms, where = substitute(op.expressions, places)
    operands = dict(zip(reducer.left + reducer.right, (*earlier, *terms)))
    merged = rewrite(reducer.combine, lambda x: operands[x.buffer] if isinstance(x, Load) else x)
    # The stages are also checked at step 0, where there is no term.
    is_term = all_hold([binary("lt", Const(0, step.dtype), step), *conjuncts(where)])
    updates = [stage(op.name, axes, Term(select(is_term, a, b))) for a, b in zip(merged, earlier)]
    inits = [stage(op.name, (Var("step", 1), *op.axes), Term(x)) for x in reducer.identity]
    return as_tuple(scan(inits, updates, states, name=op.name))


def _unravelled(flat: Expr, lengths: Sequence[Length]) -> list[Expr]:
    return [x.expr for x in unravelled(Value(flat), list(map(dimension, lengths)))]
