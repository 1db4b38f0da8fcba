"""What `tune`, `replay` and `inspect` show of a model, as text and as JSON."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tunecli.backends.device import Device
from tunecli.cli.formatting import counted, duration, gigaflops, one_line
from tunecli.cli.model.layers import LayerTable
from tunecli.cli.terminal import Terminal
from tunecli.dag.sizes import format_sizes
from tunecli.models.plan import Layer, Plan
from tunecli.records.record import Record
from tunecli.tuning.model.job import ModelJob
from tunecli.tuning.model.precision import describe_precision
from tunecli.tuning.model.report import ModelProfile
from tunecli.validation.models.check import ModelCheck

MOST_ROWS = 12
Field = tuple[str, str]


@dataclass(frozen=True)
class ModelSummary:
    """There is a table for each set of sizes. `place` says where their times are from."""

    plan: Plan
    target: str
    place: str
    tables: Sequence[LayerTable]
    records: Mapping[Layer, Sequence[int]]
    check: ModelCheck | None = None

    @property
    def title(self) -> str:
        return f"{one_line(self.plan.name)} on {self.place}"

    def show(
        self, terminal: Terminal, fields: Iterable[Field], most: int | None = MOST_ROWS
    ) -> None:
        """Each table has at `most` that many rows of its own."""
        terminal.line(self.title, "bold")
        terminal.fields(fields)
        for table in self.tables:
            terminal.line()
            if len(self.tables) > 1:
                terminal.line(table.title, "bold")
            terminal.print(table.drawn(terminal.console.width, most))

    def time_fields(self, label: str = "time") -> list[Field]:
        return labelled(label, map(describe_time, self.tables))

    def as_json(self) -> dict[str, Any]:
        return {
            "name": self.plan.name,
            "target": self.target,
            "check": check_as_json(self.check),
            "untuned": untuned_as_json(self.plan, self.records),
            "times": [table.as_json(self.records) for table in self.tables],
        }


def record_numbers(records: Iterable[tuple[Layer, Record | None]]) -> dict[Layer, list[int]]:
    numbers: dict[Layer, list[int]] = {}
    for layer, record in records:
        if record:
            numbers.setdefault(layer, []).append(record.number)
    return numbers


def logged_numbers(job: ModelJob) -> dict[Layer, list[int]]:
    return record_numbers((task.layer, record) for task, record in job.logged.items())


def untuned_as_json(plan: Plan, records: Mapping[Layer, Sequence[int]]) -> list[str]:
    return [layer.key for layer in plan.layers if layer not in records]


def labelled(label: str, values: Iterable[str]) -> list[Field]:
    return [("" if n else label, value) for n, value in enumerate(values)]


def describe_layers(plan: Plan) -> str:
    return f"{counted(len(plan.calls), 'call')} of {counted(len(plan.layers), 'layer')}"


def describe_time(table: LayerTable) -> str:
    profile = table.profile
    if not profile.measured:
        return f"about {time_at(profile)}: an estimate"
    speed = gigaflops(table.total.operations, profile.seconds)
    return time_at(profile) + (speed and f", {speed} GFLOP/s")


def time_at(profile: ModelProfile) -> str:
    return duration(profile.seconds) + (
        f" at {format_sizes(profile.sizes)}" if profile.sizes else ""
    )


def check_fields(check: ModelCheck | None, device: Device) -> list[Field]:
    if check is None:
        return []
    return [
        ("not checked", check.unchecked)
        if check.unchecked
        else ("checked", describe_check(check, device)),
        ("precision", describe_precision(check, device)),
    ]


def describe_check(check: ModelCheck, device: Device) -> str:
    text = "equal to onnx's evaluator"
    if check.error:
        text = f"off onnx's evaluator by {check.error:.1e} of the largest output"
        text += (
            "; each kernel is right, and rounding errors change this model's outputs as much"
            if check.is_sensitive
            else f", where the tolerance is {check.tolerance:.0e}"
        )
    text += f", at {len(check.sizes)} sets of sizes" if len(check.sizes) > 1 else ""
    return text + ("" if device.machine else f"; {device.where_checked}")


def check_as_json(check: ModelCheck | None) -> dict[str, Any] | None:
    if check is None:
        return None
    return {
        "error": check.error,
        "tolerance": check.tolerance,
        "sizes": list(check.sizes),
        "sensitive": check.is_sensitive,
        "precision": check.precision,
        "unchecked": check.unchecked or None,
    }
