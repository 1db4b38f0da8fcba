"""The gradient of each term of a reduction, from that of its result."""

from collections.abc import Sequence
from dataclasses import replace

from tunecli.autodiff.terms import Term, defined, read, stage
from tunecli.dag.operation import Compute, Reducer
from tunecli.dag.promotion import unrounded
from tunecli.dag.value import Value, apply
from tunecli.ir.conditions import conjuncts
from tunecli.ir.expr import Binary, Cast, Const, Expr, Load, Select


def has_rule(op: Compute, position: int) -> bool:
    """Whether `term_gradient` takes that result."""
    reducer = op.reducer
    return not reducer or bool(_merge_of(reducer, position) or _chosen_with(reducer, position))


def term_gradient(op: Compute, position: int, gradient: Term) -> Term:
    """For one result of the compute. Terms that tie for a maximum share its gradient."""
    if not op.reducer:
        return gradient
    where, own = tuple(conjuncts(op.where)), op.body[position]
    result = read(op.outputs[position], op.axes)
    match _merge_of(op.reducer, position):
        case "add":
            return gradient.under(*where)
        case "max":  # So written, a NaN shares the gradient too, and does not lose it.
            return _shared(op, gradient, [(~(_stored(own) < Value(result))).expr])
        case "min":
            return _shared(op, gradient, [(~(_stored(own) > Value(result))).expr])
    chosen = _chosen_with(op.reducer, position)
    pairs = [(_stored(op.body[n]), Value(read(op.outputs[n], op.axes))) for n in chosen]
    return _shared(op, gradient, [((a == b) | ((a != a) & (b != b))).expr for a, b in pairs])


def _stored(value: Expr) -> Value:
    """A 16-bit float is computed more exactly than the result that it is compared with."""
    return Value(Cast(value, value.dtype) if value.dtype.is_half else value)


def _shared(op: Compute, gradient: Term, wins: Sequence[Expr]) -> Term:
    dtype, name = gradient.value.dtype, f"{op.name}.ties"
    one, adds = (
        Term(Const(1, dtype.arithmetic), tuple(wins)),
        Reducer.built_in("add", dtype.arithmetic),
    )
    (counts,) = defined(replace(op, name=name, body=(one.guarded,), reducer=adds), [name])
    ties = Value(read(counts, op.axes))
    value = unrounded((Value(gradient.value) / apply("max", ties, 1)).expr, dtype)
    share = stage(f"{op.name}.share", op.axes, replace(gradient, value=value))
    return replace(gradient, value=read(share, op.axes)).under(*conjuncts(op.where), *wins)


def _merge_of(reducer: Reducer, position: int) -> str | None:
    """The operation that merges this result, if it is one of the three, and no other has a part."""
    match reducer.combine[position]:
        case Binary("add" | "max" | "min" as op, Load(a), Load(b)):
            if {a, b} == {reducer.left[position], reducer.right[position]}:
                return op
    return None


def _chosen_with(reducer: Reducer, position: int) -> list[int]:
    """If this result is that of one term, all the results that come from the same term."""

    def choice(n: int) -> tuple[Expr, bool] | None:
        match reducer.combine[n]:
            case Select(condition, Load(a), Load(b)):
                if {a, b} == {reducer.left[n], reducer.right[n]}:
                    return condition, a is reducer.left[n]
        return None

    own = choice(position)
    return [n for n in range(len(reducer.combine)) if own and choice(n) == own]
