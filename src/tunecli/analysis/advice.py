"""What to try next. Each rule speaks only where the analysis or the log gives it a cause."""

from collections.abc import Iterator, Sequence

from tunecli.analysis.commands import Invocation
from tunecli.analysis.cpu.breakdown import WORTH_THREADS
from tunecli.analysis.findings import (
    ARITHMETIC,
    Advice,
    Breakdown,
    Missed,
    Reason,
    StageTime,
)
from tunecli.analysis.subject import Subject
from tunecli.analysis.trials import Trials
from tunecli.dag.analysis import accesses
from tunecli.dag.operation import Compute
from tunecli.intrinsics.table import INTRINSICS
from tunecli.ir.buffer import Buffer
from tunecli.ir.dtype import DType
from tunecli.libraries.registry import known_libraries
from tunecli.records.record import Record
from tunecli.records.steps import rewrites_of
from tunecli.search.reads import reads_of
from tunecli.target.host import this_host

_NEAR_LIMIT, _FAR_FROM_LIMIT = 0.85, 0.5
_MAJOR_SHARE, _WORTH_BINDING = 0.3, 0.05  # Of the time.
_FEW_TRIALS, _CLEAR_GAIN = 48, 0.03


def advice_on_failure(record: Record, trials: Trials, invocation: Invocation) -> list[Advice]:
    again = invocation.command("inspect", "--record", str(record.number))
    return [*_best_record(record, trials, invocation), Advice("See how it failed", again)]


def advice(
    subject: Subject, breakdown: Breakdown, missed: Sequence[Missed], invocation: Invocation
) -> list[Advice]:
    found = list(_best_record(subject.record, subject.trials, invocation))
    found += _measuring(subject, breakdown, invocation)
    if subject.is_here:
        found += _searching(subject, breakdown, missed, invocation)
    found += _targets(subject, breakdown, missed, invocation)
    if subject.is_layer:  # A model's definitions are not the user's to edit.
        found += _precision(subject, missed, invocation)
    else:
        found += _edits(subject, breakdown, missed)
    return found


def _best_record(record: Record, trials: Trials, invocation: Invocation) -> Iterator[Advice]:
    best = trials.history.best
    if best and best.number != record.number:
        command = invocation.command("inspect", "--record", str(best.number), "--show", "analysis")
        yield Advice(f"The task's best is record {best.number}", command)


def _measuring(subject: Subject, breakdown: Breakdown, invocation: Invocation) -> Iterator[Advice]:
    record = subject.record
    chosen = ["--best"] if subject.is_layer else ["--record", str(record.number)]
    if record.task.kind == "llvm" and not breakdown.measured:
        command = invocation.command("inspect", *chosen, "--show", "analysis", "--target", "llvm")
        yield Advice("Measure this schedule on this machine's CPU", command)
    elif not (breakdown.is_timed or record.seconds):
        every = (
            [] if subject.is_layer else ["--top", str(subject.trials.history.records), "--append"]
        )
        yield Advice("Time it where there is a GPU", invocation.command("replay", *every))


def _searching(
    subject: Subject, breakdown: Breakdown, missed: Sequence[Missed], invocation: Invocation
) -> Iterator[Advice]:
    history, command = subject.trials.history, invocation.tune(subject)
    reasons = {each.reason: each.name for each in missed}
    is_sure = not any(stage.beats_limit for stage in _major(breakdown))
    is_near = breakdown.share_of_limit >= _NEAR_LIMIT and is_sure
    if name := reasons.get(Reason.TURNED_OFF):
        yield Advice(f"Tune without --no-rewrites, if the rounding of {name} will do", command)
    elif subject.is_by_hand:
        if not is_near:
            yield Advice("Return the tensors without a schedule, so that the search writes one")
    elif name := reasons.get(Reason.NEVER_TRIED):
        yield Advice(f"Tune on, since {name} was never tried", command)
    elif is_near:
        yield Advice("No other schedule can gain much, so close to the limit")
    elif not history.improvements:
        if subject.has_schedules(2):
            yield Advice("Tune it: the log has no timed trial", command)
    elif history.records < _FEW_TRIALS:
        if subject.has_schedules(history.records + 1):
            yield Advice(f"Tune on: the log has few trials ({history.records})", command)
    elif (gain := subject.trials.recent_gain) >= _CLEAR_GAIN:
        yield Advice(f"Tune on: the last third of the trials still gained {gain:.0%}", command)


def _targets(
    subject: Subject, breakdown: Breakdown, missed: Sequence[Missed], invocation: Invocation
) -> Iterator[Advice]:
    if lost := [each for each in missed if each.reason is Reason.TARGET and each.remedy]:
        wanted = ", ".join(each.name for each in lost)
        yield Advice(f"Tune for a target with {wanted}", invocation.tune(subject, lost[0].remedy))
    machine, cores = subject.device.machine, this_host().cores
    if not (breakdown.measured and machine):
        return
    if machine.threads < cores and breakdown.seconds > WORTH_THREADS:
        command = invocation.tune(subject, threads=cores)
        yield Advice(f"It has {machine.threads} of the {cores} cores; give it all", command)
    slow = [x for x in _major(breakdown) if (x.share_of_limit or 1) < _FAR_FROM_LIMIT]
    names = {stage.name for stage in slow if stage.least.bound == ARITHMETIC}
    is_rewritten = rewrites_of(subject.record.candidate.steps)
    ops = [op for op in subject.dag.general.computes if op.name in names and not is_rewritten]
    for name, library in known_libraries().items():
        is_new = name not in subject.device.target.libraries and not subject.is_by_hand
        if is_new and not subject.is_layer and any(not x.varies and library.takes(x) for x in ops):
            command = invocation.tune(subject, f"llvm,{name}")
            yield Advice(f"Let {name} compete with the generated code", command)


def _precision(
    subject: Subject, missed: Sequence[Missed], invocation: Invocation
) -> Iterator[Advice]:
    """The option rounds only the products with weights."""
    if not subject.dag.layout_free or "--precision" in invocation.model_options:
        return
    for row in (INTRINSICS.get(x.name) for x in missed if x.reason is Reason.TYPES):
        if row and DType.BFLOAT16 in row.operand_types:
            command = f"{invocation.tune(subject)} --precision bfloat16"
            yield Advice(f"If less precision will do, let it use {row.name}", command)


def _edits(subject: Subject, breakdown: Breakdown, missed: Sequence[Missed]) -> Iterator[Advice]:
    dag = subject.dag
    if subject.record.task.kind == "llvm":
        for stage in breakdown.stages:
            if tensor := _copied_weights(subject, stage):
                yield Advice(
                    f"Packing {tensor.name} takes {stage.share:.0%} of the time. If it is the same "
                    f'in every call, give its reader attrs={{"layout_free_placeholders": '
                    f"[{tensor.name}]}} as ops.dense does, tune again, and call "
                    f"kernel.bind({tensor.name}=...)"
                )
        yield from filter(None, (_layout(subject, stage) for stage in _major(breakdown)))
    for each in missed:
        if each.reason is Reason.TYPES and each.remedy:
            yield Advice(f"If less precision will do, {each.remedy}")
    largest = max(dag.inputs, key=lambda tensor: tensor.bytes, default=None)
    is_streamed = breakdown.least.bound not in (ARITHMETIC, "L1 cache")
    is_streamed &= breakdown.share_of_limit >= _FAR_FROM_LIMIT and not dag.primitives
    if is_streamed and largest and largest.dtype in (DType.FLOAT32, DType.FLOAT64):
        share = largest.bytes / sum(tensor.bytes for tensor in dag.inputs + dag.outputs)
        narrower = DType.BFLOAT16 if largest.dtype is DType.FLOAT32 else DType.FLOAT32
        if share >= _MAJOR_SHARE:
            yield Advice(
                f"If less precision will do, store {largest.name} as {narrower}: that saves "
                f"{share / 2:.0%} of the bytes"
            )


def _copied_weights(subject: Subject, stage: StageTime) -> Buffer | None:
    """The input that the stage only packs for a reduction, if that could be done ahead."""
    op, dag = stage.op, subject.dag.general
    if not (isinstance(op, Compute) and stage.stage.packed and stage.share >= _WORTH_BINDING):
        return None
    sources = [tensor.name for tensor in op.inputs]
    tensor = next((x for x in dag.inputs if [x.name] == sources and not x.varies), None)
    readers = [each for each in dag.computes for x in accesses(each) if x.buffer is tensor]
    # Beside weights, it is the activation.
    has_weights = any(x in dag.layout_free for reader in readers for x in reader.inputs)
    return tensor if len(readers) == 1 and readers[0].reducer and not has_weights else None


def _layout(subject: Subject, stage: StageTime) -> Advice | None:
    """For an input whose elements the stage's vectors must pick one by one."""
    op, axis = stage.op, stage.vector_axis
    if not isinstance(op, Compute) or axis is None or stage.stage.packed:
        return None
    if not op.reducer and op.outputs[0] in subject.dag.outputs:  # It would have to scatter instead.
        return None
    for read in reads_of(op) if stage.instructions and stage.instructions.gathers else ():
        is_plain = read.buffer in subject.dag.inputs and read.buffer not in subject.dag.layout_free
        dimension, step = read.moves.get(axis, (None, 0))
        if is_plain and read.is_regular and step == 1 and read.strides[axis] > 1:
            return Advice(
                f"{stage.name} takes {read.buffer.name} one element at a time; store that with its "
                f"dimension {dimension} last"
            )
    return None


def _major(breakdown: Breakdown) -> list[StageTime]:
    return [stage for stage in breakdown.stages if stage.share >= _MAJOR_SHARE]
