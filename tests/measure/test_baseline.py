"""Timing beside a baseline kernel, on a simulated machine whose speed the test sets."""

from math import inf
from time import monotonic

import pytest

from tunecli.measure.local import LocalMeasurer
from tunecli.measure.messages import LoadKernel, MeasureNoise
from tunecli.measure.pool import Built
from tunecli.measure.trial_setup import Factory, TrialSetup
from tunecli.records.record import Candidate, Noise
from tunecli.stopwatch import Stopwatch


class Machine:
    """A pool whose binaries are the seconds that they take."""

    stopwatch, slowdown, builds = Stopwatch(), 1, 0

    def build(self, trials, last_start, deadline):
        self.builds += len(trials)
        return {n: Built(t.setup, t.candidate.steps[0], 0) for n, t in trials.items()}

    def run(self, phase, runner, request, deadline, scale):
        return Noise() if isinstance(request, MeasureNoise) else request.binary * self.slowdown


def measured(measurer, seconds):
    ((_, result),) = measurer.measure([Candidate([seconds])], inf)
    return result


@pytest.fixture
def machine():
    return Machine()


@pytest.fixture
def measurer(machine):
    return LocalMeasurer(machine, lambda candidate: TrialSetup(Factory(list), Factory(list)))


@pytest.mark.parametrize("scale", [1e-5, 1])
def test_a_better_kernel_is_seen_in_a_slow_moment(machine, measurer, scale):
    first = measured(measurer, scale)
    machine.slowdown = 2
    second = measured(measurer, 0.9 * scale)
    assert second.seconds == pytest.approx(1.8 * scale)
    assert second.steady_seconds / first.steady_seconds == pytest.approx(0.9)


def test_a_resumed_run_keeps_the_scale_of_the_log(machine, measurer):
    machine.slowdown = 1.5
    measurer.set_baseline(Candidate([1.0]), 1.0)
    assert measured(measurer, 1.2).steady_seconds == pytest.approx(1.2)


def test_a_leader_is_not_built_again_for_the_race(machine, measurer):
    measured(measurer, 1.0)
    assert measurer.race([Candidate([1.0])], 0, inf)[0].costs == [1.0] * 3
    assert machine.builds == 1


def test_a_long_kernel_is_run_once_where_time_is_short(machine, measurer, monkeypatch):
    calls, run = [], machine.run
    monkeypatch.setattr(machine, "run", lambda *call: calls.append(type(call[2])) or run(*call))
    candidates = [Candidate([2.0]), Candidate([1.0])]
    assert len(list(measurer.measure(candidates, monotonic() + 30))) == 2
    assert calls == [LoadKernel, LoadKernel]
