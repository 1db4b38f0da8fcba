"""The time by launch of a GPU kernel. The shares are always the estimate's."""

import re

from tunecli.analysis.findings import Breakdown, Instructions, LeastTime, StageTime
from tunecli.analysis.fusion import inlined_into
from tunecli.analysis.roofline import Peaks, arithmetic_type, nominal_peaks
from tunecli.codegen.build import KernelSpec, build
from tunecli.dag.analysis import operation_count
from tunecli.dag.graph import Dag
from tunecli.dag.operation import Compute, Primitive
from tunecli.dag.ragged import at_mean_lengths
from tunecli.intrinsics.table import INTRINSICS
from tunecli.measure.cuda.assembler import spilled_bytes
from tunecli.records.record import Candidate
from tunecli.schedule.loops import ceil_div
from tunecli.schedule.state import Stage
from tunecli.search.cuda.estimate import kernel_works, primitive_work
from tunecli.search.cuda.rates import LAUNCH_SECONDS, tensor_rate
from tunecli.search.cuda.timing import Timing, kernel_timing
from tunecli.search.cuda.work import KernelWork
from tunecli.search.space import replayed
from tunecli.target.gpu import WARP, Gpu

_ENTRY = re.compile(r"\.entry (\w+)\((.*?)^\}", re.S | re.M)
_INSTRUCTION = re.compile(r"^\t[a-z@].*;$", re.M)
_ACCESS = re.compile(r"\b(?:ld|st)\.global[.a-z]*?(?:\.v([24]))?\.[bfsu](\d+)")
_WIDEST_COPY = "cp.async.cg"  # It moves 128 bits.
_OTHERS = {
    "shared memory": ".shared",
    "cp.async": "cp.async",
    "ldmatrix": "ldmatrix",
    "warp shuffles": "shfl.",
    "atomics": "atom.",
}


def gpu_breakdown(dag: Dag, candidate: Candidate, gpu: Gpu, seconds: float | None) -> Breakdown:
    """`seconds` is the kernel's time on that GPU, if it was measured."""
    footprints, peaks = replayed(at_mean_lengths(dag), candidate).footprints, nominal_peaks(gpu)
    state, module = footprints.state, build([KernelSpec(dag, candidate)], gpu)
    works = {members[-1]: (members, work) for members, work in kernel_works(footprints, gpu)}
    works |= {x: ([x], primitive_work(x.op)) for x in state.stages if isinstance(x.op, Primitive)}
    timings = {root: kernel_timing(work, gpu) for root, (_, work) in works.items()}
    estimate, ptx = sum(timing.seconds for timing in timings.values()), module.assembly()
    entries, stages = dict(_ENTRY.findall(ptx)), []
    for root in state.roots():
        members, work = works[root]
        ops = [x.op if isinstance(x.op, Primitive) else footprints.programs[x] for x in members]
        own = (x for x in module.programs[0].functions if x.launch and x.launch.stage == root.name)
        code = _instructions("".join(entries[function.name] for function in own), members, gpu)
        fused = [
            *dict.fromkeys(name for x in members for name in (*inlined_into(state, x), x.name))
        ]
        share, least = timings[root].seconds / estimate, _least_time(dag, ops, work, gpu, peaks)
        time, remarks = share * (seconds or estimate), _remarks(work, timings[root], gpu)
        stages.append(StageTime(root, ops[-1], fused[:-1], time, share, least, code, remarks))
    spilled = spilled_bytes(ptx, gpu)
    remarks = [f"the assembler spills {spilled} bytes a thread"] if spilled else []
    least = LeastTime.in_sequence([stage.least for stage in stages])
    return Breakdown(
        footprints, stages, seconds or estimate, least, peaks, False, bool(seconds), remarks
    )


def _least_time(
    dag: Dag, ops: list[Compute | Primitive], work: KernelWork, gpu: Gpu, peaks: Peaks
) -> LeastTime:
    """A rewritten stage can have more operations than the definition, and a masked one more than
    the kernel does. The fewest count."""
    flops, done = peaks.flops_of(arithmetic_type(ops)), WARP * work.instructions
    if work.tensor_multiply_adds:
        flops = 2 * tensor_rate(gpu, work.tensor_operand_bytes) * gpu.multiprocessors * gpu.hertz
        done = work.tensor_multiply_adds
    done *= 2 * work.blocks * ceil_div(work.threads, WARP)
    operations = min(operation_count(Dag(tuple(ops), (), ())), operation_count(dag), done)
    size = round(work.footprint_bytes)
    return LeastTime(operations / flops, size / peaks.bandwidth(size), peaks.level(size))


def _instructions(ptx: str, members: list[Stage], gpu: Gpu) -> Instructions:
    """A GPU's vectors are those of its accesses to global memory."""
    widths = [int(lanes) * int(bits) for lanes, bits in _ACCESS.findall(ptx) if lanes]
    rows = dict.fromkeys(loop.intrinsic for x in members for loop in x.loops if loop.intrinsic)
    return Instructions(
        count=len(_INSTRUCTION.findall(ptx)),
        vector_bits=128 if _WIDEST_COPY in ptx else max(widths, default=0),
        fma="fma." in ptx,
        intrinsics=[x for x in rows if INTRINSICS[x].is_warp_wide and "mma.sync" in ptx],
        others=[name for name, text in _OTHERS.items() if text in ptx],
    )


def _remarks(work: KernelWork, timing: Timing, gpu: Gpu) -> list[str]:
    cycles = {
        "issuing instructions": timing.pipes,
        "shared memory and the L1 cache": timing.l1,
        "latency that other blocks do not hide": timing.latency,
        "the L2 cache": timing.l2,
        "main memory": timing.dram,
        "the launch": LAUNCH_SECONDS * gpu.hertz,
    }
    remarks = [f"the estimate's largest term is {max(cycles, key=cycles.__getitem__)}"]
    if work.blocks < gpu.multiprocessors:
        remarks.append(f"it has blocks for {work.blocks} of {gpu.multiprocessors} multiprocessors")
    return remarks
