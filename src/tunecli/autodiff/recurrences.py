"""Back-propagation through time.

The body of a recurrence is differentiated twice, as ordinary stages over all steps. With time
reversed, and for the earlier states that it reads, that gives the body of a second recurrence,
which carries the states' gradients back. With those known, it gives the gradients of the inputs.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from tunecli.autodiff.terms import (
    Term,
    axes_over,
    copied,
    defined,
    gradient_name,
    input_like,
    read,
    stage,
    substituted,
    total,
    zeros,
)
from tunecli.dag.operation import Compute, Operation
from tunecli.dag.primitives.recurrence import Recurrence
from tunecli.dag.recurrences import scan
from tunecli.dag.tensor import Tensor
from tunecli.errors import GradientError, WorkloadError
from tunecli.ir.buffer import Buffer
from tunecli.ir.expr import Expr, Load, loads, rewrite
from tunecli.ir.index import Index, Length, Var, as_length, minimum
from tunecli.ir.simplify import as_index, is_negative, simplify

# The reverse pass: from stages, and the gradients of some results, to those of some sources.
Differentiate = Callable[
    [Sequence[Operation], Mapping[Buffer, Tensor], Sequence[Buffer]], list[Tensor]
]
# A state, and by how many steps a read of it looks back.
_Lagged = tuple[Buffer, int]


def of_recurrence(
    op: Recurrence,
    given: Mapping[Buffer, Tensor],
    sources: Sequence[Buffer],
    differentiate: Differentiate,
) -> list[tuple[Buffer, Tensor]]:
    """Parts of the gradients of its inputs, from those `given` for its float states. The body is
    differentiated for the `sources` only."""
    carried = _carried(op, given, differentiate) if op.steps else {}
    whole = {state: _whole(op, state, own, carried) for state, own in given.items()}
    found = [
        (init, _of_init(init, whole[x])) for init, x in zip(op.inits, op.outputs) if x in whole
    ]
    if not op.steps:
        return found
    body = _Steps(op, op.steps, lambda step: step + op.first_step)
    seeds: dict[Buffer, Tensor] = {body.updates[x]: body.at_steps(own) for x, own in whole.items()}
    return [*found, *zip(sources, differentiate(body.stages, seeds, sources))]


def _carried(
    op: Recurrence, given: Mapping[Buffer, Tensor], differentiate: Differentiate
) -> dict[_Lagged, Tensor]:
    """What each step adds to the gradient of each earlier state that it reads. They begin with as
    many zeros as the longest lag, and go on from the last step to the first."""
    reads = ((own, x) for own in op.body for x in loads(own.expressions) if x.buffer in op.outputs)
    lags = [_lagged(op, own, load)[1] for own, load in reads]
    longest, last = max(lags, default=0), Index.of(op.outputs[0].lengths[0]) - 1
    body = _Steps(op, op.steps + longest, lambda step: minimum(last + longest - step, last))
    earlier = {key: tensor for key, tensor in body.earlier.items() if key[0] in given}
    if not earlier:
        return {}
    states = {key: input_like(f"{gradient_name(key[0])}.carried", x) for key, x in earlier.items()}
    seeds: dict[Buffer, Tensor] = {}
    for state, own in given.items():
        step, *rest = axes = axes_over(body.updates[state].lengths)
        parts = [
            read(x, [Index.of(step) - lag, *rest]) for (y, lag), x in states.items() if y is state
        ]
        value = total([read(body.at_steps(own), axes), *parts])
        seeds[body.updates[state]] = stage(gradient_name(state), axes, Term(value))
    updates = map(copied, differentiate(body.stages, seeds, list(earlier.values())))
    inits = [
        zeros("zeros", Buffer.of("", (longest, *x.lengths[1:]), x.dtype)) for x in states.values()
    ]
    try:
        results = scan(inits, list(updates), list(states.values()), name=f"grad_{op.name}")
    except WorkloadError as error:
        raise GradientError(
            f"{op.name} has no gradient: a step of it would need a scatter"
        ) from error
    return dict(zip(states, results if len(states) > 1 else [results]))


def _whole(
    op: Recurrence, state: Buffer, given: Tensor, carried: Mapping[_Lagged, Tensor]
) -> Tensor:
    """The gradient of a state, with what the later steps add."""
    step, *rest = axes = axes_over(state.lengths)
    parts: list[Expr] = [read(given, axes)]
    for lag, own in ((lag, own) for (x, lag), own in carried.items() if x is state):
        computed = Index.of(step) + lag - op.first_step
        value = read(own, [own.lengths[0] - computed - 1, *rest])
        parts.append(Term(value, (is_negative(-computed - 1),)).at({}).guarded)
    return stage(gradient_name(state), axes, Term(total(parts)))


def _of_init(init: Buffer, whole: Tensor) -> Tensor:
    """At some sizes there may be fewer steps than the init has."""
    axes = axes_over(init.lengths)
    is_used = is_negative(Index.of(axes[0]) - whole.lengths[0])
    return stage(gradient_name(init), axes, Term(read(whole, axes), (is_used,)).at({}))


def _lagged(op: Recurrence, reader: Compute, load: Load) -> _Lagged:
    step = as_index(simplify(load.indices[:1])[0])
    if not (step and (lag := Index.of(reader.axes[0]) - step).is_constant):
        raise GradientError(
            f"{op.name} has no gradient: {reader.name} reads a state at a step that is not a fixed "
            "number before its own"
        )
    return load.buffer, lag.offset


class _Steps:
    """The body as ordinary stages, whose first axis has `count` values. `time` gives the step that
    each stands for. The stages read states through the copies in `earlier`."""

    def __init__(self, op: Recurrence, count: Length, time: Callable[[Index], Index]) -> None:
        self._op, self._count, self._time = op, as_length(count), time
        self._results: dict[Buffer, Tensor] = {}
        self.earlier: dict[_Lagged, Tensor] = {}
        self.stages = list(map(self._stage, op.body))
        self.updates = {state: self._results[update] for update, state in op.state_of.items()}

    def at_steps(self, tensor: Buffer, lag: int = 0) -> Tensor:
        step, *rest = axes = axes_over((self._count, *tensor.lengths[1:]))
        time = self._time(Index.of(step)) - lag
        term = Term(read(tensor, [time, *rest]), (is_negative(-time - 1),))
        return stage(f"{tensor.name}.steps", axes, term.at({}))

    def _stage(self, op: Compute) -> Operation:
        step = Var(op.axes[0].name, self._count)

        def rule(node: Expr) -> Expr:
            if isinstance(node, Load) and node.buffer in self._op.outputs:
                if (key := _lagged(self._op, op, node)) not in self.earlier:
                    self.earlier[key] = self.at_steps(*key)
                return Load(self.earlier[key], (step, *node.indices[1:]))
            if isinstance(node, Load) and node.buffer in self._results:
                return Load(self._results[node.buffer], (step, *node.indices[1:]))
            return node

        time = {op.axes[0]: self._time(Index.of(step))}
        *body, where = substituted(rewrite(op.expressions, rule), time)
        own = replace(op, axes=(step, *op.axes[1:]), body=tuple(body), where=where)
        results = defined(own, [tensor.name for tensor in op.outputs])
        self._results.update(zip(op.outputs, results))
        return results[0].op
