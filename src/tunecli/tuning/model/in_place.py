"""Tunes all the layers of a model together on this machine's CPU, a round at a time.

In a round, workers build and check candidates for the tasks that promise most. Those are then timed
within the model, against the kernels that it has so far. A few inferences serve all tasks at once.
"""

from collections.abc import Mapping, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass, replace
from math import inf
from time import monotonic

from tunecli.analysis.roofline import Roofline
from tunecli.backends.cpu import CpuDevice
from tunecli.codegen.model.program import ModelProgram
from tunecli.measure.cpu.in_place import LoadedKernel
from tunecli.measure.cpu.turns import Comparison
from tunecli.measure.worker import WorkerError
from tunecli.measure.worker_queue import RequestQueue
from tunecli.records.record import Candidate
from tunecli.search.model import CostModel
from tunecli.search.task_scheduler import Budget
from tunecli.search.trial_shares import Prospect, share_trials
from tunecli.search.tuner import Stop
from tunecli.tuning.model.builder import BuildChecked, Checked, trial_failure
from tunecli.tuning.model.layer_search import Contender, LayerSearch
from tunecli.tuning.model.live_model import LiveModel
from tunecli.tuning.model.report import is_faster
from tunecli.tuning.model.state import RunState
from tunecli.tuning.model.tasks import LayerTask

# Building takes these seconds of a round, or this many times as long as timing did in the last.
_ROUND_SECONDS, _BUILDING_PER_TIMING = 2.0, 3
_SEARCH_SECONDS = 0.03  # For each candidate that is proposed.
_WORTH_BORROWING = 0.04  # The gain from which one task's change of choices is tried in others.
_TURNS, _FINAL_TURNS = 3, 20
_CHALLENGERS, _FEW_CHALLENGERS = 3, 2  # The second for a task that also has new candidates.
# A challenger takes over if it leads by so many standard errors: in the search, and at its end.
_SURE, _FINALLY_SURE = 2.0, 0.7
# The final race has time for so many inferences, within this share of the run and these seconds.
_FINAL_INFERENCES, _FINAL_SHARE, _SHORTEST_FINAL, _LONGEST_FINAL = 80, 0.07, 0.15, 10.0


@dataclass(frozen=True)
class _Trial:
    task: LayerTask
    candidate: Candidate
    built: Future[Checked]


class InPlaceTuner:
    def __init__(self, state: RunState, device: CpuDevice, program: ModelProgram) -> None:
        """`program` is the model with its first schedules. They are timed and logged at once."""
        self._state, self._device, job = state, device, state.job
        kernels = {
            task: LoadedKernel(device.layer_builder(task.definition.dag, candidate))
            for task, candidate in state.first.items()
        }
        self._live = LiveModel(job, program, device.cpu, kernels)
        self._live.profile(2 * _TURNS, monotonic() + 0.3)
        self._searches = {task: self._first_search(task, kernels[task]) for task in state.logs}
        self._tell()
        roofline = Roofline.measured(device.cpu.threads, device.cold_weights)
        self._least = {
            task: roofline.least_seconds(task.definition.dag, state.first[task])
            for task in self._searches
        }
        self._model, self._exhausted = CostModel(job.options.seed), set[LayerTask]()
        self._timing_seconds = 3 * _TURNS * self._inference_seconds

    def _first_search(self, task: LayerTask, kernel: LoadedKernel) -> LayerSearch:
        log, choice = self._state.logs[task], self._state.choices.get(task)
        seconds = task.seconds_in(self._live.profiles)
        record = log.report.best = log.timed(self._state.first[task], seconds)
        first = Contender(record, kernel, log.report.accuracy)
        return LayerSearch(log, first, choice.others if choice else ())

    @property
    def _inference_seconds(self) -> float:
        return sum(profile.seconds for profile in self._live.profiles)

    def final_seconds(self, budget: Budget) -> float:
        wanted = max(_FINAL_INFERENCES * self._inference_seconds, _SHORTEST_FINAL)
        whole = budget.deadline - self._state.stopwatch.started
        return min(wanted, _FINAL_SHARE * whole, _LONGEST_FINAL)

    def search(self, queue: RequestQueue, budget: Budget) -> Stop:
        """Afterwards the queue may still be busy, and must be closed before anything is timed."""
        report, start = self._state.report, monotonic()
        while True:
            end = budget.deadline - self._timing_seconds
            left = inf if budget.trials is None else budget.trials - report.trials
            if left <= 0 or monotonic() >= end:
                return Stop.TRIALS if left <= 0 else Stop.TIME
            if not (shares := self._shares(budget, left, end, queue.width)):
                is_exhausted = len(self._exhausted) == len(self._searches)
                return Stop.EXHAUSTED if is_exhausted else Stop.NO_GAIN
            of_trials = report.trials / (budget.trials or inf)
            progress = max((monotonic() - start) / (end - start), of_trials)
            trials = self._submitted(shares, queue, progress, end)
            with self._state.stopwatch.phase("build"):
                timeout = None if end == inf else max(end - monotonic(), 0)
                if is_late := bool(wait([trial.built for trial in trials], timeout).not_done):
                    trials = [trial for trial in trials if trial.built.done()]
                    queue.close()
            with self._state.stopwatch.phase("check and time"):
                self._time(trials, budget.deadline)
            if is_late:
                return Stop.TIME

    def _shares(self, budget: Budget, left: float, end: float, cores: int) -> dict[LayerTask, int]:
        patience = budget.patience or inf
        tasks = [
            task
            for task, search in self._searches.items()
            if task not in self._exhausted and search.stale < patience
        ]
        seconds = max(_ROUND_SECONDS, _BUILDING_PER_TIMING * self._timing_seconds)
        seconds = cores * min(seconds, end - monotonic())
        evenly = self._state.job.options.evenly
        counts = share_trials(list(map(self._prospect, tasks)), left, seconds, evenly)
        return {task: count for task, count in zip(tasks, counts) if count}

    def _prospect(self, task: LayerTask) -> Prospect:
        search, profiles = self._searches[task], self._live.profiles
        headroom = 1 - self._least[task] / task.seconds_in(profiles)
        return Prospect(
            task.share_in(profiles), headroom, search.trials, search.stale, search.spent
        )

    def _submitted(
        self, shares: Mapping[LayerTask, int], queue: RequestQueue, progress: float, end: float
    ) -> list[_Trial]:
        """The workers build one task's candidates while those of the next are being chosen."""
        state, trials = self._state, []
        timeouts = state.job.options.timeouts
        by_gain = sorted(self._searches.values(), key=lambda search: -search.gain)
        changes = [search.change for search in by_gain if search.gain > _WORTH_BORROWING]
        for task in sorted(shares, key=lambda task: -task.share_in(self._live.profiles)):
            if monotonic() >= end:
                break
            search, count, start = self._searches[task], shares[task], monotonic()
            with state.stopwatch.phase("search"):
                if not search.has_started:
                    self._start(task)
                candidates = search.propose(count, count * _SEARCH_SECONDS, progress, changes)
            search.spent += monotonic() - start
            if len(candidates) < count:
                self._exhausted.add(task)
            for candidate in candidates:
                request = BuildChecked(task.definition, candidate)
                built = queue.submit(request, timeouts.build + timeouts.run)
                trials.append(_Trial(task, candidate, built))
        return trials

    def _start(self, task: LayerTask) -> None:
        state, search, options = self._state, self._searches[task], self._state.job.options
        tuned = [x.leader.record for x in self._searches.values() if x.leader is not x.first]
        space = self._device.space(task.definition.dag, options.rewrites)
        state.observer.started(search.log.report)
        search.start(space, self._model, options.seed, [*state.known, *tuned])

    def _time(self, trials: Sequence[_Trial], deadline: float) -> None:
        start, searches, new = monotonic(), self._searches, []
        for trial in trials:
            try:
                new.append((trial, LoadedKernel(trial.built.result().kernel)))
            except WorkerError as error:
                searches[trial.task].add(trial.candidate, trial_failure(error).result())
        timings = self._compare([(trial.task, kernel) for trial, kernel in new], _TURNS, deadline)
        for trial, kernel in new:
            checked = trial.built.result()
            searches[trial.task].add_timed(trial.candidate, checked, kernel, timings[kernel])
        self._tell()  # The profile is of the kernels that led during this timing.
        self._rank(_SURE)
        self._timing_seconds = monotonic() - start

    def _compare(
        self, new: Sequence[tuple[LayerTask, LoadedKernel]], turns: int, deadline: float
    ) -> dict[LoadedKernel, Comparison]:
        """The challengers of all tasks are timed again in the same inferences, at no cost."""
        rivals = {task: list[LoadedKernel]() for task in self._searches}
        for task, kernel in new:
            rivals[task].append(kernel)
        again: list[Contender] = []
        for task, search in self._searches.items():
            own = search.challengers(_FEW_CHALLENGERS if rivals[task] else _CHALLENGERS)
            rivals[task] += [each.loaded for each in own]
            again += own
        timings = self._live.compare(rivals, turns, deadline)
        for contender in again:
            contender.add(timings[contender.loaded])
        return timings

    def _rank(self, sureness: float) -> None:
        for task, search in self._searches.items():
            if search.rank(sureness):
                self._live.use(task, search.leader.loaded)

    def _tell(self) -> None:
        """The machine's speed drifts, so the first kernels' times follow from the gains on them."""
        report, gains = self._state.report, {t: x.gain for t, x in self._searches.items()}
        gain_at = {call: gain for task, gain in gains.items() for call in task.calls}
        report.before, report.after = [], list(self._live.profiles)
        for point, profile in enumerate(report.after):
            calls = [x / (1 - gain_at.get((point, n), 0)) for n, x in enumerate(profile.calls)]
            report.before.append(replace(profile, seconds=sum(calls), calls=calls))
        self._state.observer.profiled(report)

    def race(self, deadline: float) -> None:
        """Times the best few of each task once more, and then the whole against what it was."""
        searches, report = self._searches, self._state.report
        self._compare([], _FINAL_TURNS, (monotonic() + deadline) / 2)
        self._rank(_FINALLY_SURE)
        if all(search.leader is search.first for search in searches.values()):
            report.before = report.after = list(self._live.profiles)
            return
        warms = not self._device.cold_weights
        report.before, report.after = self._live.before_and_after(warms, deadline)
        if not is_faster(report.after, report.before):
            report.after = report.before
            for search in searches.values():
                search.leader = search.first

    def settle(self) -> None:
        """Records each task's leader as its best, so that later loads take the same."""
        for task, search in self._searches.items():
            search.log.report.noise = self._live.noise
            if search.log.report.trials or (search.log.earlier and task in self._state.choices):
                search.log.report.accuracy = search.leader.accuracy
                seconds = task.seconds_in(self._state.report.after)
                search.log.settle(search.leader.record, seconds)
