"""What `inspect` shows of one record: every field and step in words, or its schedule as code."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tunecli.backends.choice import DeviceUse, device_for_task
from tunecli.cli.formatting import counted, duration, gigaflops, moment
from tunecli.cli.knob_sentences import sentence, short_title
from tunecli.cli.overview import describe_machine, describe_rewrites
from tunecli.cli.terminal import Terminal
from tunecli.dag.analysis import operation_count
from tunecli.dag.graph import Dag
from tunecli.frontend.definitions import Definitions
from tunecli.frontend.hand_written import format_workload
from tunecli.records.knobs import Knob, LoggedConfig
from tunecli.records.record import ErrorKind, Layout, Phase, Record, Task
from tunecli.records.steps import replay, rewrites_of, sentences
from tunecli.schedule.printer import format_loops

_HARDWARE = (
    "cores",
    "vector unit, bytes",
    "cache line, bytes",
    "shared memory per block, bytes",
    "local memory per block, bytes",
    "threads per block",
    "largest vthread extent",
    "warp size",
)
_LAYOUTS = {
    Layout.PLAIN: "layout-free inputs are read as they are",
    Layout.PACKED_IN_KERNEL: "the kernel repacks layout-free inputs, inside the time",
    Layout.PREPACKED: "layout-free inputs come already packed, outside the time",
}
_PHASES: dict[str, str] = {
    Phase.DEFINITION: "definition: before anything was built",
    Phase.BUILD: "build: applying the steps and compiling",
    Phase.CHECK: "check: the first run, and the comparison with numpy",
    Phase.TIMING: "timing: a later run, after the check had passed",
}
_ERRORS = (
    "it succeeded",
    "the steps could not be applied",
    "compiling on the host failed",
    "loading or compiling on the device failed",
    "the run failed",
    "the result was wrong",
    "building took too long",
    "running took too long",
    "it failed for an unknown reason",
)


@dataclass(frozen=True)
class Explanation:
    """`listing` is the schedule in the form that `--show` asks for; it is then shown alone."""

    record: Record
    fields: list[tuple[str, str]]
    steps: list[tuple[str, str]]
    listing: str | None

    @property
    def knobs(self) -> tuple[Knob, ...]:
        return self.record.config.knobs if self.record.config else ()

    def as_json(self) -> dict[str, Any]:
        return {
            "record": self.record.number,
            "fields": {label.strip(): value for label, value in self.fields if value},
            "steps": [
                {"step": raw, "sentence": words}
                for raw, (_, words) in zip(self.record.candidate.steps, self.steps)
            ],
            "listing": self.listing,
            "knobs": (variant := self.record.candidate.variant) and variant.knobs,
            "config": [
                {"name": x.name, "kind": x.kind, "value": x.value, "sentence": sentence(x)}
                for x in self.knobs
            ],
            "rewrites": rewrites_of(self.record.candidate.steps),
        }


def with_schedules(
    records: Sequence[Record], definitions: Definitions, has_source: bool, form: str | None
) -> list[Record]:
    """AutoTVM's records get the steps that their templates give. One that has no template is
    explained by its knobs alone, unless `form` asks for its code."""
    if form not in (None, "steps"):
        return definitions.scheduled(records)
    if not has_source:
        return list(records)
    scheduled = {record.number: record for record in definitions.scheduled(records)}
    return [scheduled.get(record.number, record) for record in records]


def explain(
    record: Record, definitions: Definitions, form: str | None, log: str, target: str | None = None
) -> Explanation:
    """`log` is the arguments that name the log in a suggested command."""
    candidate, listing = record.candidate, None
    steps, variant = candidate.steps, candidate.variant
    known = variant.definition if variant else definitions.find(record.task)
    dag = definitions.dag(record) if known or form not in (None, "steps", "analysis") else None
    if dag and form == "loops":
        listing = format_loops(replay(dag.general, steps))
    elif dag and form == "python":
        listing = format_workload(record.task.name, dag.general, steps, candidate.layout)
    elif dag and form in ("ir", "passes", "llvm", "asm"):
        device = device_for_task(record.task, target, DeviceUse.NEVER)
        listing = device.listing(dag, candidate, form)
    raw = [json.dumps(step, ensure_ascii=False) for step in steps]
    fields = _autotvm_fields(record, record.config) if record.config else _task_fields(record)
    fields += _result_fields(record, dag)
    fields.append(("to reproduce", _command(record, log)))
    return Explanation(record, fields, list(zip(raw, sentences(steps, dag))), listing)


def _command(record: Record, log: str) -> str:
    result = record.result
    inputs = "".join(f" --input {name}=FILE.npy" for name in record.inputs or () if record.link)
    if result.phase == Phase.DEFINITION and result.error is ErrorKind.WRONG_ANSWER:
        return f"tunecli verify {log} --record {record.number} --reference FILE.py:FUNCTION{inputs}"
    if record.config and not record.task.digest:
        inputs = " --workload FILE.py"
    return f"tunecli replay {log} --record {record.number}{inputs}" if result.error else ""


def show(explanations: list[Explanation], terminal: Terminal) -> None:
    for n, each in enumerate(explanations):
        heading = f"record {each.record.number}: {short_title(each.record.task)}"
        if n:
            terminal.line()
        if each.listing is not None:
            if len(explanations) > 1:
                terminal.line(f"# {heading}", "bold")
            for line in each.listing.expandtabs().splitlines():
                terminal.line(line)
            continue
        terminal.line(heading, "bold")
        terminal.fields(each.fields)
        if each.record.config:
            _show_knobs(each.knobs, terminal)
            if (variant := each.record.candidate.variant) and variant.fault:
                terminal.line(f"no steps: {variant.fault}")
                continue
        count = counted(len(each.steps), "step")
        terminal.line(f"{count}, numbered from 0" if each.steps else count, "bold")
        rows = [[f"{number:4}", *step] for number, step in enumerate(each.steps)]
        terminal.table(["", "", ""], rows, text=(1, 2))


def _show_knobs(knobs: Sequence[Knob], terminal: Terminal) -> None:
    terminal.line(counted(len(knobs), "knob"), "bold")
    rows = [[f"  {x.name}", x.kind, json.dumps(x.value), sentence(x)] for x in knobs]
    terminal.table(["", "", "", ""], rows, text=range(4))


def _autotvm_fields(record: Record, config: LoggedConfig) -> list[tuple[str, str]]:
    writer = f", written by TVM {config.tvm_version}" if config.tvm_version else ""
    place = f"{config.index}: the place of these knob values in the template's space"
    return [
        ("workload key", f"{record.task.key}: a template's name and its arguments"),
        ("template key", config.template_key and f"{config.template_key}: the algorithm chosen"),
        ("target", record.task.target),
        ("format", f"AutoTVM {record.version}{writer}"),
        ("config index", "" if config.index is None or config.index < 0 else place),
        ("code hash", config.code_hash),
    ]


def _task_fields(record: Record) -> list[tuple[str, str]]:
    task, machine = record.task, record.task.machine
    fields = [
        ("workload key", f"{task.key}: {_key_in_words(task)}"),
        ("knobs", record.candidate.variant.setting() if record.candidate.variant else ""),
        ("rewrite", describe_rewrites(record)),
        ("target", task.target),
        ("host", record.host or "none given"),
        ("machine", describe_machine(machine) if machine else ""),
        ("layout option", f"{record.candidate.layout:d}: {_LAYOUTS[record.candidate.layout]}"),
        ("real inputs", ", ".join(map(str, record.inputs or ())) or "none: timed on random data"),
        ("format", record.version or "no version given"),
        ("hardware", "limits that steered the search" if record.hardware else "not recorded"),
    ]
    for name, value in zip(_HARDWARE, record.hardware or ()):
        fields.append((f"  {name}", f"{value} (not used)" if value in (0, -1) else f"{value}"))
    return fields


def _key_in_words(task: Task) -> str:
    values = task.call[1]
    if not task.is_hashed:
        return "a function's name and its arguments"
    hashed = "the hash of a definition from a network"
    if not values:
        return f"{hashed}, its shapes included"
    if all(isinstance(value, list) for value in values):
        return f"{hashed}, then the shape of each input and output"
    return f"{hashed}, then the dimensions of its inputs and outputs run together"


def _result_fields(record: Record, dag: Dag | None) -> list[tuple[str, str]]:
    result, retiming = record.result, record.retiming
    name = f" ({result.error.label})" if result.error else ""
    times = ""
    if result.seconds:
        times = f"{duration(result.seconds)} a run"
        if len(result.costs) > 1:
            times += f", the mean of {', '.join(map(duration, result.costs))}"
    elif result.estimate:
        times = f"not measured; estimated at {duration(result.estimate)}"
    again = retiming and f"{duration(retiming.seconds)}, the best of {len(retiming.costs)} rounds"
    speed = gigaflops(operation_count(dag) if dag else 0, record.seconds)
    slowdown = f"a known kernel took {result.pace:.2f}x its time then"
    took = f"{duration(result.elapsed)} to build and measure"
    return [
        ("error number", f"{result.error:d}{name}: {_ERRORS[result.error]}"),
        ("phase", _PHASES.get(result.phase, result.phase)),
        ("message", result.message),
        ("time", times or "none"),
        ("pace", slowdown if result.pace != 1 else ""),
        ("timed again", again or ""),
        ("speed", speed and f"{speed} GFLOP/s"),
        ("trial took", took if result.elapsed else ""),
        ("timestamp", moment(result.timestamp)),
    ]
