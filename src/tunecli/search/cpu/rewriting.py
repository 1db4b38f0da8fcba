"""The CPU's rules for rewrites: where each is offered, and how likely it is to be taken."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from math import prod

from tunecli.choices import Chooser
from tunecli.dag.analysis import cached, vector_lanes
from tunecli.dag.operation import Compute, Operation
from tunecli.intrinsics.match import matches
from tunecli.intrinsics.table import INTRINSICS
from tunecli.ir.buffer import Buffer
from tunecli.ir.expr import loads
from tunecli.ir.index import extent_of, product
from tunecli.ir.simplify import simplify
from tunecli.ir.value_range import value_range
from tunecli.rewrites.narrowing import narrowed
from tunecli.rewrites.winograd import convolution_of
from tunecli.rewrites.winograd_transforms import PAIRS, TAPS
from tunecli.rewrites.zero_points import BYTES, offset_product
from tunecli.schedule.rewrite_steps import (
    ContractionOrder,
    NarrowBounds,
    Rewrite,
    Winograd,
    ZeroPoint,
)
from tunecli.schedule.state import State
from tunecli.search.contraction_order import cheapest_order
from tunecli.search.cpu.masks import visible_share
from tunecli.search.cpu.online import choose_online_softmax
from tunecli.target.cpu import Cpu

# The suffix of the choice between rewrites of a stage, and the option for none.
REWRITTEN, AS_WRITTEN = " rewritten", "as written"
_LEAST_GAIN = 1.1
# For each element that a Winograd transform reads or writes, in multiply-adds; and for each
# transformed weight, which must be fetched however few tiles use it.
_TRANSFORM_COST, _WEIGHT_COST = 14, 6
# What skipping hidden terms costs, as a share of all the terms.
_SKIPPING_COST = 0.15


@dataclass(frozen=True)
class _Site:
    operations: tuple[Operation, ...]
    outputs: tuple[Buffer, ...]
    layout_free: tuple[Buffer, ...]
    stage: int
    cpu: Cpu


# An option's name, its step, and a guess of how many times as fast it makes the stage.
_Offer = tuple[str, Rewrite, float]
_Rule = Callable[[_Site], Iterator[_Offer]]


def choose_rewrites(chooser: Chooser, state: State, cpu: Cpu) -> None:
    """Each reduction of the definition gets one rewrite at most. Readers come first, since the
    order of a contraction can take in its producers. An integer sum that it makes, of the terms
    that share a scale, may then lose a zero point."""
    choose_online_softmax(chooser, state, cpu)
    for op in reversed(state.dag.computes):
        before = state.operations
        if isinstance(_choose(chooser, state, cpu, op, _RULES), ContractionOrder):
            for part in [each for each in state.operations if each not in before]:
                _choose(chooser, state, cpu, part, (_zero_point,))


def _choose(
    chooser: Chooser, state: State, cpu: Cpu, op: Operation, rules: tuple[_Rule, ...]
) -> Rewrite | None:
    dag = state.dag
    if not (isinstance(op, Compute) and op.reducer) or op not in (operations := state.operations):
        return None
    site = _Site(operations, dag.outputs, dag.layout_free, operations.index(op), cpu)
    offers = [offer for offer in _offers(site, rules) if offer[1].holds_at_all_sizes(state)]
    weights = {AS_WRITTEN: 1.0} | {name: gain**2 for name, _, gain in offers}
    chosen = chooser.pick(f"{op.name}{REWRITTEN}", weights)
    for name, step, _ in offers:
        if name == chosen:
            state.apply(step)
            return step
    return None


@cached
def _offers(site: _Site, rules: tuple[_Rule, ...]) -> list[_Offer]:
    return [offer for rule in rules for offer in rule(site) if offer[-1] >= _LEAST_GAIN]


def _contraction_order(site: _Site) -> Iterator[_Offer]:
    if found := cheapest_order(site.operations, site.outputs, site.stage):
        yield "in parts", *found


def _winograd(site: _Site) -> Iterator[_Offer]:
    if not (conv := convolution_of(site.operations[site.stage])):
        return
    channels, filters, groups = (
        prod(axis.extent for axis in axes) for axes in (conv.channels, conv.filters, conv.groups)
    )
    is_packed = all(load.buffer in site.layout_free for load in loads([conv.weights]))
    weights = channels * filters * (_WEIGHT_COST if is_packed else 3 * _TRANSFORM_COST)
    # The transforms are vectors of channels, and of filters.
    lanes = vector_lanes(conv.op, site.cpu.vector_bytes)
    each = channels * max(filters, lanes)
    each += _TRANSFORM_COST * (max(channels, lanes) + max(filters, lanes))
    for size in PAIRS:
        points = groups * (size + TAPS - 1) ** len(conv.taps)
        cost = points * (extent_of(product(conv.tile_counts(size))) * each + weights)
        yield f"F({size}, 3)", Winograd(site.stage, 0, size), conv.op.points / cost


def _narrow_bounds(site: _Site) -> Iterator[_Offer]:
    """Only for a sum. A masked maximum is a softmax's as a rule, and a small part of its work."""
    op = narrowed(site.operations, site.outputs, site.stage)
    if op and op.reducer and op.reducer.op == "add":
        yield "narrowed", NarrowBounds(site.stage, 0), 1 / (visible_share(op) + _SKIPPING_COST)


def _zero_point(site: _Site) -> Iterator[_Offer]:
    """Where a better intrinsic would then fit. The other factor is summed as well, and so must
    not be layout-free: only an input that is read in one way is packed."""
    op, features = site.operations[site.stage], site.cpu.extensions
    assert isinstance(op, Compute)
    fitting = (match.intrinsic for match in matches(op, features, frozenset()))
    rate = max((row.speed_up for row in fitting), default=1)
    rows = [row for row in INTRINSICS.values() if row.is_available(features) and not row.greatest]
    for factor, byte in ((factor, byte) for factor in (1, 0) for byte in BYTES):
        product = offset_product(op, factor, byte)
        if not product or any(x.buffer in site.layout_free for x in loads([product.other])):
            continue
        values = value_range(simplify([product.other])[0])
        for row in (row for row in rows if len(row.operand_types) == 2 and not row.is_warp_wide):
            orders = row.operand_types, row.operand_types[::-1]
            if any(own is byte and other.holds(*values) for own, other in orders):
                step = ZeroPoint(site.stage, 0, factor, byte.value)
                yield "without a zero point", step, 0.9 * row.speed_up / rate
                return


_RULES = _contraction_order, _winograd, _narrow_bounds, _zero_point
