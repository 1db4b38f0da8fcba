"""The graph that a template gave for some values of its knobs."""

from tunecli.dag.graph import Dag
from tunecli.dag.serial import dag_from_json
from tunecli.errors import ScheduleError, WorkloadError
from tunecli.records.record import Variant


class VariantError(WorkloadError, ScheduleError):
    """The template failed: a fault of the workload to a user, and of the schedule to a search."""


def variant_dag(variant: Variant, error_prefix: str = "") -> Dag:
    if variant.definition is None:
        raise VariantError(error_prefix + variant.fault)
    return dag_from_json(variant.definition)
