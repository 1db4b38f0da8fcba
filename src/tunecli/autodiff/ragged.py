"""Numbers the terms of a reduction over row pointers, so that its gradient visits each term once.
Its own axes would not do, since each row's counter has room for the terms of all rows."""

from dataclasses import dataclass
from math import nan

from tunecli import ops
from tunecli.autodiff.terms import Term, stage
from tunecli.dag.dimensions import dimension
from tunecli.dag.functions import const
from tunecli.dag.operation import Compute
from tunecli.dag.ragged import RaggedAxis, ragged_axes
from tunecli.dag.tensor import numbered
from tunecli.dag.value import Value, apply
from tunecli.errors import GradientError
from tunecli.ir.dtype import DType
from tunecli.ir.expr import Const, Expr, Load, cast, select, substitute, variables_in
from tunecli.ir.index import Index, Var
from tunecli.ir.simplify import as_index, simplify


@dataclass(frozen=True)
class Entries:
    """A nest over `axes` that has each term of a reduction once, where its conditions hold, with
    the reduction's row and counter as the `values`."""

    axes: tuple[Var, ...]
    values: dict[Var, Expr]
    overflows: Expr

    def of(self, load: Load, term: Term) -> tuple[Load, Term]:
        """If pointers fall, rows overlap, and there may be more terms than entries. The gradient
        then has a NaN, rather than lacking some terms."""
        value, *conditions = substitute((term.value, *term.conditions), self.values)
        value = select(self.overflows, Const(nan, value.dtype), value)
        return Load(load.buffer, substitute(load.indices, self.values)), Term(
            value, tuple(conditions)
        )


def entries_of(op: Compute) -> Entries | None:
    """None if the compute's own axes serve."""
    shared = [x for x in ragged_axes(op) if x.rows and x.room == x.axis.extent]
    if not shared:
        return None
    ragged, rows = shared[0], [x for x in op.all_axes if x in variables_in([shared[0].count])]
    if len(shared) > 1 or len(rows) != 1 or not _rows_follow(ragged, rows[0]):
        raise GradientError(
            f"{op.name} has no gradient: the range of {ragged.axis.name} comes from data, and not "
            "from two neighbouring row pointers, as in (indptr[i], indptr[i + 1])"
        )
    return _numbered(op, ragged, rows[0])


def _rows_follow(ragged: RaggedAxis, row: Var) -> bool:
    """Whether each row ends at the pointer with which the next begins. Rows that are read in any
    other way may share terms, and then have more terms than there are entries."""
    if not ragged.pointers:
        return False
    first, dimension = ragged.pointers
    reads = [x for x in ragged.start_reads + ragged.other_reads if x.buffer is first.buffer]
    places = list(map(as_index, simplify([x.indices[dimension] for x in reads])))
    shifts = [place - Index.of(row) for place in places if place]
    if len(shifts) < len(places) or not all(shift.is_constant for shift in shifts):
        return False
    return max(x.offset for x in shifts) - min(x.offset for x in shifts) == 1


def _numbered(op: Compute, ragged: RaggedAxis, row: Var) -> Entries:
    """An entry's row is the number of rows that end at it or before."""
    counter, room = ragged.axis, dimension(ragged.axis.length)
    count = apply("max", apply("min", Value(cast(ragged.count, DType.INT64)), room), 0)
    counts = stage(f"{op.name}.counts", [row], Term(count.expr))
    ends = ops.cumsum(counts, name=f"{op.name}.ends")
    marks = ops.scatter(numbered([room], lambda _: const(0, "int64"), "zeros"), ends, 1, mode="add")
    rows, entry = ops.cumsum(marks, name=f"{op.name}.rows"), Var("entry", counter.length)
    position, last = Value(cast(entry, DType.INT64)), dimension(row.length) - 1
    own = apply("min", rows(position), last)
    values = {row: own.expr, counter: (position - ends(own) + counts(own)).expr}
    overflows = (position == room - 1) & (ends(last) > room)
    axes = tuple(entry if axis is row else axis for axis in op.all_axes if axis is not counter)
    return Entries(axes, values, overflows.expr)
