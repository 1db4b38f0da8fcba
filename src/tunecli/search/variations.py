"""A record that no sketch of ours made, as a sketch whose choices are its split lengths."""

from dataclasses import replace

from tunecli.choices import Chooser
from tunecli.dag.analysis import cached
from tunecli.records.record import Candidate
from tunecli.records.steps import decode, encode
from tunecli.schedule.loop_steps import SplitLoop
from tunecli.search.space import Schedule, Space

_LONGEST = 1024


def vary_splits(space: Space, original: Candidate, chooser: Chooser) -> Schedule:
    """With no choices given, the record's own schedule. Its steps must be legal."""
    steps = []
    for number, step in enumerate(map(decode, original.steps)):
        if isinstance(step, SplitLoop):
            lengths = (
                chooser.pick(f"step {number} length {n}", _lengths(length, step.extent))
                for n, length in enumerate(step.lengths)
            )
            step = replace(step, lengths=tuple(lengths))
        steps.append(encode(step))
    return space.replay(Candidate(steps, original.layout, None, original.variant))


@cached
def _lengths(length: int, extent: int) -> dict[int, float]:
    """Powers of two and divisors of the extent, within a factor of four of the length."""
    near = range(max(length // 4, 1), min(4 * length, max(extent, length), _LONGEST) + 1)
    return {n: 1.0 for n in near if n.bit_count() == 1 or extent % n == 0} | {length: 2.0}
