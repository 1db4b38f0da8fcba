"""Gives each task of a model a kernel without timing any: the log's, or else a first choice."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, field
from math import inf
from random import Random
from typing import Any

from tunecli import cache
from tunecli.choices import Chooser
from tunecli.dag.serial import dag_to_json
from tunecli.errors import CheckError, SpillError, warn
from tunecli.ir.dtype import DType
from tunecli.measure.worker import WorkerError
from tunecli.measure.worker_queue import RequestQueue
from tunecli.records.record import Candidate, Task
from tunecli.reference.compare import Accuracy
from tunecli.tuning.model.builder import (
    Build,
    BuildChecked,
    Checked,
    Estimated,
    FindFirstChoices,
    estimated,
)
from tunecli.tuning.model.job import ModelJob
from tunecli.tuning.model.tasks import LayerTask, summed_profiles

# The effort that all layers share, in multiples of what one kernel gets when it is tuned alone.
_WHOLE_EFFORT = 5.0
_PLAIN_EFFORT = 0.25  # The share of its effort that a plain product needs.
# A task that takes less than these seconds of an inference gets less effort in proportion.
_SECONDS_FOR_FULL_EFFORT = 500e-6
# With a shorter budget than these seconds, all get less effort in proportion.
_BUDGET_FOR_FULL_EFFORT = 30
_RANDOM_FALLBACKS = 4
# A build may take this many times its usual limit, since a model cannot run without it.
_PATIENCE = 8


@dataclass(frozen=True)
class FirstChoice:
    """`others` are the runners-up by the estimate."""

    candidate: Candidate
    estimate: float
    accuracy: Accuracy | None
    others: Sequence[Candidate] = ()


def remembered_choices(job: ModelJob) -> dict[LayerTask, FirstChoice] | None:
    """Those of the missing tasks, if an earlier call found and checked them."""
    if not job.missing:
        return {}
    stored = cache.get(_key(job))
    return None if stored is None else dict(zip(job.missing, stored))


def _efforts(job: ModelJob) -> dict[LayerTask, float]:
    """By each task's share of the time, at the limits of a typical machine. They are not measured,
    so that first choices are the same in every run."""
    from tunecli.analysis.roofline import Roofline  # A start from the cache needs no search.

    typical = Roofline(flops=1e11, activations=2e10, weights=2e10)
    seconds = {
        task: typical.least_seconds(task.definition.dag, Candidate([])) for task in job.missing
    }
    profiles = summed_profiles(job.points, dict.fromkeys(job.tasks, 0.0) | seconds)
    return {
        task: min(
            _WHOLE_EFFORT * task.share_in(profiles),
            each * len(task.calls) / _SECONDS_FOR_FULL_EFFORT,
            1,
        )
        * (_PLAIN_EFFORT if _is_plain_product(job, task) else 1)
        for task, each in seconds.items()
    }


def _is_plain_product(job: ModelJob, task: LayerTask) -> bool:
    """With float weights, and an epilogue at most. A CPU's sketch has its usual schedule."""
    dag = task.definition.dag
    has_weights = [tensor.dtype for tensor in dag.layout_free] == [DType.FLOAT32]
    return job.device.target.device == "cpu" and has_weights and len(dag.computes) <= 2


def first_choices(job: ModelJob, queue: RequestQueue) -> dict[LayerTask, FirstChoice]:
    """For the missing tasks, and for those whose logged schedule does not build. Afterwards the
    kernels of all tasks are in the cache."""
    search, remembered = _Search(job, queue), remembered_choices(job)
    for task, candidate in starting_candidates(job, remembered or {}).items():
        search.build_known(task, candidate)
    haste = min((job.options.seconds or inf) / _BUDGET_FOR_FULL_EFFORT, 1)
    if remembered is None:
        for task, effort in sorted(_efforts(job).items(), key=lambda entry: -entry[1]):
            search.find(task, haste * effort)
    search.finish()
    if remembered is None and haste == 1 and not search.has_failures:
        cache.put(_key(job), [search.found[task] for task in job.missing])
    return (remembered or {}) | search.found


def starting_candidates(
    job: ModelJob, choices: Mapping[LayerTask, FirstChoice]
) -> dict[LayerTask, Candidate]:
    logged = {task: record.candidate for task, record in job.logged.items()}
    return logged | {task: choice.candidate for task, choice in choices.items()}


@dataclass
class _Search:
    """Each answer from the queue leads to a task's next request, until it has a kernel."""

    job: ModelJob
    queue: RequestQueue
    found: dict[LayerTask, FirstChoice] = field(default_factory=dict)
    has_failures: bool = False
    _pending: dict[Future[Any], LayerTask] = field(default_factory=dict)
    # The first of a task's options is the one that is being checked.
    _options: dict[LayerTask, list[Estimated]] = field(default_factory=dict)
    _known: set[LayerTask] = field(default_factory=set)
    _failed: set[LayerTask] = field(default_factory=set)

    def find(self, task: LayerTask, effort: float) -> None:
        self._submit(task, FindFirstChoices(task.definition, effort))

    def build_known(self, task: LayerTask, candidate: Candidate) -> None:
        self._known.add(task)
        self._submit(task, Build(task.definition, candidate))

    def _submit(self, task: LayerTask, request: Any) -> None:
        timeouts = self.job.options.timeouts
        self._pending[self.queue.submit(request, _PATIENCE * timeouts.build + timeouts.run)] = task

    def finish(self) -> None:
        for task, future in self._answers():
            try:
                answer = future.result()
            except WorkerError as error:
                self._fall_back(task, error)
                continue
            if not isinstance(answer, Checked):
                self._check(task, answer)
            elif task not in self._known:
                best, *others = self._options[task]
                rivals = [] if task in self._failed else [each.candidate for each in others]
                self.found[task] = FirstChoice(
                    best.candidate, best.seconds, answer.accuracy, rivals
                )

    def _answers(self) -> Iterator[tuple[LayerTask, Future[Any]]]:
        while self._pending:
            for future in wait(self._pending, return_when=FIRST_COMPLETED).done:
                yield self._pending.pop(future), future

    def _check(self, task: LayerTask, options: list[Estimated]) -> None:
        self._options[task] = options
        self._submit(task, BuildChecked(task.definition, options[0].candidate))

    def _fall_back(self, task: LayerTask, error: WorkerError) -> None:
        title = Task(task.definition.key, "").title
        if task in self._known:
            warn(f"the stored schedule of {title} does not build, so it is replaced: {error}")
            self._known.remove(task)
            self.has_failures = True
            self.find(task, 1)
        elif task in self._options and (others := self._other_options(task)):
            if not isinstance(error.cause, SpillError):
                warn(f"a first choice for {title} failed, so another is taken: {error}")
                self.has_failures = True
            self._check(task, others)
        else:
            nodes = next(x.nodes for x in self.job.plan.calls if x.layer is task.layer)
            where = f", which computes the {nodes[0]}" if nodes else ""
            raise CheckError(f"no valid kernel was found for {title}{where}: {error}")

    def _other_options(self, task: LayerTask) -> list[Estimated]:
        """The first failure adds the sketch's preferences, random schedules and plain loops."""
        failed, *others = self._options[task]
        if task not in self._failed:
            self._failed.add(task)
            device, options = self.job.device, self.job.options
            space, rng = device.space(task.definition.dag, options.rewrites), Random(options.seed)
            choosers = [Chooser(), *(Chooser({}, rng) for _ in range(_RANDOM_FALLBACKS))]
            others += (estimated(space, chooser) for chooser in choosers)
            others += (Estimated(each, failed.seconds) for each in device.plain_schedules)
        return [each for each in others if each.candidate.identity != failed.candidate.identity]


def _key(job: ModelJob) -> str:
    tasks = [(dag_to_json(task.definition.dag), task.calls) for task in job.missing]
    return cache.key_of("first choices", *job.settings, tasks)
