"""How much of a reduction's work its `where` leaves."""

from random import Random

from tunecli.dag.analysis import cached
from tunecli.dag.operation import Compute
from tunecli.ir.conditions import implied_guards
from tunecli.ir.index import Index
from tunecli.ir.interval import Interval, interval_of
from tunecli.ir.simplify import simplify

_SAMPLES = 256


@cached
def visible_share(op: Compute, spans: tuple[int, ...] = ()) -> float:
    """The share of the tiles of a reduction, with these lengths along its axes or else of one
    point, in which `where` may hold. It is estimated from a sample, and is never 0."""
    guards, rng, visible = implied_guards(simplify([op.where])[0]), Random(0), 1
    spans = spans or (1,) * len(op.all_axes)
    for _ in range(_SAMPLES - 1):
        starts = (rng.randrange(axis.extent) // n * n for axis, n in zip(op.all_axes, spans))
        tile = dict(zip(op.all_axes, map(Interval, map(Index.of, starts), spans)))
        visible += all(interval_of(guard, tile).low < 0 for guard in guards)
    return visible / _SAMPLES
