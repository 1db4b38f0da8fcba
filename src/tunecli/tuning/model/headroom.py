"""How far a layer's kernel is from what this machine could do at best."""

from tunecli.dag.analysis import operation_count
from tunecli.dag.graph import Dag
from tunecli.measure.cpu.limits import Limits
from tunecli.records.record import Candidate
from tunecli.records.steps import replay

_ACTIVATION_BYTES = 2 << 20  # Activations come from a cache that holds about this much.


class Roofline:
    def __init__(self, threads: int, cold_weights: bool) -> None:
        limits = Limits(threads)
        self._flops, self._near = limits.flops(), limits.bandwidth(_ACTIVATION_BYTES)
        far = 2 * limits.cpu.cache_bytes[-1]
        self._weights = limits.bandwidth(far) if cold_weights else self._near

    def least_seconds(self, dag: Dag, candidate: Candidate) -> float:
        """For the arithmetic that is left after the candidate's rewrites."""
        rewritten = Dag(tuple(stage.op for stage in replay(dag, candidate.steps).stages), (), ())
        operations = min(operation_count(dag), operation_count(rewritten))
        weights = sum(tensor.bytes for tensor in dag.layout_free)
        others = sum(tensor.bytes for tensor in dag.inputs + dag.outputs) - weights
        return max(operations / self._flops, weights / self._weights + others / self._near)
