"""The yardstick, on a made-up machine whose speed the test sets."""

from math import inf
from time import monotonic

import pytest

from tunecli.measure.local import LocalMeasurer
from tunecli.measure.pool import Built
from tunecli.measure.trial_setup import Factory, TrialSetup
from tunecli.records.record import Candidate
from tunecli.stopwatch import Stopwatch


class Machine:
    """A pool whose binaries are the seconds that they take."""

    stopwatch, slowness, builds = Stopwatch(), 1, 0

    def build(self, jobs, last_start, deadline):
        self.builds += len(jobs)
        return {n: Built(services, c.steps[0], 0) for n, (services, c) in enumerate(jobs)}

    def run(self, phase, service, call, deadline, slowdown):
        return call[1] * self.slowness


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
    machine.slowness = 2
    second = measured(measurer, 0.9 * scale)
    assert second.seconds == pytest.approx(1.8 * scale)
    assert second.steady_seconds / first.steady_seconds == pytest.approx(0.9)


def test_a_resumed_run_keeps_the_scale_of_the_log(machine, measurer):
    machine.slowness = 1.5
    measurer.set_baseline(Candidate([1.0]), 1.0)
    assert measured(measurer, 1.2).steady_seconds == pytest.approx(1.2)


def test_a_leader_is_not_built_again_for_the_race(machine, measurer):
    measured(measurer, 1.0)
    assert measurer.race([Candidate([1.0])], 0, inf)[0].costs == [1.0] * 3
    assert machine.builds == 1


def test_a_long_kernel_is_run_once_where_time_is_short(machine, measurer, monkeypatch):
    calls, run = [], machine.run
    monkeypatch.setattr(machine, "run", lambda *job: calls.append(job[2][0]) or run(*job))
    candidates = [Candidate([2.0]), Candidate([1.0])]
    assert len(list(measurer.measure(candidates, monotonic() + 30))) == 2
    assert calls == ["hold", "hold"]
