"""The time by stage of a CPU kernel: measured where it can run here, and otherwise estimated."""

from collections import Counter
from collections.abc import Mapping, Sequence
from time import monotonic

from tunecli.analysis.cpu.least_times import least_times
from tunecli.analysis.cpu.machine_code import instructions_by_region
from tunecli.analysis.cpu.regions import MarkedKernel
from tunecli.analysis.cpu.sampling import RunningKernel
from tunecli.analysis.findings import MINOR_SHARE, Breakdown, LeastTime, StageTime
from tunecli.analysis.fusion import inlined_into
from tunecli.analysis.roofline import assumed_peaks, measured_peaks
from tunecli.backends.cpu import CpuDevice
from tunecli.codegen.build import KernelSpec, build
from tunecli.dag.graph import Dag
from tunecli.dag.operation import Compute, Primitive
from tunecli.dag.ragged import at_mean_lengths
from tunecli.records.record import Candidate
from tunecli.reference.values import Array
from tunecli.schedule.state import Stage, State
from tunecli.search.cpu import core
from tunecli.search.cpu.estimate import StageCost, primitive_cost
from tunecli.search.cpu.space import CpuSpace
from tunecli.search.footprint import NO_AXIS
from tunecli.search.space import replayed
from tunecli.target.resources import waiting_seconds

_RECOMPUTED = 1.3  # A ragged last block accounts for less.
_ABOVE_LIMIT = 1.1
_BUSY = 0.5


def cpu_breakdown(
    dag: Dag, candidate: Candidate, device: CpuDevice, inputs: Sequence[Array] | None
) -> Breakdown:
    """It runs the kernel if it is given `inputs`."""
    cpu, schedule = device.cpu, replayed(at_mean_lengths(dag), candidate)
    footprints, state = schedule.footprints, schedule.state
    module = build([KernelSpec(dag, candidate)], cpu)
    marked = MarkedKernel(module.programs[0], state, cpu)
    ops: dict[Stage, Compute | Primitive] = {**footprints.programs}
    ops |= {stage: stage.op for stage in state.stages if isinstance(stage.op, Primitive)}
    costs = CpuSpace(dag, cpu, cold_weights=device.cold_weights).stage_costs(schedule)
    costs |= {x: primitive_cost(op, cpu) for x, op in ops.items() if isinstance(op, Primitive)}
    with_code = {region.stage for region in marked.regions}
    running = {stage: ops[stage] for stage in state.stages if stage in with_code and stage in ops}
    samples, remarks = Counter[int](), list[str]()
    if inputs is None:
        peaks, weights = assumed_peaks(cpu), {stage: costs[stage].cycles for stage in running}
        seconds = max(sum(weights.values()), 1) / core.HERTZ
    else:
        kernel = RunningKernel(module.compiled(), dag, inputs, cpu, device.cold_weights)
        began, waited = monotonic(), waiting_seconds()
        seconds = kernel.least_seconds()
        if waiting_seconds() - waited > _BUSY * (monotonic() - began):
            remarks.append("other work held the cores meanwhile, so these figures are unreliable")
        peaks = measured_peaks(cpu.threads)
        samples = kernel.samples(marked, seconds)
        weights = {stage: 0.0 for stage in state.stages if stage in with_code}
        for position, count in samples.items():
            weights[marked.regions[position].stage] += count
    least = least_times(footprints, running, cpu, peaks, device.cold_weights)
    code, stages = instructions_by_region(marked, cpu), []
    for stage, weight in weights.items():
        share = weight / (sum(weights.values()) or 1)
        own = [n for n in code if marked.regions[n].stage is stage and not stage.library]
        hottest = max(own, key=lambda n: (samples[n], marked.regions[n].work), default=-1)
        fused, limit = inlined_into(state, stage), least.get(stage, LeastTime())
        row = StageTime(
            stage, ops.get(stage), fused, share * seconds, share, limit, code.get(hottest)
        )
        if cost := costs.get(stage):
            row.vector_axis = None if cost.vector_axis == NO_AXIS else cost.vector_axis
        row.remarks += _remarks(row, cost, cpu.threads)
        stages.append(row)
    is_run = inputs is not None
    return Breakdown(
        footprints, stages, seconds, _of_kernel(state, least), peaks, is_run, is_run, remarks
    )


def _of_kernel(state: State, least: Mapping[Stage, LeastTime]) -> LeastTime:
    trees = state.trees()
    nests = ([least[x] for x in trees.get(root, [root]) if x in least] for root in state.roots())
    return LeastTime.in_sequence(list(map(LeastTime.together, nests)))


def _remarks(row: StageTime, cost: StageCost | None, threads: int) -> list[str]:
    op, remarks = row.op, []
    if op is None or cost is None:
        return ["it packs this input in every call"]
    if row.stage.library:
        return [f"it calls {row.stage.library}, whose code is not read here"]
    if isinstance(op, Primitive):
        remarks.append(f"it is a {op.kind}, whose code is the same in every schedule")
    elif row.share >= MINOR_SHARE:
        if cost.points > _RECOMPUTED * op.points:
            remarks.append(f"each element is computed {cost.points / op.points:.1f} times")
        if cost.parallel_extent < threads:
            remarks.append(f"it runs on {cost.parallel_extent} of {threads} threads")
    if row.share_of_limit and row.least.seconds > _ABOVE_LIMIT * row.seconds:
        remarks.append("it beats the limit as counted, so that is shown as 100%")
    return remarks
