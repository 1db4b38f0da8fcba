"""The commands and the public functions, with an ONNX model as the workload."""

import itertools
import re
from html.parser import HTMLParser
from math import inf

import numpy as np
import onnx
import pytest
from onnx_texts import parsed, perceptron

import tunecli
from commands import cli, cli_json
from tunecli.backends.choice import device_for
from tunecli.cli.model.progress import ModelProgress
from tunecli.cli.progress import progress
from tunecli.models.onnx.file import open_model
from tunecli.models.onnx.registry import implementations
from tunecli.search.task_scheduler import Budget
from tunecli.tuning.model.importing import import_model
from tunecli.tuning.model.report import ModelProfile, ModelReport

ODD_NAME = "<script>[red]\x1b[2J\n" + "layer/" * 30 + "last"
MODEL = ("--workload", "net.onnx")


@pytest.fixture(scope="module")
def folder(tmp_path_factory, reused_workers):
    """It has a model, a wider one that shares no layer with it, and a log of the first."""
    folder, proto = tmp_path_factory.mktemp("model"), perceptron()
    proto.graph.node[0].name = ODD_NAME
    onnx.save(proto, folder / "net.onnx")
    onnx.save(perceptron(width=40), folder / "wider.onnx")
    np.savez(folder / "data.npz", x=np.ones((5, 16), np.float32))
    return folder


@pytest.fixture(scope="module")
def tuned(folder):
    return cli_json(
        "tune", "net.onnx", "--size", "rows=6", "--trials", 2, "--threads", 1, cwd=folder
    )


@pytest.fixture(autouse=True)
def brief_profiles(monkeypatch):
    monkeypatch.setattr("tunecli.tuning.model.recheck._PROFILE_SECONDS", 0.01)


def test_tuning_reports_the_model_and_its_layers(tuned):
    model = tuned["model"]
    (times,) = model["times"]
    assert model["check"]["error"] < 1e-5 and model["check"]["sizes"] == [{"rows": 6}, {"rows": 3}]
    assert times["sizes"] == {"rows": 6} and times["measured"] and times["first_seconds"] > 0
    assert {layer["node"] for layer in times["layers"]} == {ODD_NAME, "make_y"}
    assert sum(layer["seconds"] for layer in times["layers"]) == pytest.approx(times["seconds"])
    assert all(0 < layer["share_of_limit"] <= 1 and layer["records"] for layer in times["layers"])
    assert len(tuned["tasks"]) == 2


def test_the_table_has_names_as_text_and_fits(folder, tuned):
    shown = cli("inspect", *MODEL, cwd=folder).stdout
    table = shown[shown.index("layer  ") :].splitlines()
    assert len(table) == 4 and max(map(len, table)) <= 100 and "\x1b" not in shown
    assert "layer/last" in shown and "dense, 24 to 6x8" in shown and "at rows = 6" in shown


def test_the_page_has_the_table_with_names_as_text(folder, tuned):
    assert cli("inspect", *MODEL, "--html", "report.html", cwd=folder).returncode == 0
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.append(tag), texts.append
    parser.feed((folder / "report.html").read_text())
    assert "script" not in tags and "of limit" in texts
    assert any(text.startswith(r"<script>[red]\x1b[2J\n") for text in texts)


def test_the_analysis_of_layers_proposes_the_models_own_commands(folder, tuned):
    found = cli_json("inspect", *MODEL, "--best", "--show", "analysis", cwd=folder)
    analyses = [shown["analysis"] for shown in found["shown"]]
    commands = [x["command"] for each in analyses for x in each["advice"] if x["command"]]
    assert len(analyses) == 2 and all(each["measured"] for each in analyses) and commands
    assert all(x.startswith("tunecli tune net.onnx --size rows=6 ") for x in commands)


def test_verify_checks_each_kernel_and_the_whole(folder, tuned):
    found = cli_json("verify", *MODEL, "--input", "data.npz", cwd=folder)
    assert found["checked"] == 3 and not found["failed"]
    assert found["model"]["check"]["sizes"][0] == {"rows": 5}


def test_a_wrong_model_fails_and_is_not_exported(folder, monkeypatch):
    """Both operators get one definition, so the log of the right model serves the wrong one."""
    for name in ("Abs", "Neg"):
        onnx.save(
            parsed(f"net (float[4] x) => (float[4] y) {{ y = {name}(x) }}"), folder / f"{name}.onnx"
        )
        monkeypatch.setitem(implementations(), ("", name), lambda node: node.map(abs, node.input()))
    cli_json("tune", "Abs.onnx", "--trials", 0, "--log", "abs.json", cwd=folder)
    done = cli("verify", "Neg.onnx", cwd=folder)
    assert done.returncode == 1 and "FAILED" in done.stdout and "Neg node 'make_y'" in done.stdout
    done = cli("export", "abs.json", "--workload", "Neg.onnx", "-o", "neg", cwd=folder)
    assert done.returncode == 1 and not (folder / "neg").exists()


def test_replay_times_the_model_at_other_sizes(folder, tuned):
    found = cli_json("replay", *MODEL, "--size", "rows=6,9", cwd=folder)
    at_six, at_nine = found["model"]["times"]
    assert at_six["recorded_seconds"] > 0 and at_nine["recorded_seconds"] is None
    assert at_nine["measured"] and at_nine["seconds"] > 0 and len(found["records"]) == 2
    assert "an estimate" in cli("replay", *MODEL, "--estimate", cwd=folder).stdout


def test_export_writes_the_model_with_its_weights(folder, tuned):
    found = cli_json("export", *MODEL, "-o", "out", cwd=folder)
    assert {"out/net.h", "out/net.o", "out/net.weights"} <= set(found["kernels"][0]["files"])
    assert found["model"]["check"]["error"] < 1e-5
    (folder / "out/net.h").write_text("mine")
    assert (
        "no earlier export"
        in cli_json("export", *MODEL, "-o", "out", cwd=folder, status=2)["error"]
    )


def test_layers_that_the_log_lacks_are_named_and_get_first_choices(folder, tuned):
    proto = perceptron()
    proto.graph.node[1].op_type = "Sigmoid"
    with pytest.warns(
        tunecli.TunecliWarning, match="lacks 1 of the 2 layers.*first choices.*make_a"
    ):
        model = tunecli.load(folder / "records.json", proto)
    assert model(np.ones((7, 16), np.float32)).shape == (7, 8)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("tune net.onnx net.py", "tuned by itself"),
        ("tune net.onnx --args 3", "with --size"),
        ("tune net.onnx --size row=3", "no size named 'row'"),
        ("tune net.onnx --size rows=2000000000", "net is too large at rows = 2000000000"),
        ("verify net.onnx --size rows=2000000000", "GiB of memory"),
        ("tune absent.onnx", "absent.onnx"),
        ("replay net.onnx", "give it as --workload net.onnx"),
        ("replay --workload net.onnx --top 3", "--top chooses among records"),
        ("inspect --size rows=3", "--workload MODEL.onnx"),
        ("inspect --workload net.onnx --size rows=7", "no times of net at rows = 7"),
        ("verify --workload wider.onnx", "has no layer of wider"),
    ],
)
def test_bad_usage_gets_one_message(folder, tuned, command, message):
    done = cli(*command.split(), cwd=folder)
    assert done.returncode == 2 and message in done.stderr and done.stderr.count("\n") == 1


def test_an_archive_that_is_none_is_refused(folder):
    (folder / "bad.npz").write_text("text")
    done = cli("verify", "net.onnx", "--input", "bad.npz", cwd=folder)
    assert done.returncode == 2 and "numpy.savez" in done.stderr


def test_a_record_that_was_edited_fails_with_its_node(folder, tuned):
    lines = (folder / "records.json").read_text().splitlines(keepends=True)
    bare = "".join(line for line in lines if not line.startswith("#"))
    (folder / "edited.json").write_text(re.sub(r'"SP", \d+', '"SP", 77', bare))
    found = cli_json("verify", "edited.json", *MODEL, cwd=folder, status=1)
    assert "MatMul node" in found["model"]["reason"] and found["failed"][-1]["record"] == 0


def test_waiting_threads_get_one_warning_and_the_next_steps_keep_the_precision(folder, monkeypatch):
    waited = itertools.count(step=100)
    monkeypatch.setattr("tunecli.tuning.model.live_model.waiting_seconds", lambda: next(waited))
    options = "--size rows=6 --trials 1 --threads 1 --precision bfloat16 --log narrow.json"
    done = cli("tune", "net.onnx", *options.split(), cwd=folder)
    assert (
        done.stderr.count("the timings of net are unsteady") == done.stderr.count("unsteady") == 1
    )
    assert "export narrow.json --workload net.onnx --precision bfloat16" in done.stdout
    assert "log='narrow.json', precision='bfloat16')" in done.stdout


def test_progress_shows_gains_and_not_the_noise_of_the_machine(capsys):
    plan = import_model(open_model(perceptron())).plan
    report = ModelReport(plan, device_for("llvm"), [{"rows": 6}], {})
    with progress(ModelProgress, False) as shown:
        shown.planned(report)
        shown.began(Budget(inf, inf, 1, None), "")
        shown._interval = 0
        for seconds, measured in [(2, False), (4, True), (6, True), (3, True)]:
            report.after = [ModelProfile({"rows": 6}, seconds, [seconds / 2] * 2, measured)]
            shown.profiled(report)
    assert re.findall(r"takes (?:about )?(\d)", capsys.readouterr().err) == ["2", "4", "4", "3"]
