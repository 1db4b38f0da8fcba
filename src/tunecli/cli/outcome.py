"""What every command has in common: `--json`, errors as sentences, and the exit status."""

from __future__ import annotations

import functools
import json
import os
import sys
import warnings
from collections.abc import Callable
from contextlib import redirect_stdout, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TextIO

import click

from tunecli.cli.formatting import printable
from tunecli.errors import CheckError, TunecliError, TunecliWarning, require_supported_platform

if TYPE_CHECKING:
    from tunecli.cli.terminal import Terminal

FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130
_BROKEN_PIPE = 141


@dataclass(frozen=True)
class Outcome:
    """A command's result: as JSON, as a function that shows it to a person, and as a status."""

    data: dict[str, Any]
    show: Callable[[Terminal], None] | None
    status: int = 0


def reporting(command: Callable[..., Outcome]) -> Callable[..., None]:
    @click.option("--json", "as_json", is_flag=True, help="Print one JSON object instead.")
    @functools.wraps(command)
    def run(as_json: bool, **options: Any) -> None:
        warnings.showwarning = _show_warning
        warnings.simplefilter("default", TunecliWarning)
        sys.stderr = _BestEffortStream(sys.stderr)
        try:
            require_supported_platform()
            with redirect_stdout(sys.stderr):  # A workload file may print.
                outcome = command(**options)
            _print_and_exit(outcome, as_json)
        except TunecliError as error:
            _fail(str(error), FAILED if isinstance(error, CheckError) else BAD_INPUT, as_json)
        except KeyboardInterrupt:
            _fail("interrupted", INTERRUPTED, as_json)

    return run


def _show_warning(message: Warning | str, *details: Any, **more: Any) -> None:
    print(f"warning: {printable(str(message))}", file=sys.stderr)


class _BestEffortStream:
    """Ignores errors in writing, so that a closed standard error does not end a run."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        with suppress(OSError):
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with suppress(OSError):
            self._stream.flush()


def _fail(message: str, status: int, as_json: bool) -> None:
    print(f"error: {printable(message)}", file=sys.stderr)
    _print_and_exit(Outcome({"error": message}, None, status), as_json)


def _print_and_exit(outcome: Outcome, as_json: bool) -> None:
    """If writing fails it exits without cleanup, in which Python would flush the output again."""
    try:
        if as_json:
            click.echo(json.dumps(outcome.data))
        elif outcome.show:
            from tunecli.cli.terminal import Terminal

            outcome.show(Terminal(sys.stdout))
    except BrokenPipeError:  # The reader has left, as `head` does.
        os._exit(_BROKEN_PIPE)
    except OSError as error:
        print(f"error: cannot write the output: {error.strerror}", file=sys.stderr, flush=True)
        os._exit(BAD_INPUT)
    sys.exit(outcome.status)
