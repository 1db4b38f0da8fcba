"""`tunecli.compile`: what it takes from a log and the cache, and what it does about the rest."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator
from onnx_texts import parsed, perceptron

import tunecli
from tunecli import CheckError, ModelError, TunecliWarning, ops, te
from tunecli.backends.choice import device_for
from tunecli.records.reader import LogReader
from tunecli.tuning.model.builder import LayerBuilder
from tunecli.tuning.reports import RunReport, TaskReport
from tunecli.tuning.run import tune_tasks

X = np.random.default_rng(0).standard_normal((5, 16), np.float32)


def assert_right(model, proto):
    (expected,) = ReferenceEvaluator(proto).run(None, {"x": X})
    np.testing.assert_allclose(model(X), expected, rtol=1e-5, atol=1e-6)


def forbid(monkeypatch, name):
    monkeypatch.setattr(name, lambda *_, **__: pytest.fail(f"{name} was called"))


def test_first_choices_and_the_check_are_made_once_and_no_log_is_written(
    empty_cache, monkeypatch, tmp_path
):
    proto = perceptron(rows=5)
    forbid(monkeypatch, "tunecli.measure.worker_queue.Worker")
    assert_right(tunecli.compile(proto, log=tmp_path / "log.json"), proto)
    forbid(monkeypatch, "tunecli.tuning.model.untimed.open_queue")
    assert_right(tunecli.compile(proto, log=tmp_path / "log.json"), proto)
    assert not (tmp_path / "log.json").exists()


def test_a_first_choice_that_fails_gives_way_to_another(empty_cache, monkeypatch):
    proto, checked, failed = perceptron(rows=5), LayerBuilder.checked, []

    def failing_once(self, definition, candidate):
        if not failed:
            failed.append(candidate.identity)
        if candidate.identity in failed:
            raise CheckError("3 of 40 elements differ")
        return checked(self, definition, candidate)

    monkeypatch.setattr(LayerBuilder, "checked", failing_once)
    with pytest.warns(TunecliWarning, match="failed, so another is taken: 3 of 40"):
        assert_right(tunecli.compile(proto), proto)


def test_a_layer_with_no_right_kernel_names_its_node(empty_cache, monkeypatch):
    monkeypatch.setattr(LayerBuilder, "checked", lambda *_: 1 / 0)
    proto = parsed("net (float[4] x) => (float[4] y) { y = Tanh(x) }")
    with pytest.warns(TunecliWarning), pytest.raises(CheckError, match=r"'make_y': ZeroDivision"):
        tunecli.compile(proto)


def test_only_missing_layers_are_tuned_and_then_the_log_stays_as_it_is(tmp_path):
    log = tmp_path / "log.json"
    one = parsed("net (float[n, 16] x) => (float[n, 24] y) { y = MatMul(x, a) }", a=(16, 24))
    two = parsed(
        "net (float[m, 16] x) => (float[m, 24] y) { h = MatMul(x, other)  y = Softmax(h) }",
        other=(16, 24),
    )
    tunecli.tune(one, sizes={"n": 6}, trials=1, log=log, threads=1)
    first = list(LogReader(log))
    assert_right(tunecli.compile(two, sizes={"m": 6}, log=log, seconds=1e-3, threads=1), two)
    added = list(LogReader(log))[len(first) :]
    assert added and first[0].task not in {record.task for record in added}
    # The sizes and the threads are those of the log, so there is nothing to warn of or to tune.
    written = log.stat().st_mtime_ns
    model = tunecli.compile(two, log=log, seconds=60)
    assert log.stat().st_mtime_ns == written and model.executable.program.threads == 1


def test_shapes_that_depend_on_values_are_compiled_at_the_call(monkeypatch):
    text = "net (float[5, 16] x, int64[1] axes) => (float[?] y) { y = %s<keepdims = 0>(x, axes) }"
    with pytest.raises(ModelError, match="Unheard"):
        tunecli.compile(parsed(text % "Unheard"))
    model = tunecli.compile(parsed(text % "ReduceMax"))
    for axis in (0, 1):
        np.testing.assert_array_equal(model(X, axes=np.array([axis])), X.max(axis))
    forbid(monkeypatch, "tunecli.tuning.model.preparing.import_model")
    np.testing.assert_array_equal(model(-X, np.array([0])), (-X).max(0))


def rows(width=16):
    x = te.placeholder((te.var("n"), width), name="x")
    return [x, ops.sum(x, axis=1)]


def test_a_workload_takes_the_versions_in_the_log_and_first_choices_for_others(
    tmp_path, monkeypatch, reused_workers
):
    log = tmp_path / "log.json"
    tunecli.tune(rows, sizes={"n": 4}, trials=0, log=log)
    written = log.read_bytes()
    kernel = tunecli.compile(rows, sizes={"n": (4, 64)}, log=log)
    np.testing.assert_allclose(kernel(X), X.sum(1), rtol=1e-5, atol=1e-6)
    forbid(monkeypatch, "tunecli.tuning.run.tune_tasks")
    np.testing.assert_allclose(tunecli.compile(rows, log=log)(X), X.sum(1), rtol=1e-5, atol=1e-6)
    assert log.read_bytes() == written
    # An estimate is not enough where there is time to tune, and nor is another definition.
    for options in ({"seconds": 1}, {"args": (8,)}):
        with pytest.raises(pytest.fail.Exception, match="tune_tasks"):
            tunecli.compile(rows, sizes={"n": 4}, log=log, **options)


def test_a_budget_that_is_too_short_for_a_trial_still_gives_a_kernel(reused_workers, monkeypatch):
    def too_late(definitions, options, *rest):
        if options.seconds is None:
            return tune_tasks(definitions, options, *rest)
        reports = [TaskReport(each, device_for("llvm")) for each in definitions]
        return RunReport(reports, options.seconds, {}, False, "")

    monkeypatch.setattr("tunecli.tuning.run.tune_tasks", too_late)
    with pytest.warns(tunecli.TunecliWarning, match="gets the first choice"):
        kernel = tunecli.compile(rows, sizes={"n": 4}, seconds=1)
    np.testing.assert_allclose(kernel(X), X.sum(1), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    ("what", "options", "message"),
    [
        ("weights.pt", {}, "takes a workload function, .* not 'weights.pt'"),
        pytest.param(bytes(5000), {}, "not bytes", id="bytes"),
        (perceptron(), {"sizes": [4]}, "sizes must be a dict"),
        (perceptron(), {"inputs": "data.npz"}, "inputs must be a dict"),
        (perceptron(), {"target": ["llvm"]}, "one target"),
        (perceptron(), {"log": "net.onnx"}, "not a model"),
        (perceptron(), {"args": (3,)}, "takes no args"),
        (perceptron(), {"inputs": {"z": X}}, "no input named 'z'"),
        (perceptron(), {"inputs": {"x": X.T}}, "does not fit"),
    ],
)
def test_bad_arguments_are_refused(what, options, message):
    with pytest.raises(tunecli.TunecliError, match=message):
        tunecli.compile(what, **options)
