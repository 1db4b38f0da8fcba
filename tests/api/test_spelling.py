"""Options are spelled alike on the command line and in Python."""

import inspect

import pytest

import tunecli
from commands import cli
from support import matmul
from tunecli.cli.main import main

# These say how to print, and what to return.
ONLY_FLAGS, ONLY_KEYWORDS = {"json", "verbose"}, {"device"}


def flags_of(command):
    flags = (flag for each in command.params for flag in (*each.opts, *each.secondary_opts))
    return {flag[2:].replace("-", "_") for flag in flags if flag.startswith("--")}


def is_keyword(function, name):
    """The second keyword ends the call before it begins."""
    with pytest.raises(tunecli.ArgumentError, match="has no option") as error:
        function(**{name: None}, zzz=None)
    return "'zzz'" in str(error.value)


@pytest.mark.parametrize("name", sorted(main.commands.keys() & set(tunecli.__all__)))
def test_each_flag_is_a_keyword_and_each_keyword_a_flag(name):
    function, flags = getattr(tunecli, name), flags_of(main.commands[name])
    assert {flag for flag in flags if not is_keyword(function, flag)} <= ONLY_FLAGS
    _, *keywords = inspect.signature(function).parameters  # The first is the command's argument.
    assert set(keywords) - flags <= ONLY_KEYWORDS


@pytest.fixture
def runs(monkeypatch):
    """The definitions and the options of each run, which then ends."""
    seen = []

    def stop(definitions, options, *rest):
        seen.append((definitions, options))
        raise tunecli.CheckError("stopped")

    for module in ("tunecli.api.tuning", "tunecli.tuning.run"):
        monkeypatch.setattr(f"{module}.tune_tasks", stop)
    return seen


def test_both_spellings_mean_the_same_on_both_sides(runs, tmp_path):
    file, log = tmp_path / "w.py", str(tmp_path / "log.json")
    file.write_text(
        "from tunecli import te\ndef same(x): return x\n"
        "def copy():\n    X = te.placeholder((te.var('n'),))\n    return [X, X + 0]\n"
    )
    shared = {"log": log, "reference": f"{file}:same", "run_timeout": "2s", "weight": 3}
    for own in (
        {"time": "1m30s", "size": {"n": [4]}, "input": {}, "no_rewrites": True},
        {"seconds": 90, "sizes": {"n": [4]}, "inputs": {}, "rewrites": False},
    ):
        with pytest.raises(tunecli.CheckError):
            tunecli.tune(f"{file}:copy", target=("llvm",), backward=True, **shared, **own)
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in shared.items()]
    for own in ("--time=1m30s --size=n=4", "--seconds=90 --sizes=n=4"):
        cli("tune", f"{file}:copy", "--no-rewrites", "--backward", *flags, *own.split())
    options = runs[0][1]
    assert (options.seconds, options.timeouts.run, options.rewrites) == (90, 2, False)
    assert [(x.weight, x.reference(7), own) for (x, _), own in runs] == [(3, 7, options)] * 4


@pytest.mark.parametrize("command", ["inspect", "replay", "verify", "export --output=out"])
def test_a_log_may_be_named_by_a_flag(command):
    assert "absent.json does not" in cli(*command.split(), "--log", "absent.json").stderr
    assert "are the same" in cli(*command.split(), "a.json", "--log", "b.json").stderr


def test_two_spellings_of_a_flag_at_once_are_refused():
    assert "--time and --seconds" in cli("tune", "w.py", "--time=1", "--seconds=1").stderr


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"time": 1, "seconds": 1}, "time and seconds are the same option"),
        ({"rewrites": False, "no_rewrites": True}, "are the same option"),
        ({"workload": matmul}, "what and workload are the same option"),
        ({"secnds": 1}, "tunecli.compile has no option 'secnds'.*seconds"),
        ({"time": "soon"}, "time: 'soon' is not a length of time"),
    ],
)
def test_bad_keywords_are_refused(keywords, message):
    with pytest.raises(tunecli.ArgumentError, match=message):
        tunecli.compile(matmul, **keywords)
