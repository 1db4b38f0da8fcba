"""Reports an exception in a user's code at the user's own line, with none of our frames."""

from __future__ import annotations

import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tunecli.errors import TunecliError, WorkloadError

_PACKAGE = str(Path(__file__).parent.parent)
_LIBRARIES = (_PACKAGE, "<", *(sysconfig.get_path(name) for name in ("stdlib", "purelib")))


@contextmanager
def blaming_user(code: object, doing: str) -> Iterator[None]:
    """`code` is the function that is run, if there is one: it takes the blame when no line can."""
    try:
        yield
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if not frame.filename.startswith(_LIBRARIES)]
        if not own and (source := getattr(code, "__code__", None)):
            own = [
                traceback.FrameSummary(source.co_filename, source.co_firstlineno, source.co_name)
            ]
        reason = (
            str(error) if isinstance(error, TunecliError) else f"{type(error).__name__}: {error}"
        )
        places = [(frame.filename, frame.lineno, frame.line) for frame in own[-1:]]
        if isinstance(error, SyntaxError) and error.filename:
            reason = f"{type(error).__name__}: {error.msg}"
            places = [(error.filename, error.lineno, (error.text or "").strip())]
        where = "".join(f"\n  {file}:{number}: {line}" for file, number, line in places)
        raise WorkloadError(f"{doing}: {reason}{where}") from error
