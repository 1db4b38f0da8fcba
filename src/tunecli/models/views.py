"""Finds the groups that need no kernel, since their result can share memory with what they read."""

from collections.abc import Sequence

from tunecli.dag.operation import Compute
from tunecli.ir.buffer import Buffer
from tunecli.ir.expr import Expr, Load, Select
from tunecli.ir.index import Index, Length, Var, as_length
from tunecli.ir.simplify import simplify
from tunecli.models.graph import Computed, Graph
from tunecli.models.inlining import with_few_stages
from tunecli.models.patterns import (
    affine_indices,
    is_as_large,
    moving,
    only_selects,
    ravelled,
    view_offset,
)
from tunecli.models.plan import View


class Views:
    """Groups must be offered in the order in which they run."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._direct: dict[Buffer, View] = {}  # A base here may be a view itself.

    def resolved(self) -> dict[Buffer, View]:
        return {tensor: self._view_of(tensor) for tensor in self._direct}

    def _view_of(self, tensor: Buffer) -> View:
        offset: Length = 0
        while view := self._direct.get(tensor):
            tensor, offset = view.base, as_length(offset + view.offset)
        return View(tensor, offset)

    def takes(self, group: Sequence[Computed]) -> bool:
        computes = [op for op in group if isinstance(op, Compute) and only_selects(op)]
        if len(computes) < len(group) or len(stages := with_few_stages(computes)) > 1:
            return False
        op, result = stages[0], stages[0].outputs[0]
        if (offset := view_offset(op)) is None:
            return self._place(_parts(op), result)
        (source,) = op.inputs
        if result in self._graph.returned:
            return is_as_large(source, result) and self._place([(source, 0)], result)
        if source in self._graph.constants:  # Each reader has a copy of its own, or packs one.
            return False
        self._direct[result] = View(source, offset)
        return True

    def _place(self, parts: Sequence[tuple[Buffer, Length]], whole: Buffer) -> bool:
        """Has the kernels that compute the parts write them into the whole, if all can."""
        bases = [self._view_of(part).base for part, _ in parts]
        is_free = (
            base in self._graph.producers and base not in self._graph.returned for base in bases
        )
        fills = (is_as_large(base, part) for base, (part, _) in zip(bases, parts))
        if not parts or not all(is_free) or not all(fills) or len(set(bases)) < len(bases):
            return False
        self._direct |= {base: View(whole, offset) for base, (_, offset) in zip(bases, parts)}
        return True


def _parts(op: Compute) -> list[tuple[Buffer, Length]]:
    """For a concatenation of whole tensors along its outermost axis, each with its offset."""
    axes = moving(op.axes)
    if len(op.body) > 1 or not axes or not isinstance(op.body[0], Select) or op.varies:
        return []
    outer, row = axes[0], op.outputs[0].size // axes[0].extent
    parts: list[tuple[Buffer, Length]] = []
    start = 0
    while start < outer.extent and len(parts) < len(op.inputs):
        (first,) = simplify(op.body, {outer: Index.of(start)})
        if not isinstance(first, Load) or first.buffer.size % row:
            return []
        own = Var(outer.name, first.buffer.size // row)
        (read,) = simplify(op.body, {outer: Index.of(own) + start})
        if not _reads_in_order(read, first.buffer, [own, *axes[1:]]):
            return []
        parts.append((first.buffer, start * row))
        start += own.extent
    return parts if start == outer.extent else []


def _reads_in_order(read: Expr, tensor: Buffer, axes: Sequence[Var]) -> bool:
    if not (isinstance(read, Load) and read.buffer is tensor):
        return False
    indices, place = affine_indices(read), ravelled(axes, [axis.length for axis in axes])
    return indices is not None and ravelled(indices, tensor.lengths) == place
