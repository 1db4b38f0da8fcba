"""The tasks of a model: each of its layers, at each set of its own sizes."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from math import inf
from statistics import fmean

from tunecli.codegen.dispatch import nearest
from tunecli.dag.graph import Dag
from tunecli.dag.operation import Requirement
from tunecli.dag.size_search import allowed_near
from tunecli.dag.sizes import requirements
from tunecli.frontend.workload import Definition
from tunecli.ir.index import Index, Var
from tunecli.models.plan import Layer, Plan
from tunecli.records.record import Candidate
from tunecli.tuning.model.report import ModelProfile
from tunecli.tuning.model.sizes import LayerSizes, Point, not_empty, values_at


@dataclass(frozen=True, eq=False)
class LayerTask:
    """`calls` has the position of a point, and of a call in the plan, for each use of the task.
    Their number is the weight of the definition."""

    layer: Layer
    definition: Definition
    calls: tuple[tuple[int, int], ...] = ()

    def seconds_in(self, profiles: Sequence[ModelProfile]) -> float:
        """The mean of its calls."""
        return fmean(profiles[point].calls[n] for point, n in self.calls)

    def share_in(self, profiles: Sequence[ModelProfile]) -> float:
        """Of the model's time. All points count alike, though the small ones take less time."""
        shares = (profiles[p].calls[n] / (profiles[p].seconds or inf) for p, n in self.calls)
        return sum(shares) / len(profiles)


def layer_tasks(plan: Plan, points: Sequence[Point], settled: LayerSizes) -> list[LayerTask]:
    """A layer in `settled` has a task for each of its sizes there, and no others."""

    @cache
    def sizes_of_task(layer: Layer, sizes: tuple[int, ...]) -> tuple[int, ...]:
        if layer in settled:
            return settled[layer][nearest(settled[layer], sizes)]
        return _without_empty(layer.dag, sizes)

    uses: dict[tuple[Layer, tuple[int, ...]], list[tuple[int, int]]]
    uses = {(layer, sizes): [] for layer in plan.layers for sizes in settled.get(layer, ())}
    for p, point in enumerate(points):
        values = values_at(plan, point)
        for c, call in enumerate(plan.calls):
            sizes = sizes_of_task(call.layer, tuple(call.sizes_at(values).values()))
            uses.setdefault((call.layer, sizes), []).append((p, c))
    return [
        LayerTask(layer, replace(definition_at(layer, sizes), weight=len(calls)), tuple(calls))
        for (layer, sizes), calls in uses.items()
    ]


def definition_at(layer: Layer, sizes: Iterable[int]) -> Definition:
    definition, names = Definition(layer.key, layer.dag), [size.name for size in layer.dag.sizes]
    return definition.at(dict(zip(names, sizes))) if names else definition


def schedules_of(chosen: Mapping[LayerTask, Candidate]) -> dict[Layer, list[tuple[Dag, Candidate]]]:
    schedules: dict[Layer, list[tuple[Dag, Candidate]]] = {}
    for task in sorted(chosen, key=lambda task: task.definition.dag.values):
        schedules.setdefault(task.layer, []).append((task.definition.dag, chosen[task]))
    return schedules


def summed_profiles(
    points: Sequence[Point], seconds: Mapping[LayerTask, float]
) -> list[ModelProfile]:
    """Estimates, from the seconds of one call of each task."""
    by_call = sorted((call, each) for task, each in seconds.items() for call in task.calls)
    times = [[each for (at, _), each in by_call if at == n] for n in range(len(points))]
    return [ModelProfile(point, sum(own), own, measured=False) for point, own in zip(points, times)]


def _without_empty(dag: Dag, sizes: tuple[int, ...]) -> tuple[int, ...]:
    """The nearest sizes at which no tensor or sum is empty, since only those can be searched.
    A schedule is right at every size, so it serves the empty case too."""
    if not sizes:
        return sizes
    axes = (axis for op in dag.all_computes for axis in op.reduce_axes if axis.varies)
    sums = [Requirement(-Index.of(axis.length), (), "a sum is empty") for axis in axes]
    wanted: dict[Var, int] = {size: max(value, 1) for size, value in zip(dag.sizes, sizes)}
    conditions = [*not_empty(dag.tensors), *sums, *requirements(dag)]
    return tuple(allowed_near(wanted, dag.sizes, conditions).values())
