import gc
import os

import pytest

# Before numpy loads. Idle BLAS threads spin, in this process and in each that it starts.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def pytest_addoption(parser):
    parser.addoption(
        "--whole-corpus", action="store_true", help="test all of TVM's schedules, not a sample"
    )


def pytest_collection_finish():
    """As in a worker: compiling makes many small objects and few cycles."""
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """No test reads or writes the user's cache, nor does a process that it starts."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TUNECLI_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def one_in(request):
    """Takes every nth record of the corpus, unless all are asked for."""
    return lambda n, records: records[:: 1 if request.config.getoption("whole_corpus") else n]


@pytest.fixture(scope="session")
def lend_worker():
    """Gives a worker whose process stays for the next run when it is closed."""
    from tunecli.measure.worker import Worker

    idle = []

    class ReusedWorker(Worker):
        def close(self):
            idle.append(self)

        def restart(self):
            super().close()
            super().__init__()

    yield lambda: idle.pop(0) if idle else ReusedWorker()
    for worker in idle:
        Worker.close(worker)


@pytest.fixture(scope="module")
def reused_workers(lend_worker):
    """Each run in this process takes over the worker processes of the last, since starting them
    takes longer than most runs in a test. Not for tests of how workers start and end."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tunecli.measure.pool.Worker", lend_worker)
        yield


@pytest.fixture
def brief_evolution(monkeypatch):
    """Where nothing can be timed, a run in this process would evolve its shortlist for seconds."""
    monkeypatch.setattr("tunecli.tuning.shortlist._LONGEST_SEARCH", 0.2)
