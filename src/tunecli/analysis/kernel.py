"""The analysis of a log's records."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from tunecli.analysis.advice import advice, advice_on_failure
from tunecli.analysis.commands import Invocation
from tunecli.analysis.cpu.breakdown import cpu_breakdown
from tunecli.analysis.cuda import gpu_breakdown
from tunecli.analysis.findings import Analysis
from tunecli.analysis.missed import missed
from tunecli.analysis.subject import Subject
from tunecli.analysis.trials import trials_by_task
from tunecli.backends.choice import DeviceUse, default_threads, device_for_task
from tunecli.backends.cpu import CpuDevice
from tunecli.backends.cuda import CudaDevice
from tunecli.backends.device import Device
from tunecli.dag.graph import Dag
from tunecli.records.history import Survey
from tunecli.records.record import Record, Task
from tunecli.reference.inputs import Given, random_inputs
from tunecli.validation.inputs import Inputs, given_inputs


def analyse(
    records: Sequence[Record],
    found: Survey,
    dag_of: Callable[[Record], Dag],
    invocation: Invocation,
    target: str | None = None,
    inputs: Inputs | None = None,
) -> list[Analysis]:
    """A CPU kernel is run, on random data but for the `inputs`, if its record is this machine's or
    `target` is one that can run here. A record that failed is never built."""
    # An AutoTVM record has got a task with a definition since its log was read.
    logged = {record.number: record.task for record in found.chosen()}
    trials = trials_by_task(found, set(logged.values()))
    dags = {record.number: dag_of(record) for record in records if not record.result.error}
    given = dict(zip(dags, given_inputs(inputs, list(dags.values()))))
    analyses = []
    for record in records:
        number, own = record.number, trials[logged[record.number]]
        if record.result.error:
            tips = advice_on_failure(record, own, invocation)
            analyses.append(Analysis(record, record.task.target, True, None, {}, [], tips))
        else:
            device, is_here = _device(record.task, target)
            subject = Subject(record, dags[number], device, own, is_here)
            analyses.append(_analysis(subject, invocation, given[number]))
    return analyses


def _analysis(subject: Subject, invocation: Invocation, given: Given) -> Analysis:
    record, dag, device = subject.record, subject.dag, subject.device
    if subject.is_layer:  # A model has a version of each layer for the sizes that it was tuned for.
        dag = replace(dag, origin=None, values=())
    if isinstance(device, CudaDevice):
        seconds = record.seconds if subject.is_here else None
        breakdown = gpu_breakdown(dag, record.candidate, device.gpu, seconds)
        unused = missed(subject, breakdown, device.gpu)
    else:
        assert isinstance(device, CpuDevice)
        inputs = random_inputs(dag, 0, None, given) if subject.is_here else None
        breakdown = cpu_breakdown(dag, record.candidate, device, inputs)
        unused = missed(subject, breakdown, device.cpu)
    place = (
        device.description
        if subject.is_here or isinstance(device, CudaDevice)
        else str(device.target)
    )
    # A model packs its own weights as it is loaded.
    packing = {} if subject.is_layer else device.packing(dag, record.candidate)
    tips = advice(subject, breakdown, unused, invocation)
    is_own = (device.machine, str(device.target)) == (record.task.machine, record.task.target)
    return Analysis(record, place, is_own, breakdown, packing, unused, tips)


def _device(task: Task, target: str | None) -> tuple[Device, bool]:
    """And whether that is this machine's, and either timed the record or is to run it now."""
    device, timed_on = device_for_task(task, target, DeviceUse.NEVER), task.machine
    if isinstance(device, CudaDevice):
        present = device_for_task(task, None) if timed_on and not target else device
        if timed_on and present.machine and present.machine.model == timed_on.model:
            return present, True
        return device, False
    if target and device.machine:
        return device_for_task(task, target), True
    fits = timed_on is not None and timed_on.threads <= default_threads()
    return device, fits and device.machine == timed_on
