import pytest

from tunecli.measure.worker import Worker


def pytest_addoption(parser):
    parser.addoption(
        "--whole-corpus", action="store_true", help="test all of TVM's schedules, not a sample"
    )


@pytest.fixture
def one_in(request):
    """Takes every nth record of the corpus, unless all are asked for."""
    return lambda n, records: records[:: 1 if request.config.getoption("whole_corpus") else n]


@pytest.fixture(scope="module")
def reused_workers():
    """Each run in this process takes over the worker processes of the last, since starting them
    takes longer than most runs in a test. Not for tests of how workers start and end."""
    idle = []

    class ReusedWorker(Worker):
        def close(self):
            idle.append(self)

        def restart(self):
            super().close()
            super().__init__()

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            "tunecli.measure.pool.Worker", lambda: idle.pop(0) if idle else ReusedWorker()
        )
        yield
    for worker in idle:
        Worker.close(worker)


@pytest.fixture
def brief_evolution(monkeypatch):
    """Where nothing can be timed, a run in this process would evolve its shortlist for seconds."""
    monkeypatch.setattr("tunecli.tuning.shortlist._LONGEST_THINKING", 0.2)
