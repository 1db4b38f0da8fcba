"""A model that is being tuned, at each of its points, with the kernels that lead at present."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from time import monotonic

from tunecli.codegen.model.program import ModelProgram
from tunecli.measure.cpu.in_place import BoundCall, InPlaceRunner, LoadedKernel, WeightStore
from tunecli.measure.cpu.turns import Comparison, alternate, compare
from tunecli.records.record import Noise
from tunecli.runtime.arrays import Array
from tunecli.target.cpu import Cpu
from tunecli.target.resources import waiting_seconds
from tunecli.tuning.model.job import ModelJob
from tunecli.tuning.model.report import ModelProfile
from tunecli.tuning.model.sizes import values_at
from tunecli.tuning.model.tasks import LayerTask

# Waiting counts as a share of at least these seconds, so that one interrupt cannot dominate it.
_NOISE_SECONDS = 0.5


class LiveModel:
    """`profiles` has the latest timing at each point."""

    def __init__(
        self,
        job: ModelJob,
        program: ModelProgram,
        cpu: Cpu,
        kernels: Mapping[LayerTask, LoadedKernel],
    ) -> None:
        plan, weights = job.plan, WeightStore(job.plan.constants, cpu.threads)
        self._points = job.points
        self._runners = [
            InPlaceRunner(plan, program, cpu, weights, job.inputs_at(point), values_at(plan, point))
            for point in job.points
        ]
        kernel_of = {call: kernels[task] for task in job.tasks for call in task.calls}
        self._first = [
            [runner.bind(n, kernel_of[point, n]) for n in range(len(plan.calls))]
            for point, runner in enumerate(self._runners)
        ]
        self._present: list[list[BoundCall]] = [list(calls) for calls in self._first]
        self.profiles: list[ModelProfile] = []
        self._timed = self._waited = 0.0

    @property
    def noise(self) -> Noise:
        """Of all timings so far."""
        return Noise(waiting=self._waited / max(self._timed, _NOISE_SECONDS))

    @contextmanager
    def _timing(self) -> Iterator[None]:
        start, waited = monotonic(), waiting_seconds()
        yield
        self._waited += max(waiting_seconds() - waited, 0)  # A thread that ends takes its count.
        self._timed += monotonic() - start

    def profile(self, turns: int, deadline: float) -> None:
        with self._timing():
            self.profiles = [
                self._profile(point, compare(runner, self._present[point], {}, turns, deadline)[1])
                for point, runner in enumerate(self._runners)
            ]

    def use(self, task: LayerTask, kernel: LoadedKernel) -> None:
        for point, n in task.calls:
            self._present[point][n] = self._runners[point].bind(n, kernel)

    def compare(
        self, rivals: Mapping[LayerTask, Sequence[LoadedKernel]], turns: int, deadline: float
    ) -> dict[LoadedKernel, Comparison]:
        """With each task's present kernel, at the point that calls the task most."""
        by_point: dict[int, dict[tuple[int, ...], Sequence[LoadedKernel]]] = {}
        for task, kernels in rivals.items():
            ((point, _),) = Counter(point for point, _ in task.calls).most_common(1)
            calls = tuple(n for at, n in task.calls if at == point)
            if kernels:
                by_point.setdefault(point, {})[calls] = kernels
        found: dict[LoadedKernel, Comparison] = {}
        for number, (point, own) in enumerate(by_point.items()):
            end = _part(deadline, len(by_point) - number)
            runner, present = self._runners[point], self._present[point]
            with self._timing():
                timings, seconds = compare(runner, present, own, turns, end)
            self.profiles[point] = self._profile(point, seconds)
            found |= timings
        return found

    def before_and_after(
        self, warms: bool, deadline: float
    ) -> tuple[list[ModelProfile], list[ModelProfile]]:
        """Times the model with its first kernels and with its present ones, in turns."""
        before, after = [], []
        for point, runner in enumerate(self._runners):
            models = self._first[point], self._present[point]
            end = _part(deadline, len(self._runners) - point)
            with self._timing():
                first, present = alternate(runner, models, warms, end)
            before.append(self._profile(point, first))
            after.append(self._profile(point, present))
        return before, after

    def _profile(self, point: int, seconds: Array) -> ModelProfile:
        return ModelProfile(self._points[point], float(seconds.sum()), seconds.tolist())


def _part(deadline: float, parts: int) -> float:
    return monotonic() + (deadline - monotonic()) / parts
