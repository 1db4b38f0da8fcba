"""What the rest of tunecli needs of a back end."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Protocol

from tunecli.codegen.model.program import LayerKernel
from tunecli.dag.graph import Dag
from tunecli.dag.serial import Json
from tunecli.exporters.folder import Content
from tunecli.exporters.names import ExportInfo
from tunecli.measure.trial_setup import TrialSetup
from tunecli.models.plan import Plan, Schedules
from tunecli.records.record import Candidate, InputLayout, Machine
from tunecli.reference.case import Case
from tunecli.runtime.kernel import Executable
from tunecli.runtime.model.executable import ModelExecutable
from tunecli.target.target import Target

if TYPE_CHECKING:
    from tunecli.search.space import Space

Versions = Sequence[tuple[Dag, Candidate]]


class Device(Protocol):
    @property
    def target(self) -> Target: ...

    @property
    def description(self) -> str: ...

    @property
    def machine(self) -> Machine | None:
        """What times are taken on. None if nothing can be timed, and there are only estimates."""

    @property
    def why_not_timed(self) -> str:
        """Why nothing can be timed, if that is so."""

    @property
    def where_checked(self) -> str:
        """Where candidates are checked if nothing can be timed."""

    @property
    def hardware(self) -> list[int]:
        """Ansor's hardware parameters."""

    @property
    def plain_schedules(self) -> list[Candidate]:
        """The loops as written, if they can run here."""

    def space(self, dag: Dag, rewrites: bool = True) -> Space: ...

    def trial_setup(
        self, definition: Json, cases: Sequence[Case], searching: bool = False
    ) -> TrialSetup:
        """Kernels are checked on all the cases, and timed on the first."""

    def executable(self, dag: Dag, candidate: Candidate) -> Executable: ...

    @property
    def layer_builder(self) -> Callable[[Dag, Candidate], LayerKernel]:
        """Compiles a layer into the cache, where `model` finds it. It can be pickled."""

    def model(self, plan: Plan, schedules: Schedules) -> ModelExecutable:
        """Compiles the layers that the cache lacks, and packs the weights."""

    def listing(self, dag: Dag, candidate: Candidate, form: str) -> str:
        """A candidate's code as `ir`, `passes`, `llvm` or `asm`."""

    def export(
        self, versions: Versions, info: ExportInfo, others: Sequence[tuple[Device, Versions]] = ()
    ) -> dict[str, bytes]:
        """Files by name, for use without Python. Only a kernel with sizes has several versions.
        A CPU's files may also hold the kernel for `others`."""

    def export_model(
        self,
        plan: Plan,
        schedules: Schedules,
        info: ExportInfo,
        others: Sequence[tuple[Device, Schedules]] = (),
    ) -> Mapping[str, Content]:
        """Files by name, for `write_files`: the code, what describes it, and the weights."""

    def packing(self, dag: Dag, candidate: Candidate) -> dict[str, InputLayout]:
        """What a candidate does with each layout-free input, by name."""
