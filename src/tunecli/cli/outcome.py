"""What every command has in common: `--json`, errors as sentences, and the exit status."""

from __future__ import annotations

import functools
import json
import os
import sys
import warnings
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import click

from tunecli.cli.words import printable
from tunecli.errors import CheckError, TunecliError, TunecliWarning

if TYPE_CHECKING:
    from tunecli.cli.terminal import Terminal

FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130
_BROKEN_PIPE = 141


@dataclass(frozen=True)
class Outcome:
    """A command's result: as JSON, as a function that shows it to a person, and as a status."""

    data: dict[str, Any]
    show: Callable[[Terminal], None]
    status: int = 0


def reporting(command: Callable[..., Outcome]) -> Callable[..., None]:
    @click.option("--json", "as_json", is_flag=True, help="Print one JSON object instead.")
    @functools.wraps(command)
    def run(as_json: bool, **options: Any) -> None:
        warnings.showwarning = _show_warning
        warnings.simplefilter("default", TunecliWarning)
        try:
            with redirect_stdout(sys.stderr):  # A workload file may print.
                outcome = command(**options)
            _deliver(outcome, as_json)
        except TunecliError as error:
            _fail(str(error), FAILED if isinstance(error, CheckError) else BAD_INPUT, as_json)
        except KeyboardInterrupt:
            _fail("interrupted", INTERRUPTED, as_json)

    return run


def _show_warning(message: Warning | str, *details: Any, **more: Any) -> None:
    click.echo(f"warning: {printable(str(message))}", err=True)


def _deliver(outcome: Outcome, as_json: bool) -> None:
    try:
        if as_json:
            click.echo(json.dumps(outcome.data))
        else:
            from tunecli.cli.terminal import Terminal

            outcome.show(Terminal(sys.stdout))
    except BrokenPipeError:  # As `head` causes.
        os._exit(_BROKEN_PIPE)
    sys.exit(outcome.status)


def _fail(message: str, status: int, as_json: bool) -> None:
    click.echo(f"error: {printable(message)}", err=True)
    if as_json:
        click.echo(json.dumps({"error": message}))
    sys.exit(status)
