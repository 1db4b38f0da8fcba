"""The table of a model's time by layer."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from rich.cells import cell_len
from rich.table import Table

from tunecli.analysis.roofline import Roofline, nominal_peaks
from tunecli.backends.device import Device
from tunecli.cli.formatting import counted, duration, one_line
from tunecli.cli.terminal import table_of
from tunecli.codegen.dispatch import nearest
from tunecli.dag.analysis import operation_count
from tunecli.dag.graph import Dag
from tunecli.dag.sizes import format_sizes
from tunecli.errors import WorkloadError
from tunecli.models.descriptions import description_of
from tunecli.models.graph import Node
from tunecli.models.plan import Layer, Plan, Schedules
from tunecli.records.record import Candidate
from tunecli.tuning.model.logged import has_cold_weights
from tunecli.tuning.model.report import ModelProfile
from tunecli.tuning.model.sizes import values_at
from tunecli.tuning.model.tasks import definition_at

_WIDEST_TABLE, _NARROWEST_NAME, _GAP = 100, 10, 2


@dataclass(frozen=True)
class LayerTime:
    """The figures are sums over the `calls`. `least` is the time that the machine's limits allow,
    or 0 if that is not known. A row that stands for several layers has no `layer`."""

    layer: Layer | None
    description: str
    node: Node | None = None
    calls: int = 0
    seconds: float = 0
    least: float = 0
    operations: int = 0

    def __add__(self, other: LayerTime) -> LayerTime:
        return replace(
            self,
            calls=self.calls + other.calls,
            seconds=self.seconds + other.seconds,
            least=self.least + other.least,
            operations=self.operations + other.operations,
        )

    @property
    def share_of_limit(self) -> float | None:
        return self.least / self.seconds if self.least and self.seconds else None


@dataclass(frozen=True)
class LayerTable:
    """The `rows` are from the slowest to the fastest."""

    profile: ModelProfile
    rows: Sequence[LayerTime]

    @staticmethod
    def of(
        plan: Plan, profile: ModelProfile, schedules: Schedules, roofline: Roofline | None
    ) -> LayerTable:
        values, rows = values_at(plan, profile.sizes), dict[Layer, LayerTime]()
        for call, seconds in zip(plan.calls, profile.calls):
            layer, node = call.layer, call.nodes[0] if call.nodes else None
            row = LayerTime(layer, layer.description, node, 1, seconds)
            if dag := _fixed(layer, tuple(call.sizes_at(values).values())):
                least, operations = 0.0, operation_count(dag) if seconds else 0
                if roofline and profile.measured and seconds:
                    least = roofline.least_seconds(dag, _version(schedules[layer], dag))
                    least = min(least, seconds)  # Data in the nearest cache can beat the roofline.
                row = LayerTime(layer, _described(dag), node, 1, seconds, least, operations)
            rows[layer] = rows[layer] + row if layer in rows else row
        return LayerTable(profile, sorted(rows.values(), key=lambda row: -row.seconds))

    @property
    def title(self) -> str:
        return one_line(format_sizes(self.profile.sizes))

    @property
    def headings(self) -> list[str]:
        time = "time" if self.profile.measured else "estimate"
        return ["layer", "first node", "calls", time, "share", "of limit"]

    @property
    def total(self) -> LayerTime:
        return sum(self.rows, LayerTime(None, "all"))

    def cells(self, most: int | None = None) -> list[list[str]]:
        """Beyond `most` rows, the rest are folded into one. The last row has the total."""
        rows, total = list(self.rows), self.total
        if most and len(rows) > most + 1:
            rest = rows[most:]
            rows[most:] = [sum(rest, LayerTime(None, counted(len(rest), "other layer")))]
        return [
            [
                row.description,
                _name_of(row.node),
                f"{row.calls:,}",
                duration(row.seconds or None),
                _percent(row.seconds / total.seconds if row.seconds else None),
                _percent(row.share_of_limit),
            ]
            for row in (*rows, total)
        ]

    def drawn(self, width: int, most: int | None = None) -> Table:
        """Names lose their beginnings, which a model's nodes mostly share, to fit the `width`."""
        cells = self.cells(most)
        headings = self.headings
        widths = [max(map(cell_len, column)) + _GAP for column in zip(headings, *cells)]
        room = max(min(width, _WIDEST_TABLE) - sum(widths) + widths[1], _NARROWEST_NAME)
        rows = ([row[0], _end_of(row[1], room), *row[2:]] for row in cells)
        return table_of(headings, rows, text=(0, 1))

    def as_json(self, records: Mapping[Layer, Sequence[int]]) -> dict[str, Any]:
        """`records` has the numbers of each layer's records in the log."""
        total = self.total
        layers = [
            {
                "description": row.description,
                "workload": row.layer.key,
                "node": row.node and row.node.name,
                "operator": row.node and row.node.operator,
                "calls": row.calls,
                "seconds": row.seconds,
                "share": row.seconds / (total.seconds or 1),
                "share_of_limit": row.share_of_limit,
                "operations": row.operations,
                "records": list(records.get(row.layer, ())),
            }
            for row in self.rows
            if row.layer
        ]
        return {
            "sizes": self.profile.sizes,
            "seconds": self.profile.seconds,
            "measured": self.profile.measured,
            "share_of_limit": total.share_of_limit,
            "layers": layers,
        }


def layer_tables(
    plan: Plan, device: Device, profiles: Sequence[ModelProfile], schedules: Schedules
) -> list[LayerTable]:
    roofline = roofline_of(plan, device) if any(each.measured for each in profiles) else None
    return [LayerTable.of(plan, profile, schedules, roofline) for profile in profiles]


def roofline_of(plan: Plan, device: Device) -> Roofline | None:
    """A CPU's is measured now, and a GPU's is nominal."""
    if not device.machine:
        return None
    if gpu := getattr(device, "gpu", None):
        return Roofline(nominal_peaks(gpu).flops, gpu.bandwidth, gpu.bandwidth)
    return Roofline.measured(device.machine.threads, has_cold_weights(plan))


def _version(versions: Sequence[tuple[Dag, Candidate]], dag: Dag) -> Candidate:
    return versions[nearest([each.values for each, _ in versions], dag.values)][1]


@cache
def _fixed(layer: Layer, sizes: tuple[int, ...]) -> Dag | None:
    """None if a tensor is empty at these sizes."""
    with suppress(WorkloadError):
        return definition_at(layer, sizes).dag
    return None


_described = cache(description_of)


def _name_of(node: Node | None) -> str:
    return one_line(node.name or f"{node.operator} #{node.position}") if node else ""


def _end_of(text: str, room: int) -> str:
    if cell_len(text) <= room:
        return text
    ends = (f"..{text[-length:]}" for length in range(room, 0, -1))
    return next(end for end in ends if cell_len(end) <= room)


def _percent(share: float | None) -> str:
    if share is None:
        return ""
    return f"{share:.0%}" if share >= 0.005 else "<1%"
