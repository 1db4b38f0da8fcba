"""`verify` checks recorded schedules on this machine, and `replay` times them too."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from tunecli.api import models
from tunecli.api.keywords import command_spelling
from tunecli.api.model_options import refuse_for_model, refuse_without_model, require_log
from tunecli.backends.choice import (
    DeviceOptions,
    DeviceUse,
    device_for,
    device_for_task,
    target_set,
)
from tunecli.errors import RecordError, TunecliError
from tunecli.frontend.definitions import Args, Arguments, Definitions, definitions_of, is_source
from tunecli.frontend.tuned_sizes import SizeValues, at_sizes
from tunecli.frontend.workload import Function
from tunecli.models.onnx.file import is_model
from tunecli.records.selection import Selection
from tunecli.records.writer import LogWriter
from tunecli.tuning.model.from_log import logged_job
from tunecli.tuning.model.recheck import ReplayedModel, estimate_model, replay_model, verify_model
from tunecli.tuning.options import TuneOptions, warn_of_no_weights
from tunecli.validation import recheck
from tunecli.validation.inputs import Inputs, sizes_of_inputs


@command_spelling(log="source")
def verify(
    source: str | Path | Function = "records.json",
    *,
    record: int | None = None,
    all: bool = False,
    workload: str | Path | Function | None = None,
    args: Args = None,
    target: str | None = None,
    reference: Function | None = None,
    inputs: Inputs | None = None,
    require_device: bool = False,
    sizes: SizeValues | None = None,
    precision: str | None = None,
) -> list[recheck.Verdict]:
    """Checks records against numpy; or a workload, under its plain schedule and random ones that
    are drawn for `sizes`.

    With an ONNX model as the `workload`, it checks the records of its layers, and the last verdict
    is on the whole. A model as the `source` is checked with first choices.
    """
    use = DeviceUse.REQUIRED if require_device else DeviceUse.IF_PRESENT
    if is_model(source) or is_model(workload):
        refuse_for_model(record=record, all=all, args=args, reference=reference)
        options = TuneOptions([target or "llvm"], inputs=inputs, sizes=sizes, precision=precision)
        if is_model(source):
            options = replace(options, require_device=require_device)
            return verify_model(models.untuned_job(source, options))
        return verify_model(logged_job(workload, str(source), target, options, use))
    refuse_without_model(precision=precision)
    if is_source(source):
        targets = target_set(target or "llvm").targets
        devices = [device_for(each, DeviceOptions(use=use)) for each in targets]
        defined = definitions_of(source, [] if args is None else [Arguments.of(args)])
        told = sizes_of_inputs(inputs, [definition.dag for definition in defined])
        fixed = at_sizes(defined, {**told, **(sizes or {})}, says_so=False)
        groups = recheck.sampled_groups(fixed, devices)
    elif sizes:
        raise TunecliError("--size is for a workload file; a log has the sizes of its records")
    else:
        selection, definitions = Selection(record, everything=all), Definitions(workload, args)
        device_of = partial(device_for_task, target=target, use=use)
        groups = recheck.recorded_groups(str(source), selection, definitions, target, device_of)
        if not reference:
            definitions.warn_of_defining_knobs()
    if reference:
        groups = [replace(g, definition=replace(g.definition, reference=reference)) for g in groups]
    return recheck.verify_groups(groups, inputs)


@command_spelling()
def replay(
    log: str | Path = "records.json",
    *,
    record: int | None = None,
    top: int = 1,
    all: bool = False,
    workload: str | Path | Function | None = None,
    args: Args = None,
    target: str | None = None,
    estimate: bool = False,
    append: bool = False,
    require_device: bool = False,
    flush_l2: bool = False,
    inputs: Inputs | None = None,
    cold_weights: bool = False,
    sizes: SizeValues | None = None,
    precision: str | None = None,
) -> list[recheck.Replayed] | list[ReplayedModel]:
    """Checks records and times them in turns. With `estimate` it only asks the analytic model;
    with no GPU for a GPU's records, it checks them in the emulator and asks the model too.

    With an ONNX model as the `workload`, it checks and times the whole, at each of its `sizes`.
    """
    require_log(log)
    if append and str(log) == "-":
        raise RecordError("--append needs a file, not standard input")
    if estimate and require_device:
        raise TunecliError("--estimate and --require-device exclude each other; give one of them")
    use = DeviceUse.REQUIRED if require_device else DeviceUse.IF_PRESENT
    use = DeviceUse.NEVER if estimate else use
    if is_model(workload):
        refuse_for_model(record=record, top=top > 1, all=all, args=args, append=append)
        refuse_for_model(flush_l2=flush_l2, cold_weights=cold_weights)
        options = TuneOptions(inputs=inputs, sizes=sizes, precision=precision)
        job = logged_job(workload, log, target, options, use)
        return estimate_model(job) if estimate else replay_model(job)
    refuse_without_model(size=sizes, precision=precision)
    definitions = Definitions(workload, args)
    device_of = partial(
        device_for_task, target=target, use=use, flush_l2=flush_l2, cold_weights=cold_weights
    )
    selection = Selection(record, top, all)
    groups = recheck.recorded_groups(log, selection, definitions, target, device_of)
    if cold_weights:
        warn_of_no_weights([x.definition.dag for x in groups], [x.device.target for x in groups])
    writer = LogWriter(log if append else None)
    if estimate:
        return list(recheck.estimate_groups(groups, writer))
    return list(recheck.replay_groups(groups, inputs, writer))
