"""The time by stage of a CPU kernel: measured where it can run here, and otherwise estimated."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from tunecli.analysis.cpu.least_times import least_times
from tunecli.analysis.cpu.machine_code import instructions_by_region
from tunecli.analysis.cpu.regions import MarkedKernel
from tunecli.analysis.cpu.sampling import RunningKernel
from tunecli.analysis.findings import (
    MINOR_SHARE,
    Breakdown,
    Instructions,
    LeastTime,
    StageTime,
)
from tunecli.analysis.fusion import inlined_into
from tunecli.analysis.roofline import assumed_peaks, measured_peaks
from tunecli.backends.cpu import CpuDevice
from tunecli.codegen.build import KernelSpec, build
from tunecli.dag.graph import Dag
from tunecli.dag.operation import Compute, Primitive
from tunecli.dag.ragged import at_mean_lengths
from tunecli.ir.expr import Binary, Expr, binary, children, rewrite, walk
from tunecli.ir.visit import expressions_in
from tunecli.records.record import Candidate
from tunecli.reference.values import Array
from tunecli.schedule.state import Stage, State
from tunecli.search.cpu import core
from tunecli.search.cpu.estimate import StageCost, primitive_cost
from tunecli.search.cpu.space import CpuSpace
from tunecli.search.footprint import NO_AXIS
from tunecli.search.space import replayed
from tunecli.target.cpu import Cpu

WORTH_THREADS = 10 * core.LAUNCH_CYCLES / core.HERTZ  # Seconds of work.
_RECOMPUTED = 1.3  # A ragged last block accounts for less.
_BUSY = "other work held the cores meanwhile, so these figures are unreliable"


def cpu_breakdown(
    dag: Dag, candidate: Candidate, device: CpuDevice, inputs: Sequence[Array] | None
) -> Breakdown:
    """It runs the kernel if it is given `inputs`."""
    cpu, schedule = device.cpu, replayed(at_mean_lengths(dag), candidate)
    footprints, state = schedule.footprints, schedule.state
    module = build([KernelSpec(dag, candidate)], cpu)
    marked = MarkedKernel(module.programs[0], state, cpu)
    ops: dict[Stage, Compute | Primitive] = {**footprints.programs}
    costs = CpuSpace(dag, cpu, cold_weights=device.cold_weights).stage_costs(schedule)
    for stage in state.stages:
        if isinstance(stage.op, Primitive):
            ops[stage], costs[stage] = stage.op, primitive_cost(stage.op, cpu)
    # An input has code if each call packs it, and a stage has none if that is done ahead.
    with_code = {region.stage for region in marked.regions}
    running = {stage: ops[stage] for stage in state.stages if stage in with_code and stage in ops}
    peaks = assumed_peaks(cpu) if inputs is None else measured_peaks(cpu.threads)
    lowered = {stage: _as_lowered(stage, op, marked) for stage, op in running.items()}
    least = least_times(footprints, lowered, cpu, peaks, device.cold_weights)
    samples, is_busy = Counter[int](), False
    if inputs is None:
        weights = {x: max(costs[x].cycles / core.HERTZ, least[x].arithmetic) for x in running}
        seconds = sum(weights.values())
    else:
        kernel = RunningKernel(module.compiled(), dag, inputs, cpu, device.cold_weights)
        seconds, is_busy = kernel.fastest_run()
        samples, was_stopped = kernel.samples(marked, seconds)
        is_busy |= was_stopped
        weights = {x: _samples_of(x, marked, samples) for x in state.stages if x in with_code}
    code, rows = _hottest_code(marked, samples, cpu), []
    for stage, weight in weights.items():
        share, fused = weight / (sum(weights.values()) or 1), inlined_into(state, stage)
        limit = least.get(stage, LeastTime())
        row = StageTime(
            stage, ops.get(stage), fused, share * seconds, share, limit, code.get(stage)
        )
        rows.append(_with_remarks(row, costs.get(stage)))
    is_run, remarks = inputs is not None, [_BUSY] if is_busy or peaks.was_busy else []
    remarks += _idle_threads(rows, costs, cpu.threads)
    whole = _least_of_all(state, rows)
    return Breakdown(footprints, rows, seconds, whole, peaks, is_run, is_run, remarks)


def _as_lowered(stage: Stage, op: Compute | Primitive, marked: MarkedKernel) -> Compute | Primitive:
    """With a multiplication in the place of a division that lowering moved out of its loops."""
    main = max((x for x in marked.regions if x.stage is stage), key=lambda region: region.work)
    if isinstance(op, Primitive) or any(map(_is_division, walk(expressions_in(main.body)))):
        return op

    def multiplying(node: Expr) -> Expr:
        return binary("mul", *children(node)) if _is_division(node) else node

    return replace(op, body=tuple(rewrite(op.body, multiplying)))


def _is_division(node: Expr) -> bool:
    return isinstance(node, Binary) and node.op == "div"


def _samples_of(stage: Stage, marked: MarkedKernel, samples: Counter[int]) -> float:
    return sum(count for n, count in samples.items() if marked.regions[n].stage is stage)


def _hottest_code(
    marked: MarkedKernel, samples: Counter[int], cpu: Cpu
) -> dict[Stage, Instructions]:
    """Of each stage's region with the most samples, or without any the most work. Its FMA and
    intrinsics are those of all its regions, since a short sum's stores can be the hottest."""
    code, regions = instructions_by_region(marked, cpu), marked.regions
    found: dict[Stage, Instructions] = {}
    for n in sorted(code, key=lambda n: (samples[n], regions[n].work), reverse=True):
        if not (stage := regions[n].stage).library:
            hottest = found.get(stage, code[n])
            intrinsics = list(dict.fromkeys(hottest.intrinsics + code[n].intrinsics))
            found[stage] = replace(hottest, fma=hottest.fma or code[n].fma, intrinsics=intrinsics)
    return found


def _least_of_all(state: State, rows: Sequence[StageTime]) -> LeastTime:
    """Arithmetic that was overcounted in one stage must not cover the waste of another."""
    least = {x.stage: replace(x.least, arithmetic=min(x.least.arithmetic, x.seconds)) for x in rows}
    trees = state.trees()
    nests = ([least[x] for x in trees.get(root, [root]) if x in least] for root in state.roots())
    return LeastTime.in_sequence(list(map(LeastTime.together, nests)))


def _idle_threads(
    rows: Sequence[StageTime], costs: Mapping[Stage, StageCost], threads: int
) -> list[str]:
    generated = (x for x in rows if isinstance(x.op, Compute) and not x.stage.library)
    rows = [row for row in generated if costs[row.stage].parallel_extent < threads]
    share, seconds = sum(row.share for row in rows), sum(row.seconds for row in rows)
    remark = f"{share:.0%} of the time is in loops that do not use all {threads} threads"
    return [remark] if share >= MINOR_SHARE and seconds > WORTH_THREADS else []


def _with_remarks(row: StageTime, cost: StageCost | None) -> StageTime:
    op, remarks = row.op, []
    if op is None or cost is None:
        return replace(row, remarks=["each call packs this input"])
    if row.stage.library:
        remarks.append(f"it calls {row.stage.library}, whose code is not read here")
    elif isinstance(op, Primitive):
        remarks.append(
            f"it is a {op.kind}, which is the same in every schedule, and whose limit counts only "
            "its arithmetic and one pass over its data"
        )
    elif row.share >= MINOR_SHARE and cost.points > _RECOMPUTED * op.points:
        remarks.append(f"each element is computed {cost.points / op.points:.1f} times")
    axis = None if cost.vector_axis == NO_AXIS else cost.vector_axis
    return replace(row, remarks=remarks, vector_axis=axis)
