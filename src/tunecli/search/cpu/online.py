"""The CPU's rule for online softmax: where it is offered, and with how many keys in a block."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from math import pow, prod

from tunecli.choices import Chooser
from tunecli.dag.analysis import accesses
from tunecli.dag.operation import Compute
from tunecli.rewrites.online_reducer import rate_of
from tunecli.schedule.rewrite_steps import OnlineSoftmax, SoftmaxSite, softmax_sites
from tunecli.schedule.state import State
from tunecli.search.arrange import utilisation
from tunecli.search.footprint import Footprints
from tunecli.target.cpu import Cpu

ONLINE = " online"
# Below a half, so that the choices of a record that lacks this one still mean the plain form.
_CHANCE = 0.49
_BLOCKS = {32: 0.3, 64: 1.0, 128: 1.5, 256: 2.0, 512: 1.0, 1024: 0.3}
# The rows whose scores and exponentials are live together if the products are to reuse operands.
_ROWS = 64


def choose_online_softmax(chooser: Chooser, state: State, cpu: Cpu) -> None:
    asked: set[str] = set()
    while site := next((x for x in softmax_sites(state) if _name(state, x) not in asked), None):
        asked.add(name := _name(state, site))
        item = state.stages[site.stage].compute.outputs[0].dtype.arithmetic.bytes
        spills = 2 * _ROWS * site.keys * item > cpu.cache_bytes[1]
        blocks = _block_lengths(site)
        pays = site.is_weighted and blocks and (site.is_masked or spills)
        pays = pays and OnlineSoftmax(site.stage, 0, min(blocks)).holds_at_all_sizes(state)
        if pays and chooser.flip(f"{name}{ONLINE}", _CHANCE):
            state.apply(OnlineSoftmax(site.stage, 0, chooser.pick(f"{name} keys", blocks)))


def merges_blocks(op: Compute) -> bool:
    return rate_of(op.reducer) is not None


@dataclass(frozen=True)
class MergeBox:
    """The box that a merge of blocks should have around its loop over them.

    It must be whole along the `repeated` axes, on which the scores do not depend, or those would be
    computed again. It should be `lengths` long on the others: several rows that share their keys
    and values, and so few that their scores stay in the cache.
    """

    repeated: frozenset[int] = frozenset()
    lengths: Mapping[int, int] = field(default_factory=dict)

    @staticmethod
    def of(footprints: Footprints, op: Compute) -> MergeBox:
        """For any operation but a merge of blocks, it asks nothing."""
        if not merges_blocks(op):
            return MergeBox()
        top, *_, weighted = accesses(op)
        operands = accesses(footprints.programs[footprints.producers[weighted.buffer]])
        moving = {n: axis for n, axis in enumerate(op.axes) if axis.extent > 1}
        repeated = frozenset(n for n in moving if moving[n] not in top.axes)
        lengths = {n: 1 for n in moving if n not in repeated}
        sharing = [n for n in lengths if any(moving[n] not in x.axes for x in operands)]
        return MergeBox(repeated, lengths | {n: min(_ROWS, moving[n].extent) for n in sharing[-1:]})

    def renumbered(self, axes: Mapping[int, int]) -> MergeBox:
        lengths = {axes[n]: length for n, length in self.lengths.items()}
        return MergeBox(frozenset(axes[n] for n in self.repeated), lengths)

    def merit(self, box: Sequence[int]) -> float:
        return prod(map(self.merit_along, range(len(box)), box))

    def merit_along(self, axis: int, length: int) -> float:
        """1 for the best length, and less for others."""
        best = self.lengths.get(axis, length)
        return pow(min(length, best) / max(length, best), 1.5)


def _name(state: State, site: SoftmaxSite) -> str:
    return state.stages[site.stage].name


def _block_lengths(site: SoftmaxSite) -> dict[int, float]:
    """Under a mask, the blocks that are partly hidden are computed whole, so short ones gain."""
    return {
        length: weight
        * utilisation(site.keys, length) ** 2
        / (1 + (length / site.keys if site.is_masked else 0)) ** 4
        for length, weight in _BLOCKS.items()
        if 2 * length <= site.keys
    }
