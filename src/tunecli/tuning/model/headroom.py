"""How far a layer's kernel is from what this machine could do at best."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from functools import cache

from tunecli.dag.analysis import operation_count
from tunecli.dag.graph import Dag
from tunecli.intrinsics.table import INTRINSICS
from tunecli.ir.buffer import Buffer
from tunecli.ir.expr import Load, walk
from tunecli.measure.cpu.limits import Limits
from tunecli.records.record import Candidate
from tunecli.records.steps import decode, replay
from tunecli.schedule.hints import Tensorize

_ACTIVATION_BYTES = 2 << 20  # Activations come from a cache that holds about this much.


@dataclass(frozen=True)
class Roofline:
    """The float32 operations, and the bytes of activations and of weights, in a second."""

    flops: float
    activations: float
    weights: float

    @staticmethod
    @cache
    def measured(threads: int, cold_weights: bool) -> Roofline:
        """On a busy machine threads wait for each other, and one alone then shows more."""
        rates = {limits: limits.flops() for limits in map(Limits, {1, threads})}
        limits, flops = max(rates.items(), key=lambda entry: entry[1])
        near = limits.bandwidth(_ACTIVATION_BYTES)
        far = 2 * limits.cpu.cache_bytes[-1]
        return Roofline(flops, near, limits.bandwidth(far) if cold_weights else near)

    def least_seconds(self, dag: Dag, candidate: Candidate) -> float:
        """For the arithmetic that is left after the candidate's rewrites, at the rate of the
        instructions that it uses."""
        stages = replay(dag, candidate.steps).stages
        rewritten = Dag(tuple(stage.op for stage in stages if not stage.precomputed), (), ())
        operations = min(operation_count(dag), operation_count(rewritten))
        rows = (
            INTRINSICS[x.intrinsic]
            for x in map(decode, candidate.steps)
            if isinstance(x, Tensorize)
        )
        peak = self.flops * max((row.terms / row.cost for row in rows), default=1)
        read = _bytes_read(dag)
        weights = sum(read[tensor] for tensor in dag.layout_free)
        others = sum(read.values()) + sum(tensor.bytes for tensor in dag.outputs) - weights
        return max(operations / peak, weights / self.weights + others / self.activations)


def _bytes_read(dag: Dag) -> dict[Buffer, int]:
    """A table of which a few rows are looked up counts with those alone."""
    loads = Counter({tensor: tensor.size for op in dag.primitives for tensor in op.inputs})
    for op in dag.computes:
        for node in walk(op.expressions):
            if isinstance(node, Load):
                loads[node.buffer] += op.points
    return {tensor: min(loads[tensor], tensor.size) * tensor.dtype.bytes for tensor in dag.inputs}
