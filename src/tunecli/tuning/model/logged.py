"""Finds the records of a model's layers in a log."""

from collections.abc import Iterable
from contextlib import suppress
from functools import cache

from tunecli.backends.choice import DeviceOptions, DeviceUse
from tunecli.backends.fitting import best_fits, versions_by_workload
from tunecli.dag.serial import dag_to_json, digest
from tunecli.errors import WorkloadError
from tunecli.models.plan import Layer, Plan
from tunecli.records.record import Record, Task
from tunecli.target.cpu import local_cpu
from tunecli.target.target import Target
from tunecli.tuning.model.tasks import definition_at


def records_by_layer(plan: Plan, records: Iterable[Record]) -> dict[Layer, list[Record]]:
    """Those of any target, machine and sizes whose definition is a layer's. A layer that has
    none is left out."""
    by_title: dict[str, list[Layer]] = {}
    for layer in plan.layers:
        by_title.setdefault(Task(layer.key, "").title, []).append(layer)

    @cache
    def layer_of(task: Task) -> Layer | None:
        return next((x for x in by_title.get(task.workload_title, ()) if _defines(x, task)), None)

    found: dict[Layer, list[Record]] = {}
    for record in records:
        if owner := layer_of(record.task):
            found.setdefault(owner, []).append(record)
    return found


def _defines(layer: Layer, task: Task) -> bool:
    """A record that was edited, or that lost its comment lines, has only its key."""
    if list(task.sizes) == [size.name for size in layer.dag.sizes]:
        with suppress(WorkloadError):
            dag = definition_at(layer, task.sizes.values()).dag
            return task.digest in ("", digest(dag_to_json(dag)))
    return False


def fitting_records(
    plan: Plan,
    best: Iterable[Record],
    target: str | None,
    threads: int | None = None,
    use: DeviceUse = DeviceUse.IF_PRESENT,
) -> dict[Layer, list[Record]]:
    """Of the `best` records of a log's tasks, those that suit the target and this machine most:
    one for each set of a layer's sizes, smallest first. A layer that has none is left out."""
    is_cold, each_device = has_cold_weights(plan), use is DeviceUse.NEVER
    options = DeviceOptions(threads, use, cold_weights=is_cold)
    return {
        layer: versions_by_workload(
            best_fits(own, target, each_device, threads, is_cold), target, options
        )[0]
        for layer, own in records_by_layer(plan, best).items()
    }


def has_cold_weights(plan: Plan) -> bool:
    """Whether the weights take over half of this CPU's last cache, and so leave it between runs."""
    bases = {plan.view_of(tensor).base for call in plan.calls for tensor in call.inputs}
    weights = sum(tensor.bytes for tensor in bases if tensor in plan.constants)
    return weights > local_cpu(Target("llvm"), None).cache_bytes[-1] / 2
