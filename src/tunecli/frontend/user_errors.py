"""Reports an exception in a user's code at the user's own line, with none of our frames."""

import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from traceback import FrameSummary, extract_tb

from tunecli.errors import GradientError, TunecliError, WorkloadError

_PACKAGE = str(Path(__file__).parent.parent)
_LIBRARIES = (_PACKAGE, "<", *(sysconfig.get_path(name) for name in ("stdlib", "purelib")))


@contextmanager
def user_errors(code: object, doing: str) -> Iterator[None]:
    """If no frame is the user's, the error is placed at the start of the function `code`."""
    try:
        yield
    except GradientError:  # It is no fault of the user's code, and callers catch it by its type.
        raise
    except (Exception, SystemExit) as error:
        frames = extract_tb(error.__traceback__)
        own = [frame for frame in frames if not frame.filename.startswith(_LIBRARIES)]
        if not own and (source := getattr(code, "__code__", None)):
            own = [FrameSummary(source.co_filename, source.co_firstlineno, source.co_name)]
        reason = f"{type(error).__name__}: {error}"
        if isinstance(error, TunecliError):
            reason = str(error)
        places = [(frame.filename, frame.lineno, frame.line) for frame in own[-1:]]
        if isinstance(error, SyntaxError) and error.filename:
            reason = f"{type(error).__name__}: {error.msg}"
            places = [(error.filename, error.lineno, (error.text or "").strip())]
        where = "".join(f"\n  {file}:{number}: {line}" for file, number, line in places)
        raise WorkloadError(f"{doing}: {reason}{where}") from error
