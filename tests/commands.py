"""Runs `tunecli` commands in the test's process, which saves starting Python for each.

Where the process is the subject (its signals, streams, limits or GPU driver), use `support.cli`.
"""

import json
import warnings
from contextlib import chdir
from subprocess import CompletedProcess
from unittest.mock import patch

from click.testing import CliRunner

from tunecli.cli.main import main


def cli(*arguments, cwd=".", input=None):
    """As on a machine with no GPU."""
    words = list(map(str, arguments))
    runner = CliRunner(env={"COLUMNS": "200"}, catch_exceptions=False)
    no_gpu = patch("tunecli.runtime.cuda.probe.present_gpu", lambda: None)
    with chdir(cwd), no_gpu, warnings.catch_warnings():
        result = runner.invoke(main, words, input, prog_name="tunecli")
    return CompletedProcess(words, result.exit_code, result.stdout, result.stderr)


def cli_json(*arguments, status=0, **options):
    done = cli(*arguments, "--json", **options)
    assert done.returncode == status, done.stderr
    return json.loads(done.stdout)
