"""Guarded terms, of which gradients are sums, and the stages that compute them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce

from tunecli.dag.dimensions import dimension
from tunecli.dag.operation import Compute, Reducer
from tunecli.dag.sizes import with_safe_reads
from tunecli.dag.tensor import Tensor, placeholder
from tunecli.ir.buffer import Buffer
from tunecli.ir.conditions import conjunction, conjuncts
from tunecli.ir.expr import FALSE, TRUE, Const, Expr, Load, binary, loads, rewrite, select
from tunecli.ir.index import Index, Length, Var
from tunecli.ir.simplify import simplify, spell_out


@dataclass(frozen=True)
class Term:
    """The sum of `value` over `summed`, at the points where all `conditions` hold. A condition may
    be evaluated only where the earlier ones hold, and the value only where all do."""

    value: Expr
    conditions: tuple[Expr, ...] = ()
    summed: tuple[Var, ...] = ()

    def under(self, *conditions: Expr) -> Term:
        """With further conditions, which are tested after its own."""
        return replace(self, conditions=(*self.conditions, *conditions))

    def at(self, values: Mapping[Var, Index]) -> Term:
        value, *conditions = substituted((self.value, *self.conditions), values)
        return Term(value, tuple(x for each in conditions for x in conjuncts(each)), self.summed)

    @property
    def guarded(self) -> Expr:
        """The value where the conditions hold, and 0 elsewhere."""
        return _nested(self.conditions, self.value, Const(0, self.value.dtype))


def all_hold(conditions: Sequence[Expr]) -> Expr:
    """Like `conjunction`, but each is evaluated only where the earlier ones hold."""
    return _nested(conditions[:-1], conditions[-1], FALSE) if conditions else TRUE


def _nested(conditions: Sequence[Expr], value: Expr, otherwise: Expr) -> Expr:
    """Conditions that read nothing are safe anywhere, so they are tested first and together."""
    on_indices, on_data = _parted(conditions)
    tests = [conjunction(on_indices), *on_data] if on_indices else on_data
    return reduce(lambda inner, test: select(test, inner, otherwise), reversed(tests), value)


def _parted(conditions: Sequence[Expr]) -> tuple[list[Expr], list[Expr]]:
    return [x for x in conditions if not loads([x])], [x for x in conditions if loads([x])]


def total(values: Sequence[Expr]) -> Expr:
    """Added by halves, since an expression may nest only so deep."""
    half = len(values) // 2
    return binary("add", total(values[:half]), total(values[half:])) if half else values[0]


def substituted(roots: Sequence[Expr], values: Mapping[Var, Index]) -> tuple[Expr, ...]:
    """With indices for variables, simplified, and spelled as a definition holds them."""
    simple = simplify(simplify(roots), values)
    return rewrite(simple, lambda node: spell_out(node) if isinstance(node, Index) else node)


def axes_over(lengths: Iterable[Length]) -> tuple[Var, ...]:
    return tuple(Var(f"ax{n}", length) for n, length in enumerate(lengths))


def read(tensor: Buffer, indices: Iterable[Expr]) -> Load:
    return Load(tensor, tuple(spell_out(x) if isinstance(x, Index) else x for x in indices))


def defined(op: Compute, names: Sequence[str]) -> tuple[Tensor, ...]:
    """New tensors with these names, which a copy of `op` computes."""
    lengths = [axis.length for axis in op.axes]
    outputs = tuple(Tensor(name, lengths, value.dtype) for name, value in zip(names, op.body))
    op = with_safe_reads(replace(op, outputs=outputs))
    for tensor in outputs:
        tensor.op = op
    return outputs


def stage(name: str, axes: Sequence[Var], term: Term) -> Tensor:
    """The tensor whose element at `axes` is the term."""
    if not term.summed:
        return defined(Compute(name, (), tuple(axes), (term.guarded,)), [name])[0]
    on_indices, on_data = _parted(term.conditions)
    body, adds = Term(term.value, tuple(on_data)).guarded, Reducer.built_in("add", term.value.dtype)
    op = Compute(name, (), tuple(axes), (body,), adds, term.summed, conjunction(on_indices))
    return defined(op, [name])[0]


def zeros(name: str, like: Buffer) -> Tensor:
    return stage(name, axes_over(like.lengths), Term(Const(0, like.dtype)))


def copied(tensor: Buffer) -> Tensor:
    axes = axes_over(tensor.lengths)
    return stage(tensor.name, axes, Term(read(tensor, axes)))


def input_like(name: str, like: Buffer) -> Tensor:
    return placeholder(list(map(dimension, like.lengths)), like.dtype, name)


def gradient_name(tensor: Buffer) -> str:
    return f"grad_{tensor.name}"
