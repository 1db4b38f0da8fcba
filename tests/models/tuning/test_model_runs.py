"""Tuning a model: the log always leads to the schedules that the run ended with."""

import numpy as np
import pytest
from onnx_texts import perceptron

from tunecli.measure.cpu.in_place import InPlaceRunner
from tunecli.models.onnx.file import open_model
from tunecli.records.selection import best_so_far
from tunecli.stopwatch import Stopwatch
from tunecli.tuning.model.importing import import_model
from tunecli.tuning.model.job import job_from_log
from tunecli.tuning.model.report import ModelObserver
from tunecli.tuning.model.run import tune_model
from tunecli.tuning.options import TuneOptions


def tune(log, observer=None, **options):
    options = TuneOptions(**{"log": log, "sizes": {"rows": 6}, "threads": 1} | options)
    return tune_model(perceptron(), options, observer or ModelObserver(), Stopwatch())


def chosen(report):
    return {x.identity for own in report.schedules.values() for _, x in own}


def loaded(log):
    job = job_from_log(import_model(open_model(perceptron())), TuneOptions(), best_so_far(log))
    assert not job.missing
    return {record.candidate.identity for record in job.logged.values()}


@pytest.fixture
def fake_times(monkeypatch):
    """Each call takes what a function gives for whether its kernel is new since the first run."""

    def install(seconds):
        first = set()

        def run(self, calls):
            symbols = [call.loaded.kernel.compiled.symbol for call in calls]
            first.update(() if first else symbols)
            return np.array([seconds(symbol not in first) for symbol in symbols])

        monkeypatch.setattr(InPlaceRunner, "run", run)

    return install


def test_the_winners_are_loaded_though_an_earlier_run_had_lower_times(tmp_path, fake_times):
    log = tmp_path / "log.json"
    fake_times(lambda is_new: 2e-6 if is_new else 1e-6)
    first = tune(log, trials=4, evenly=True)
    assert first.trials == 4 and loaded(log) == chosen(first)
    fake_times(lambda is_new: 5e-6 if is_new else 1e-5)
    second = tune(log, trials=6, evenly=True)  # More than one layer takes in a round.
    assert all(each.resumed for each in second.run.tasks) and second.check.error < 1e-5
    assert loaded(log) == chosen(second) and chosen(second).isdisjoint(chosen(first))
    assert second.after[0].seconds == pytest.approx(second.before[0].seconds / 2)


def test_winners_that_make_the_whole_slower_are_given_up(tmp_path, fake_times, monkeypatch):
    fake_times(lambda is_new: 1e-6 if is_new else 2e-6)
    slower = np.array([1e-6, 1e-6]), np.array([3e-6, 3e-6])
    monkeypatch.setattr("tunecli.tuning.model.live_model.alternate", lambda *_: slower)
    report = tune(tmp_path / "log.json", trials=4, evenly=True)
    assert chosen(report) == loaded(tmp_path / "log.json") == chosen(tune(None, trials=0))
    assert report.after == report.before


def test_an_interrupted_run_keeps_only_confirmed_gains(tmp_path, fake_times):
    class Interrupting(ModelObserver):
        def profiled(self, report):
            if report.trials:
                raise KeyboardInterrupt

    fake_times(lambda is_new: 1e-6 if is_new else 2e-6)
    report = tune(tmp_path / "log.json", Interrupting(), trials=2)
    assert report.run.interrupted and report.check is None
    assert loaded(tmp_path / "log.json") == chosen(report) == chosen(tune(None, trials=0))


def test_inferences_in_place_give_the_models_results(monkeypatch):
    runners, real = [], InPlaceRunner.run
    monkeypatch.setattr(InPlaceRunner, "run", lambda x, y: runners.append(x) or real(x, y))
    x = np.random.default_rng(1).standard_normal((6, 16), np.float32)
    report = tune(None, trials=3, inputs={"x": x})
    (output,) = report.plan.outputs.values()
    found = runners[-1]._memory[output].view(np.float32).reshape(6, 8)
    np.testing.assert_allclose(found, report.model(x), rtol=1e-5, atol=1e-6)


def test_without_a_gpu_estimates_are_logged_and_the_emulator_checks(tmp_path, monkeypatch):
    monkeypatch.setattr("tunecli.runtime.cuda.probe.present_gpu", lambda: None)
    with pytest.warns(UserWarning, match="emulator"):
        report = tune(tmp_path / "log.json", targets=["cuda"], trials=0, threads=None)
    assert report.check.error < 1e-5 and not report.after[0].measured
    assert [x.result.estimate > 0 for x in best_so_far(tmp_path / "log.json")] == [True, True]
