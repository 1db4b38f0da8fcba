"""An `llvm` target, on a CPU that runs it, or else checked on this one as a stand-in.

Each method imports its own part of tunecli, so a kernel from the cache is loaded without the
compiler and the search.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from tunecli.codegen.cached import cached_object_code, compiled_kernel
from tunecli.dag.aliasing import in_place_pairs
from tunecli.dag.graph import Dag
from tunecli.dag.serial import Json, dag_from_json
from tunecli.measure.trial_setup import Factory, TrialSetup
from tunecli.records.record import COLD_WEIGHTS, Candidate, InputLayout, Machine
from tunecli.runtime.cpu.executable import CpuExecutable
from tunecli.runtime.cpu.native import link_openmp
from tunecli.target.cpu import Cpu, architecture, cannot_run, cpu_for
from tunecli.target.features import exported_features
from tunecli.target.host import Host, this_host
from tunecli.target.target import Target

if TYPE_CHECKING:
    from tunecli.backends.device import Device, Versions
    from tunecli.codegen.model.program import LayerKernel
    from tunecli.exporters.folder import Content
    from tunecli.exporters.names import ExportInfo
    from tunecli.models.plan import Plan, Schedules
    from tunecli.reference.case import Case
    from tunecli.runtime.model.cpu import CpuModel
    from tunecli.runtime.model.image import ModelImage
    from tunecli.search.space import Space

_T = TypeVar("_T")


@dataclass(frozen=True)
class CpuDevice:
    target: Target
    cpu: Cpu
    host: Host
    cold_weights: bool = False

    @staticmethod
    def of(
        target: Target, threads: int | None, host: Host, cold_weights: bool = False
    ) -> CpuDevice:
        cpu = cpu_for(target, threads, host)
        link_openmp()
        target = target.with_defaults(keys="cpu", mcpu=cpu.name)
        if architecture(cpu.triple) != architecture(this_host().triple):
            target = target.with_defaults(mtriple=cpu.triple)
        return CpuDevice(target, cpu, host, cold_weights)

    @property
    def description(self) -> str:
        cpu = self.cpu
        model = architecture(cpu.triple) if cpu.lacking else self.host.model
        libraries = "".join(f", with {name}" for name in self.target.libraries)
        threads = f"{cpu.threads} thread{'s' * (cpu.threads > 1)}"
        return f"{model} ({cpu.name}, {threads}{libraries}{COLD_WEIGHTS * self.cold_weights})"

    @property
    def why_not_timed(self) -> str:
        lacking = self.cpu.lacking
        needed = lacking if lacking.endswith("CPU") else f"a CPU with {lacking}"
        return lacking and f"this machine cannot run '{self.target}': measuring it needs {needed}"

    @property
    def where_checked(self) -> str:
        return "as compiled for this machine's CPU"

    @property
    def machine(self) -> Machine | None:
        features = hashlib.sha256(self.cpu.features.encode()).hexdigest()[:8]
        features += COLD_WEIGHTS * self.cold_weights
        return None if self.cpu.lacking else Machine(self.host.model, features, self.cpu.threads)

    @property
    def hardware(self) -> list[int]:
        return [self.cpu.threads, self.cpu.vector_bytes, 64, 0, 0, 0, 0, 0]

    @property
    def plain_schedules(self) -> list[Candidate]:
        return [Candidate([])]

    @property
    def _here(self) -> Cpu:
        """The target's CPU, or this machine's if it cannot run that."""
        return cpu_for(Target("llvm"), self.cpu.threads) if self.cpu.lacking else self.cpu

    @property
    def _exported(self) -> Cpu:
        """The target's own system counts here, though its code runs on any with the same CPU."""
        return replace(self.cpu, triple=self.target.option("mtriple") or self.cpu.triple)

    def trial_setup(
        self, definition: Json, cases: Sequence[Case], searching: bool = False
    ) -> TrialSetup:
        from tunecli.measure.cpu.builder import CpuBuilder
        from tunecli.measure.cpu.cold import pool_bytes
        from tunecli.measure.cpu.runner import CpuRunner

        here = self._here
        runner, *others = (Factory(partial(CpuRunner, c, here), c.bytes) for c in cases)
        if self.cold_weights:
            dag = dag_from_json(definition)
            cold = list(map(dag.inputs.index, dag.layout_free))
            copies = pool_bytes(here.cache_bytes[-1]) if cold else 0
            runner = Factory(partial(CpuRunner, cases[0], here, cold), runner.bytes + copies)
        builder = Factory(partial(CpuBuilder, definition, self.cpu, here, searching))
        return TrialSetup(builder, runner, (*others,))

    def space(self, dag: Dag, rewrites: bool = True) -> Space:
        from tunecli.search.cpu.space import CpuSpace

        return CpuSpace(dag, self.cpu, self.target.libraries, rewrites, self.cold_weights)

    def executable(self, dag: Dag, candidate: Candidate) -> CpuExecutable:
        if self.cpu.lacking:
            raise cannot_run(self.target, self.cpu)
        binary = compiled_kernel(dag, candidate, self.cpu)
        return CpuExecutable(binary, self.cpu, len(dag.inputs), in_place_pairs(dag))

    @property
    def layer_builder(self) -> Callable[[Dag, Candidate], LayerKernel]:
        from tunecli.codegen.model.kernels import layer_kernel

        return partial(layer_kernel, target=self.cpu)

    def model(self, plan: Plan, schedules: Schedules) -> CpuModel:
        from tunecli.runtime.model.cpu import CpuModel

        return CpuModel(self.model_image(plan, schedules))

    def model_image(self, plan: Plan, schedules: Schedules) -> ModelImage:
        from tunecli.codegen.model.driver import driver_text
        from tunecli.codegen.model.linking import link
        from tunecli.runtime.model.image import ModelImage
        from tunecli.runtime.model.signature import ModelSignature

        if self.cpu.lacking:
            raise cannot_run(self.target, self.cpu)
        program = link(plan, schedules, self.layer_builder, self.cpu)
        driver = cached_object_code(driver_text(program, self.cpu.triple), self.cpu)
        return ModelImage(ModelSignature(plan), program, driver, plan.constants)

    def listing(self, dag: Dag, candidate: Candidate, form: str) -> str:
        from tunecli.codegen.build import KernelSpec
        from tunecli.codegen.listing import listing

        return listing(KernelSpec(dag, candidate, "compute"), self.cpu, form)

    def export(
        self, versions: Versions, info: ExportInfo, others: Sequence[tuple[Device, Versions]] = ()
    ) -> dict[str, bytes]:
        from tunecli.exporters.cpu import CpuKernel, c_files

        ranked = _by_preference([(self, versions), *others])
        return c_files([CpuKernel(str(x.target), x._exported, own) for x, own in ranked], info)

    def export_model(
        self,
        plan: Plan,
        schedules: Schedules,
        info: ExportInfo,
        others: Sequence[tuple[Device, Schedules]] = (),
    ) -> Mapping[str, Content]:
        from tunecli.codegen.model.kernels import lowered_kernel
        from tunecli.codegen.model.linking import link, sharing_weights
        from tunecli.exporters.model.cpu import CpuProgram, model_c_files
        from tunecli.runtime.model.weights import packed_weights

        ranked = _by_preference([(self, schedules), *others])
        programs = sharing_weights(
            [
                link(plan, own, partial(lowered_kernel, target=x._exported, here=x._here), x.cpu)
                for x, own in ranked
            ]
        )
        weights = packed_weights(programs[0], plan.constants)
        built = [CpuProgram(str(x.target), x._exported, y) for (x, _), y in zip(ranked, programs)]
        return model_c_files(plan, built, weights.data, info)

    def packing(self, dag: Dag, candidate: Candidate) -> dict[str, InputLayout]:
        from tunecli.lower.packing import packing_of
        from tunecli.records.steps import replay
        from tunecli.schedule.bounds import infer_bounds

        bounds = infer_bounds(state := replay(dag := dag.general, candidate.steps))
        return {x.name: packing_of(x, state, bounds, candidate.layout) for x in dag.layout_free}


def _by_preference(versions: Sequence[tuple[Device, _T]]) -> list[tuple[CpuDevice, _T]]:
    """In the order in which an export tries them: wider vectors first, and then more features."""
    cpus = [(device, own) for device, own in versions if isinstance(device, CpuDevice)]
    assert len(cpus) == len(versions)
    return sorted(cpus, key=lambda x: (-x[0].cpu.vector_bytes, -len(exported_features(x[0].cpu))))
