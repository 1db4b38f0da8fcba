"""Chooses the order in which each tensor's dimensions are stored.

A sum with weights has its filters last, where a vector of them shares each element of the data.
Any other operation follows what it reads. So channels stay last from the first convolution on, and
a transposition moves nothing. The model's inputs and outputs keep their order.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from operator import methodcaller
from typing import Any, NamedTuple, TypeVar

from tunecli.dag.operation import Compute
from tunecli.ir.buffer import Buffer
from tunecli.ir.expr import Expr, Load, variables_in
from tunecli.ir.index import Index, Var
from tunecli.models.duplicates import with_inputs
from tunecli.models.graph import Computed, Graph
from tunecli.models.patterns import (
    copy_of,
    has_divisions,
    is_product,
    is_reshape,
    loads_of,
    moving,
    operands_of,
    with_loads,
)

T = TypeVar("T")
Order = tuple[int, ...]


class _Stored(NamedTuple):
    """Dimension `n` of `tensor` is dimension `order[n]` of the one that it stands for."""

    tensor: Buffer
    order: Order


def choose_layouts(graph: Graph) -> Graph:
    chooser = _Layouts(graph)
    for op in graph.operations:
        chooser.add(op)
    outputs = {name: chooser.as_written(tensor) for name, tensor in graph.outputs.items()}
    changed = replace(graph, outputs=outputs, constants=chooser.constants, sources=chooser.sources)
    return changed.with_operations(chooser.operations)


class _Layouts:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self.operations: list[Computed] = []
        self.constants, self.sources = graph.constants.only(graph.constants), dict(graph.sources)
        self._stored: dict[Buffer, _Stored] = {}
        self._copies: dict[tuple[Buffer, Order], _Stored] = {}
        self._chosen: set[Buffer] = set()  # The tensors whose order goes back to a sum's filters.

    def as_written(self, tensor: Buffer) -> Buffer:
        return self._in_order(tensor, _identity(tensor)).tensor

    def add(self, op: Computed) -> None:
        if not isinstance(op, Compute):
            self.operations.append(with_inputs(op, {x: self.as_written(x) for x in op.inputs}))
            return
        if op.outputs[0] in self.constants:
            self.operations.append(op)
            return
        if not (op.reducer or self._graph.returned.isdisjoint(op.outputs) or is_reshape(op)):
            self.operations.append(with_loads(op, self._stored_read))
            return
        main = self._main_read(op)
        if main and has_divisions(main) and is_reshape(op):
            self._add_reshape(op, main)
            return
        axes, reduce_axes = list(op.axes), list(op.reduce_axes)
        filters = self._filters(op)
        if main and (filters or not is_product(op)):
            axes = _following(axes, self._stored_read(main))
            if not op.is_guarded:
                reduce_axes = _following(reduce_axes, self._stored_read(main))
            is_followed = variables_in(main.indices).issuperset(moving(axes))
            if filters or (is_followed and main.buffer in self._chosen):
                self._chosen.update(op.outputs)
        axes.sort(key=filters.__contains__)
        op = replace(op, reduce_axes=tuple(reduce_axes))
        self._emit(with_loads(op, partial(self._read, op, axes)), axes)

    def _main_read(self, op: Compute) -> Load | None:
        """The read of data that has the most axes; of those, one whose order was chosen."""
        data = (load for load in loads_of(op) if load.buffer not in self.constants)
        return max(
            data,
            key=lambda x: (len(variables_in(x.indices) & {*op.all_axes}), x.buffer in self._chosen),
            default=None,
        )

    def _filters(self, op: Compute) -> frozenset[Var]:
        operands = operands_of(op) if is_product(op) else ()
        return variables_in(x for x in operands if x.buffer in self.constants) & {*op.axes}

    def _add_reshape(self, op: Compute, read: Load) -> None:
        """Dimensions that it merges must lie side by side for it to be a view. A copy puts them so,
        and needs no division."""
        own = [variables_in([index]).intersection(op.axes) for index in read.indices]
        axes, order = list(op.axes), _identity(read.buffer)
        if all(len(each) <= 1 for each in own):
            axes = _following(axes, self._stored_read(read))
            order = tuple(sorted(order, key=lambda n: list(map(axes.index, own[n]))))
            if read.buffer in self._chosen:
                self._chosen.update(op.outputs)
        source = self._in_order(read.buffer, order)
        self._emit(replace(op, body=(_read_of(source, read),)), axes)

    def _emit(self, op: Compute, axes: Sequence[Var]) -> None:
        order = tuple(map(op.axes.index, axes))
        if not _is_same_order(op.outputs[0], order, _identity(op.outputs[0])):
            for tensor in op.outputs:
                self._stored[tensor] = self._permuted(tensor, order)
            outputs = tuple(self._stored[tensor].tensor for tensor in op.outputs)
            op = replace(op, outputs=outputs, axes=tuple(axes))
        self.operations.append(op)

    def _permuted(self, tensor: Buffer, order: Order) -> _Stored:
        new = Buffer.of(tensor.name, _arranged(tensor.lengths, order), tensor.dtype)
        if source := self._graph.sources.get(tensor):
            self.sources[new] = replace(source, order=order)
        return _Stored(new, order)

    def _stored_as(self, tensor: Buffer) -> _Stored:
        return self._stored.get(tensor) or _Stored(tensor, _identity(tensor))

    def _stored_read(self, load: Load) -> Load:
        return _read_of(self._stored_as(load.buffer), load)

    def _read(self, op: Compute, axes: Sequence[Var], load: Load) -> Expr:
        """A map's constants take its order. A sum's weights are packed later, to suit its loops."""
        if op.reducer or not self._graph.is_stored_constant(load.buffer) or has_divisions(load):
            return self._stored_read(load)
        places = [
            sorted(axes.index(x) for x in variables_in([i]) if x in axes) for i in load.indices
        ]
        order = _sorted_in_place(_identity(load.buffer), dict(x for x in enumerate(places) if x[1]))
        return _read_of(self._in_order(load.buffer, tuple(order)), load)

    def _in_order(self, tensor: Buffer, order: Order) -> _Stored:
        stored = self._stored_as(tensor)
        if stored.order == order:
            return stored
        if (tensor, order) not in self._copies:
            self._copies[tensor, order] = copy = self._permuted(tensor, order)
            if self._graph.is_stored_constant(tensor):
                read = self.constants.recipe(methodcaller("transpose", order), tensor)
                self.constants.add(copy.tensor, read)
            else:
                relative = [stored.order.index(n) for n in order]
                self.operations.append(copy_of(stored.tensor, copy.tensor, relative))
        return self._copies[tensor, order]


def _following(axes: Sequence[Var], load: Load) -> list[Var]:
    """The axes in the order of their strides in a read. Those that it lacks keep their places."""
    keys: dict[Var, tuple[int, ...]] = {}
    for dimension, index in enumerate(load.indices):
        if not isinstance(index, Index):
            keys |= dict.fromkeys(variables_in([index]), (dimension,))
            continue
        for atom, weight in index.terms.items():
            # An axis that is multiplied by sizes has a longer stride than one that is not.
            keys |= dict.fromkeys(atom.variables, (dimension, -len(atom.variables), -abs(weight)))
    return _sorted_in_place(axes, keys)


def _sorted_in_place(items: Sequence[T], keys: Mapping[T, Any]) -> list[T]:
    """Items with no key stay where they are."""
    ordered = iter(sorted((x for x in items if x in keys), key=keys.__getitem__))
    return [next(ordered) if x in keys else x for x in items]


def _read_of(stored: _Stored, load: Load) -> Load:
    return Load(stored.tensor, _arranged(load.indices, stored.order))


def _arranged(items: Sequence[T], order: Order) -> tuple[T, ...]:
    return tuple(items[n] for n in order)


def _identity(tensor: Buffer) -> Order:
    return tuple(range(len(tensor.shape)))


def _is_same_order(tensor: Buffer, a: Order, b: Order) -> bool:
    """Dimensions of one element do not count."""
    return [n for n in a if tensor.lengths[n] != 1] == [n for n in b if tensor.lengths[n] != 1]
