"""Sends the gradient of a read to the elements that were read, in work of the reader's order."""

from collections.abc import Sequence
from dataclasses import replace

from tunecli.autodiff.inversion import Inverse, inverted, nominal_count
from tunecli.autodiff.terms import Term, axes_over, gradient_name, read, stage, zeros
from tunecli.dag.analysis import clamped
from tunecli.dag.primitives.scatter import Form, Scatter
from tunecli.dag.sizes import safe_reads
from tunecli.dag.tensor import Tensor, results_of
from tunecli.ir.expr import TRUE, Binary, Const, Load, binary, select, variables_in
from tunecli.ir.index import Index, Var
from tunecli.ir.simplify import as_index, simplify

# A gather may visit this many times as many points as the reader and the tensor have together.
_MOST_VISITS = 4


def transposed(load: Load, term: Term, axes: Sequence[Var], at: Sequence[Var]) -> Term:
    """The gradient of the element `at` of a tensor, from that of a read at each point of `axes`."""
    nest, used = (*axes, *term.summed), variables_in(load.indices)
    inverse = inverted(load.indices, nest, at)
    if inverse and _is_cheap(inverse, nest, at):
        is_summed = any(axis.length != 1 for axis in nest if axis not in used)
        if not is_summed or _is_dense(inverse):
            inner = Term(term.value, inverse.conditions + term.conditions, inverse.summed)
            return inner.at(inverse.values)
    if others := tuple(axis for axis in nest if axis not in used and axis.length != 1):
        kept = _in_storage_order(load, [axis for axis in nest if axis not in others])
        partial = stage(f"{gradient_name(load.buffer)}.read", kept, replace(term, summed=others))
        return transposed(load, Term(read(partial, kept)), kept, at)
    return Term(read(_scattered(load, replace(term, summed=()), nest), at))


def _is_cheap(inverse: Inverse, nest: Sequence[Var], at: Sequence[Var]) -> bool:
    points, elements, terms = (
        nominal_count(axis.length for axis in each) for each in (nest, at, inverse.summed)
    )
    return elements * terms <= _MOST_VISITS * (points + elements)


def _is_dense(inverse: Inverse) -> bool:
    """Whether neighbouring elements have the same terms, shifted. Otherwise, as in a convolution
    with a stride, the long sum runs faster over the reader's own axes."""
    is_plain = all(isinstance(x, Var) for value in inverse.values.values() for x in value.terms)
    return is_plain and not any(isinstance(x, Binary) and x.op == "eq" for x in inverse.conditions)


def _in_storage_order(load: Load, axes: Sequence[Var]) -> list[Var]:
    """The longest axis of each dimension in the tensor's order. The others, such as a window's,
    come after the first, which in a recurrence must count the steps."""
    main = []
    for index in load.indices:
        own = [axis for axis in axes if axis in variables_in([index]) and axis not in main]
        main += sorted(own, key=lambda axis: nominal_count([axis.length]))[-1:]
    return [*main[:1], *(axis for axis in axes if axis not in main), *main[1:]]


def _scattered(load: Load, term: Term, nest: Sequence[Var]) -> Tensor:
    """The last dimensions that are read whole stay rows, so that they are added as vectors."""
    tensor, name = load.buffer, gradient_name(load.buffer)
    indices, rows = list(load.indices), list[Var]()
    while len(indices) > 1 and (axis := _whole_axis(load, len(indices) - 1, nest)):
        if axis in rows or axis in variables_in(indices[:-1]):
            break
        rows.insert(0, axis)
        indices.pop()
    outer = [axis for axis in nest if axis not in rows]
    # An index is now read at every point, and there its own reads may lie out of range.
    *safe, _ = safe_reads(indices, TRUE, set(outer))
    places = [clamped(index, length) for index, length in zip(safe, tensor.lengths)]
    form = Form.ROWS if len(places) == 1 else Form.COORDINATES
    coordinate, place = () if form is Form.ROWS else axes_over([len(places)]), places[0]
    for n, other in enumerate(places[1:], 1):
        place = select(binary("eq", coordinate[0], Const(n, coordinate[0].dtype)), other, place)
    inputs = (
        zeros(f"{name}.zeros", tensor),
        stage(f"{name}.places", [*coordinate, *outer], Term(place)),
        stage(f"{name}.updates", [*outer, *rows], term),
    )
    output = Tensor(name, tensor.lengths, tensor.dtype)
    return results_of(Scatter(name, (output,), inputs, form.value, 0, "add"))[0]


def _whole_axis(load: Load, dimension: int, nest: Sequence[Var]) -> Var | None:
    index, length = as_index(simplify([load.indices[dimension]])[0]), load.buffer.lengths[dimension]
    return next((x for x in nest if Index.of(x) == index and x.length == length), None)
