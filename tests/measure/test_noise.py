"""What a runner makes of a machine whose clock and other work the test sets."""

import pytest

from support import matmul
from tunecli.cli.tune_summary import _unsteadiness
from tunecli.dag.tensor import dag_of
from tunecli.measure import runner
from tunecli.reference.case import make_case


class Scripted(runner.Runner):
    """A binary is an iterator over the seconds that its runs take, and wait."""

    now = waited = 0

    def load(self, binary):
        def run(count):
            seconds, waited = next(binary)
            self.now, self.waited = self.now + seconds, self.waited + waited
            self.arguments.results()[0][:] = self.case.expected[0].value
            return seconds

        return run, []


@pytest.mark.parametrize(
    ("runs", "cause"),
    [
        ([(0.1, 0.001), (0.11, 0)], None),
        ([(0.2, 0.1)] * 2, "threads waited for a CPU for 50% of the time"),
        ([(0.1, 0), (0.3, 0)], "the mean time of a run was 2.0 times the least"),
        ([(0.001, 0), (0.005, 0.004)], None),
    ],
)
def test_unsteady_timings_are_told_with_their_cause(monkeypatch, runs, cause):
    machine, binary = Scripted(make_case(dag_of(matmul()))), iter([runs[0], *runs * 3])
    monkeypatch.setattr(runner, "perf_counter", lambda: machine.now)
    monkeypatch.setattr(runner, "waiting_seconds", lambda: machine.waited)
    for _ in range(6):
        machine.time(binary, "kernel", (), 0)
    assert _unsteadiness(machine.noise("kernel")) == cause
