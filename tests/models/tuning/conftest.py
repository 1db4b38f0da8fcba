from functools import partial

import pytest

from tunecli.tuning.model.untimed import open_queue


@pytest.fixture(autouse=True)
def quick_runs(monkeypatch):
    """Starting workers and measuring the machine's limits would take most of a test's time."""
    monkeypatch.setattr("tunecli.tuning.model.run.open_queue", partial(open_queue, in_process=True))
    monkeypatch.setattr("tunecli.tuning.model.in_place._SHORTEST_FINAL", 0.01)
    monkeypatch.setattr("tunecli.measure.cpu.turns._SHORTEST_TURN", 0.001)
    monkeypatch.setattr("tunecli.measure.cpu.limits._STEPS", 1000)
    monkeypatch.setattr("tunecli.search.model._lightgbm", lambda: None)


@pytest.fixture
def empty_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("TUNECLI_CACHE", str(tmp_path / "cache"))
