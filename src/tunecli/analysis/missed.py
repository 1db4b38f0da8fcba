"""The instructions and rewrites that could have served a kernel, and why it does not use them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from tunecli.analysis.findings import ARITHMETIC, Breakdown, Missed, Reason, StageTime
from tunecli.analysis.subject import Subject
from tunecli.dag.operation import Compute
from tunecli.intrinsics.intrinsic import Intrinsic
from tunecli.intrinsics.match import matches, unrounded_tensors, without_casts
from tunecli.intrinsics.table import INTRINSICS
from tunecli.ir.dtype import DType
from tunecli.ir.expr import Binary, Load, Select, children
from tunecli.ir.simplify import simplify
from tunecli.matrix.forms import as_product
from tunecli.matrix.kernel import usable_intrinsics
from tunecli.records.steps import libraries_of, rewrites_of
from tunecli.rewrites.winograd import convolution_of
from tunecli.schedule.rewrite_steps import softmax_sites
from tunecli.schedule.state import State
from tunecli.search.cuda.rates import LAUNCH_SECONDS
from tunecli.search.reads import has_reuse
from tunecli.target.cpu import Cpu, architecture
from tunecli.target.gpu import Gpu
from tunecli.target.host import this_host
from tunecli.target.models import MODELS

TENSOR_CORES = "tensor cores"
_MAJOR_SHARE = 0.1  # Of the time. What a lesser stage lacks is not worth telling.
_WITH_TENSOR_CORES = 80
_WORTH_TENSOR_CORES = 3 * LAUNCH_SECONDS
_FEWEST_TERMS = 16  # Of a sum for which a dot product is worth other types.


def missed(subject: Subject, breakdown: Breakdown, hardware: Cpu | Gpu) -> list[Missed]:
    """Each name comes once, with the reason of the slowest stage."""
    found, stages = list[Missed](), sorted(breakdown.stages, key=lambda stage: -stage.share)
    for stage in (x for x in stages if x.share >= _MAJOR_SHARE and not x.stage.library):
        if isinstance(hardware, Gpu):
            found += _tensor_cores(subject, breakdown, stage, hardware)
        elif isinstance(stage.op, Compute) and stage.instructions:
            found += _dot_products(subject, breakdown, stage, hardware)
            found += _vector_units(subject, stage, hardware)
            found += _narrow_vectors(stage, hardware)
    found += _rewrites(subject, isinstance(hardware, Gpu))
    if not libraries_of(subject.record.candidate.steps):
        found += (
            _untaken(subject, x, [x])
            for x in subject.device.target.libraries
            if x in subject.trials.using
        )
    firsts: dict[str, Missed] = {}
    return [x for x in found if firsts.setdefault(x.name, x) is x]


def _rewrites(subject: Subject, is_gpu: bool) -> Iterator[Missed]:
    used, offered = rewrites_of(subject.record.candidate.steps), subject.offered_rewrites
    patterns = {
        "winograd": any(map(convolution_of, subject.dag.computes)),
        "online_softmax": any(site.is_weighted for site in softmax_sites(State(subject.dag))),
    }
    for name in dict.fromkeys([*offered, *filter(patterns.get, patterns)]):
        title = name.replace("_", " ")
        if name in used:
            continue
        if name not in offered:
            why = "a GPU has no kernel for it here" if is_gpu else "it would gain too little"
            yield Missed(title, Reason.NOT_OFFERED, f"not offered at these sizes: {why}")
        elif subject.had_no_rewrites and name not in subject.trials.using:
            yield Missed(title, Reason.TURNED_OFF, "the search ran with --no-rewrites")
        else:
            yield _untaken(subject, title, [name])


def _untaken(subject: Subject, title: str, names: Sequence[str]) -> Missed:
    """By what the log has of the records that use one of the `names`."""
    record, trials = subject.record, subject.trials
    summaries = [trials.using[name] for name in names if name in trials.using]
    if not summaries:
        why = f"none of the task's records ({trials.history.records:,}) has it"
        why = "the schedule is written by hand" if subject.is_by_hand else why
        why = "the record is TVM's" if subject.is_from_tvm else why
        return Missed(title, Reason.NEVER_TRIED, f"never tried: {why}")
    count = sum(summary.records for summary in summaries)
    tried = "tried once" if count == 1 else f"tried {count:,} times"
    if not (leaders := [summary.best for summary in summaries if summary.best]):
        return Missed(title, Reason.FAILED, f"{tried}, and failed")
    best = min(leaders, key=lambda x: (not x.seconds, x.seconds or x.result.estimate))
    if best.seconds and record.seconds:
        ratio, verb = best.seconds / record.seconds, "took"
    elif best.result.estimate and record.result.estimate:
        ratio, verb = best.result.estimate / record.result.estimate, "is estimated to take"
    else:
        return Missed(
            title, Reason.NEVER_TRIED, f"record {best.number} has it, untimed beside this"
        )
    reason = Reason.SLOWER if ratio >= 1 else Reason.ELSEWHERE
    detail = f"{tried}; the best, record {best.number}, {verb} {ratio:.2f}x this one's time"
    return Missed(title, reason, detail)


def _dot_products(
    subject: Subject, breakdown: Breakdown, stage: StageTime, cpu: Cpu
) -> Iterator[Missed]:
    """Of the instructions that are faster than the stage's own: the best that fits it and that the
    CPU has, the best that fits and that it lacks, and else those that it has for other types."""
    op, code = stage.op, stage.instructions
    assert isinstance(op, Compute) and code
    own = max((INTRINSICS[name].speed_up for name in code.intrinsics), default=1)
    anywhere = cpu.extensions.union(*MODELS.get(architecture(cpu.triple), {}).values())
    unrounded = unrounded_tensors(breakdown.footprints.programs.values())
    fitting = [match.intrinsic for match in matches(op, anywhere, unrounded)]
    faster = [row for row in INTRINSICS.values() if row.speed_up > own]
    faster.sort(key=lambda row: -row.speed_up)
    present = [row for row in faster if row.is_available(cpu.extensions)]
    if usable := [row for row in present if row in fitting]:
        yield _untaken(subject, usable[0].name, [usable[0].name])
    if absent := [row for row in faster if row in fitting and row not in present]:
        needs = dict.fromkeys(features.split()[0] for _, features in absent[0].functions)
        yield _lacking(subject, absent[0].name, list(needs))
    is_product = op.terms >= _FEWEST_TERMS and has_reuse(op) and stage.least.bound == ARITHMETIC
    if is_product and not (usable or absent) and (types := _factor_types(op)):
        yield from _for_other_types(subject, stage, types, present, own)


def _for_other_types(
    subject: Subject, stage: StageTime, types: list[DType], rows: list[Intrinsic], own: float
) -> Iterator[Missed]:
    """The first of the `rows` for floats, if the stage has floats, and the first for integers. Only
    the smaller change is proposed."""
    rows = [row for row in rows if not row.greatest]
    floats = [row for row in rows if row.operand_types[0].is_float and types[0].is_float]
    integers = [row for row in rows if not row.operand_types[0].is_float]
    # A rewrite's stages are not the user's, and other types may rule the rewrite out.
    is_rewritten = bool(rewrites_of(subject.record.candidate.steps))
    for n, row in enumerate(floats[:1] + integers[:1]):
        detail = f"it takes {_product(row.operand_types)}, and {stage.name} has {_product(types)}"
        remedy = "" if n or is_rewritten else _other_types(stage, row, own)
        yield Missed(row.name, Reason.TYPES, detail, remedy)


def _factor_types(op: Compute) -> list[DType]:
    """Empty unless it is a sum of products of two tensors, which may be padded."""
    if not (op.reducer and op.reducer.op == "add") or op.is_guarded:
        return []
    term = without_casts(simplify(op.body)[0])
    is_product = isinstance(term, Binary) and term.op == "mul"
    factors = list(map(without_casts, children(term))) if is_product else []
    is_plain = all(isinstance(factor, Load | Select) for factor in factors)
    return [factor.dtype for factor in factors] if is_plain else []


def _product(types: Sequence[DType]) -> str:
    return " x ".join(map(str, types))


def _other_types(stage: StageTime, row: Intrinsic, own: float) -> str:
    assert row.computes
    return (
        f"have {stage.name} multiply {_product(row.operand_types)} and sum in "
        f"{row.computes.outputs[0].dtype}: {row.name} is up to {row.speed_up / own:.2g}x as fast"
    )


def _vector_units(subject: Subject, stage: StageTime, cpu: Cpu) -> Iterator[Missed]:
    if architecture(cpu.triple) != "x86_64" or stage.least.bound != ARITHMETIC:
        return
    assert isinstance(stage.op, Compute)
    wider = {16: ("256-bit vectors", "avx"), 32: ("512-bit vectors", "avx512f")}
    if units := wider.get(cpu.vector_bytes):
        yield _lacking(subject, units[0], [units[1]])
    if "fma" not in cpu.extensions and any(x.is_float for x in _factor_types(stage.op)):
        yield _lacking(subject, "FMA", ["fma"])


def _narrow_vectors(stage: StageTime, cpu: Cpu) -> Iterator[Missed]:
    assert stage.instructions
    bits, full = stage.instructions.vector_bits, 8 * cpu.vector_bytes
    if bits < full and stage.least.bound == ARITHMETIC:
        code = f"in {bits}-bit registers" if bits else "as scalar code"
        detail = f"this schedule runs {stage.name} {code}"
        yield Missed(f"{full}-bit vectors", Reason.SCHEDULE, detail)


def _lacking(subject: Subject, title: str, features: Sequence[str]) -> Missed:
    """Any one of the `features` would do."""
    needs = f"it needs {' or '.join(features)}"
    if subject.is_here and any(map(this_host().features.get, features)):
        detail = f"{needs}, which this machine has and the target leaves out"
        return Missed(title, Reason.TARGET, detail, "llvm")
    owner = "CPU" if subject.is_here else "target"
    return Missed(title, Reason.HARDWARE, f"{needs}, which the {owner} lacks")


def _tensor_cores(
    subject: Subject, breakdown: Breakdown, stage: StageTime, gpu: Gpu
) -> Iterator[Missed]:
    if not stage.instructions or stage.instructions.intrinsics:
        return
    members = breakdown.footprints.state.trees().get(stage.stage, ())
    ops = [breakdown.footprints.programs[member] for member in members]
    for op, form in ((op, form) for op in ops if (form := as_product(op))):
        if usable := usable_intrinsics(form, gpu.features)[0]:
            yield _untaken(subject, TENSOR_CORES, [row.name for row in usable])
        elif gpu.arch < _WITH_TENSOR_CORES:
            detail = f"they are used from sm_{_WITH_TENSOR_CORES} on, and this is {gpu.name}"
            yield Missed(TENSOR_CORES, Reason.HARDWARE, detail)
        elif usable_intrinsics(form, replace(gpu, tf32=True).features)[0]:
            detail = "for float32 they need -tf32, which rounds each factor to 10 bits"
            pays = stage.seconds > _WORTH_TENSOR_CORES
            yield Missed(TENSOR_CORES, Reason.TARGET, detail, f"cuda -arch={gpu.name} -tf32" * pays)
        else:
            detail = f"they take no {_product(_factor_types(op)) or 'such factors'} for {op.name}"
            yield Missed(TENSOR_CORES, Reason.TYPES, detail)
