"""A `cuda` target: on the GPU that is present, or else in the emulator."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from tunecli.backends.device import Versions
from tunecli.codegen.build import KernelSpec
from tunecli.codegen.cached import compiled_kernel
from tunecli.codegen.listing import listing
from tunecli.codegen.model.kernels import layer_kernel, lowered_kernel
from tunecli.codegen.model.linking import link
from tunecli.codegen.model.program import LayerKernel
from tunecli.dag.graph import Dag
from tunecli.dag.serial import Json
from tunecli.errors import warn
from tunecli.exporters.cuda import ptx_files
from tunecli.exporters.folder import Content
from tunecli.exporters.model.cuda import model_ptx_files
from tunecli.exporters.names import ExportInfo
from tunecli.extras import install_command
from tunecli.measure.cuda.assembler import why_no_spill_counts, with_cubin
from tunecli.measure.cuda.builder import EmulationBuilder, GpuBuilder
from tunecli.measure.cuda.emulation import EmulationRunner
from tunecli.measure.cuda.runner import GpuRunner
from tunecli.measure.trial_setup import Factory, TrialSetup
from tunecli.models.plan import Plan, Schedules
from tunecli.records.record import Candidate, InputLayout, Layout, Machine
from tunecli.reference.case import Case
from tunecli.runtime.cuda.context import Emulation
from tunecli.runtime.cuda.driver import Driver
from tunecli.runtime.cuda.executable import GpuExecutable
from tunecli.runtime.model.cuda import GpuModel
from tunecli.runtime.model.weights import packed_weights
from tunecli.target.gpu import STATIC_SHARED_BYTES, WARP, Gpu, gpu_for
from tunecli.target.target import Target

if TYPE_CHECKING:
    from tunecli.search.cuda.space import GpuSpace

# The stores that emulating one candidate may take: about a second in a search, and ten otherwise.
_SEARCH_EFFORT, _CHECK_EFFORT = 2e7, 2e8
_EMULATOR_SLOWDOWN = 30
_MOST_VTHREADS = 8


@dataclass(frozen=True)
class CudaDevice:
    target: Target
    gpu: Gpu
    present: bool
    flush_l2: bool

    @staticmethod
    def of(target: Target, present: Gpu | None, flush_l2: bool) -> CudaDevice:
        gpu = gpu_for(target, present)
        limits = {"max_num_threads": str(gpu.threads), "thread_warp_size": str(WARP)}
        target = target.with_defaults(keys="cuda,gpu", arch=gpu.name, **limits)
        return CudaDevice(target, gpu, present is not None, flush_l2)

    @property
    def description(self) -> str:
        name = f"{self.gpu.name} with tf32" if self.gpu.tf32 else self.gpu.name
        if self.present:
            return f"{self.gpu.model} ({name}{', L2 flushed' * self.flush_l2})"
        return f"cuda {name} (no GPU here; estimates are for a typical {self.gpu.model})"

    @property
    def machine(self) -> Machine | None:
        """Times with a cold cache do not compete with others."""
        features = "cold" if self.flush_l2 else "warm"
        threads = self.gpu.multiprocessors * self.gpu.resident_threads
        return Machine(self.gpu.model, features, threads) if self.present else None

    @property
    def why_not_timed(self) -> str:
        return "" if self.present else "no CUDA device was found"

    @property
    def where_checked(self) -> str:
        return "in the emulator"

    @property
    def hardware(self) -> list[int]:
        """Ansor knows only static shared memory."""
        gpu, shared = self.gpu, min(self.gpu.shared_bytes, STATIC_SHARED_BYTES)
        return [-1, 16, 64, shared, gpu.local_bytes, gpu.threads, _MOST_VTHREADS, WARP]

    @property
    def plain_schedules(self) -> list[Candidate]:
        return []

    def space(self, dag: Dag, rewrites: bool = True) -> GpuSpace:
        from tunecli.search.cuda.space import GpuSpace  # Loading a kernel needs no search.

        return GpuSpace(dag, self.gpu, rewrites)

    def trial_setup(
        self, definition: Json, cases: Sequence[Case], searching: bool = False
    ) -> TrialSetup:
        if self.present:
            flushed = 2 * self.gpu.cache_bytes * self.flush_l2
            runner, *others = (
                Factory(partial(GpuRunner, case, flushed * (case is cases[0])), case.bytes)
                for case in cases
            )
            return TrialSetup(
                Factory(partial(GpuBuilder, definition, self.gpu, searching)), runner, (*others,)
            )
        if searching and (why := why_no_spill_counts(self.gpu)):
            warn(
                f"{why}, so candidates that spill registers are not left out; "
                f"{install_command('cuda', upgrade=True)}"
            )
        effort = _SEARCH_EFFORT if searching else _CHECK_EFFORT
        points = [case.sizes for case in cases]
        builder = partial(EmulationBuilder, definition, self.gpu, searching, effort, points)
        emulator = Factory(partial(EmulationRunner, cases), sum(case.bytes for case in cases))
        return TrialSetup(Factory(builder), emulator, timeout_scale=_EMULATOR_SLOWDOWN * len(cases))

    def executable(self, dag: Dag, candidate: Candidate) -> GpuExecutable:
        binary = compiled_kernel(dag, candidate, self.gpu)
        if self.present:  # The same assembler as in tuning, so the code is what was timed.
            return GpuExecutable(with_cubin(binary, self.gpu), Driver(), len(dag.inputs))
        warn("there is no GPU, so the kernel runs in the emulator, which is right but slow")
        return GpuExecutable(binary, Emulation(), len(dag.inputs))

    @property
    def layer_builder(self) -> Callable[[Dag, Candidate], LayerKernel]:
        return partial(layer_kernel, target=self.gpu)

    def model(self, plan: Plan, schedules: Schedules) -> GpuModel:
        program = link(plan, schedules, self.layer_builder, self.gpu)
        binaries = [kernel.compiled for kernel in program.kernels.values()]
        if self.present:
            return GpuModel(plan, program, [with_cubin(x, self.gpu) for x in binaries], Driver())
        warn("there is no GPU, so the model runs in the emulator, which is right but slow")
        return GpuModel(plan, program, binaries, Emulation())

    def listing(self, dag: Dag, candidate: Candidate, form: str) -> str:
        return listing(KernelSpec(dag, candidate), self.gpu, form)

    def export(
        self, versions: Versions, info: ExportInfo, others: Sequence[object] = ()
    ) -> dict[str, bytes]:
        return ptx_files(versions, self.gpu, info)

    def export_model(
        self, plan: Plan, schedules: Schedules, info: ExportInfo, others: Sequence[object] = ()
    ) -> Mapping[str, Content]:
        program = link(plan, schedules, partial(lowered_kernel, target=self.gpu), self.gpu)
        weights = packed_weights(program, plan.constants)
        return model_ptx_files(plan, program, weights.data, self.gpu, info)

    def packing(self, dag: Dag, candidate: Candidate) -> dict[str, InputLayout]:
        plain = InputLayout(Layout.PLAIN, "a GPU kernel copies its own tiles")
        return {tensor.name: plain for tensor in dag.layout_free}
