"""Fixes the sizes of a graph, and finds what it needs of them so that no read leaves its tensor.

A read that is always made, at a sum of axes, becomes a `Requirement`, which is checked before the
kernel runs. Any other read that is not proven safe is made only where it lies in range.
"""

from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import replace

from tunecli.dag.analysis import cached
from tunecli.dag.graph import Copy, Dag
from tunecli.dag.operation import Compute, Requirement
from tunecli.errors import WorkloadError
from tunecli.ir.buffer import Buffer
from tunecli.ir.conditions import conjunction, conjuncts, implied_guards
from tunecli.ir.dtype import DType
from tunecli.ir.expr import (
    TRUE,
    Const,
    Expr,
    Load,
    Select,
    binary,
    children,
    loads,
    select,
    walk,
    with_children,
)
from tunecli.ir.index import (
    LARGEST_PRODUCT,
    ZERO,
    Index,
    Length,
    Product,
    Size,
    Var,
    VariableExtent,
    length_at,
)
from tunecli.ir.inequalities import always_negative, exact_range, follows, last_value
from tunecli.ir.printer import format_length
from tunecli.ir.simplify import as_index, simplify, spell_out


def fixed_at(dag: Dag, sizes: Mapping[str, int]) -> Dag:
    """The graph with a value for each size, by default 1. No tensor or sum may then be empty."""
    values: dict[Var, int] = {size: sizes.get(size.name, 1) for size in dag.sizes}
    if not values:
        return dag
    where = format_sizes({size.name: value for size, value in values.items()})
    if fault := unmet(dag, values):
        raise WorkloadError(f"with {where}, {fault}")

    def fixed(length: Length, name: str) -> Length:
        if isinstance(length, int):
            return length
        if (value := length_at(length, values)) < 1:
            raise WorkloadError(f"with {where}, {name} is empty")
        return VariableExtent(value)

    copies = {
        t: Buffer.of(t.name, [fixed(length, t.name) for length in t.lengths], t.dtype)
        for t in dag.tensors
    }
    copy = Copy(copies, fixed, values, dag.layout_free)
    return replace(copy.dag(dag), origin=dag, values=tuple(values.values()))


def format_sizes(sizes: Mapping[str, int]) -> str:
    return ", ".join(f"{name} = {value}" for name, value in sizes.items())


def unmet(dag: Dag, sizes: Mapping[Var, int]) -> str | None:
    """Why the kernel must not run at these sizes, if it must not."""
    return next((each.text for each in requirements(dag) if not each.holds(sizes)), None)


@cached
def requirements(dag: Dag) -> tuple[Requirement, ...]:
    """The limits come first, since the arithmetic of the others may rely on them."""
    found = size_limits(dag.sizes)
    for tensor in dag.tensors:
        found += _product_limits(tensor.lengths, f"the lengths of {tensor.name}")
    stages = (*dag.computes, *(op for each in dag.primitives for op in each.running_body))
    for op in (op for op in stages if op.varies):
        indices = (node for node in walk(simplify(op.expressions)) if isinstance(node, Index))
        for atom in (x for index in indices for x in index.terms if isinstance(x, Product)):
            # A size is its own bound, and an axis has its length.
            lengths = [Index.of(x.length if type(x) is Var else x) for x in atom.factors]
            found += _product_limits([x for x in lengths if x.is_of_sizes], f"sizes in {op.name}")
    found += (each for op in stages if op.varies for each in read_requirements(op))
    return tuple(dict.fromkeys([*found, *(x for op in dag.primitives for x in op.requirements())]))


def size_limits(sizes: Sequence[Size]) -> list[Requirement]:
    return [
        Requirement(excess, (), f"{size.name} is not from 0 to its limit of {size.limit}")
        for size in sizes
        for excess in (-Index.of(size) - 1, Index.of(size) - size.limit - 1)
    ]


def _product_limits(lengths: Sequence[Length], what: str) -> Iterator[Requirement]:
    """Each is put as a division, which cannot overflow."""
    before = Index.of(1)
    for length in (x for x in reversed(lengths) if isinstance(x, Index) and x.terms and x.low >= 0):
        if (before * length).high >= LARGEST_PRODUCT:
            excess = length - Index.of(LARGEST_PRODUCT) // before - 1
            yield Requirement(excess, (), f"{what} multiply to more than the limit of 2 ** 40")
        before *= length


def read_requirements(op: Compute) -> list[Requirement]:
    lengths = tuple(Index.of(axis.length) for axis in op.all_axes if axis.varies)
    found = []
    for load, conditions in conditional_reads(op.body, op.where):
        for n, (at, length) in enumerate(zip(load.indices, load.buffer.lengths)):
            index, reads = as_index(simplify([at])[0]), f"{op.name} would read {load.buffer.name}"
            where = f"dimension {n}, whose length is {format_length(length)}"
            if index is None:
                found.append(Requirement(-Index.of(length), lengths, f"{reads} in {where}"))
            elif not conditions and (ends := exact_range(index)):
                for end, excess in zip(ends, (-ends[0] - 1, ends[1] - length)):
                    text = f"{reads} at {format_length(end)} in {where}"
                    found.append(Requirement(excess, lengths, text))
    return [each for each in dict.fromkeys(found) if _can_fail(each)]


def _can_fail(requirement: Requirement) -> bool:
    """Each of its lengths is at least 1."""
    excess = requirement.excess
    margins = (last_value(Var("", length)) for length in requirement.lengths)
    return excess.varies and not any(always_negative(excess + x) for x in (ZERO, *margins))


def with_safe_reads(op: Compute) -> Compute:
    """A read that is neither proven nor required to lie in range gives 0 where it does not."""
    *body, where = safe_reads(op.body, op.where)
    return op if (*body, where) == op.expressions else replace(op, body=tuple(body), where=where)


def safe_reads(body: Sequence[Expr], where: Expr, unchecked: Set[Var] = frozenset()) -> list[Expr]:
    """The body and then the condition. Of the axes in `unchecked` nothing is required, so any read
    at them must be proven."""
    unsafe: dict[Expr, list[Expr]] = {}
    for load, conditions in conditional_reads(body, where):
        guards = [x for each in simplify(conditions) for x in implied_guards(each)]
        for at, length in zip(load.indices, load.buffer.lengths):
            index = as_index(simplify([at])[0])
            if index is None:
                continue
            is_required = not conditions and exact_range(index)
            if unchecked.isdisjoint(index.variables) and (
                is_required or not (index - length).varies
            ):
                continue
            for excess in (-index - 1, index - length):
                if not always_negative(excess) and not follows(excess, guards):
                    inside = binary("lt", spell_out(excess), Const(0, DType.INT64))
                    unsafe.setdefault(load, []).append(inside)
    if not unsafe:
        return [*body, where]
    done: dict[Expr, Expr] = {}

    def guarded(node: Expr) -> Expr:
        if node not in done:
            done[node] = with_children(node, list(map(guarded, children(node))))
            if node in unsafe:
                done[node] = select(conjunction(unsafe[node]), done[node], Const(0, node.dtype))
        return done[node]

    return list(map(guarded, (*body, where)))


def conditional_reads(body: Sequence[Expr], where: Expr) -> Iterator[tuple[Load, list[Expr]]]:
    """Each load, with conditions that hold whenever it is made. One that is reached in several ways
    comes once for each. Conditions on data bound no index, so `TRUE` stands for them all; the ways
    through a chain of those would otherwise double at each."""
    pending: list[tuple[Expr, tuple[Expr, ...]]] = [(where, ())]
    pending += [(root, tuple(conjuncts(where))) for root in body]
    seen: set[tuple[Expr, tuple[Expr, ...]]] = set()
    arms: dict[Expr, list[tuple[Expr, ...]]] = {}
    while pending:
        node, conditions = entry = pending.pop()
        if entry in seen:
            continue
        seen.add(entry)
        if isinstance(node, Select):
            own = node.condition
            sides = arms.setdefault(own, [_on_indices(own, holds) for holds in (True, False)])
            pending.append((own, conditions))
            for arm, side in zip((node.then, node.otherwise), sides):
                pending.append((arm, tuple(dict.fromkeys(conditions + side))))
        else:
            pending += ((child, conditions) for child in children(node))
        if isinstance(node, Load):
            yield node, list(conditions)


def _on_indices(condition: Expr, holds: bool) -> tuple[Expr, ...]:
    return tuple(TRUE if loads([each]) else each for each in conjuncts(condition, holds))
