"""Runs a workload file and finds the workloads in it."""

from pathlib import Path
from types import FunctionType
from typing import Any

from tunecli.errors import WorkloadError
from tunecli.frontend.missing import defined
from tunecli.frontend.user_errors import user_errors
from tunecli.frontend.workload import Function, Workload
from tunecli.target.target import suggestion


def split_name(spec: str) -> tuple[Path, str | None]:
    """The parts of `FILE.py[:NAME]`."""
    file, colon, name = spec.rpartition(":")
    return (Path(file), name) if colon and not Path(spec).exists() else (Path(spec), None)


def load_workloads(spec: str) -> list[Workload]:
    """The workloads of `FILE.py`, or the one function of `FILE.py:NAME`, marked or not."""
    path, name = split_name(spec)
    members, marked = _run(path)
    if name is not None:
        by_name = {workload.name: workload for workload in marked}
        found = defined(by_name.get(name) or members.get(name))
        if not callable(found):
            known = suggestion(name, by_name) or f"; it has {', '.join(by_name) or 'none'}"
            raise WorkloadError(f"{path} has no workload {name!r}{known}")
        return [found if isinstance(found, Workload) else Workload(found)]
    if not marked:
        raise WorkloadError(
            f"{path} has no workloads; mark a function with @workload, or name one as {path}:NAME"
        )
    return marked


def load_function(spec: str) -> Function:
    path, name = split_name(spec)
    function = defined(_run(path)[0].get(name or ""))
    if not callable(function):
        raise WorkloadError(f"{spec} names no function; write FILE.py:FUNCTION")
    return function  # type: ignore[no-any-return]


def _run(path: Path) -> tuple[dict[str, Any], list[Workload]]:
    from tunecli.frontend.importer import Importer  # It imports all of TVM's names.

    try:
        source = path.read_bytes()
    except OSError as error:
        raise WorkloadError(f"cannot read the workload file {path}: {error.strerror}") from None
    importer = Importer(path)
    with user_errors(None, f"while loading {path}"), importer.active():
        members = dict(vars(importer.execute(path, source)))
    marked = [member for member in members.values() if isinstance(member, Workload)]
    # A workload that the file only imports, to build on it, is not one of its own.
    own = [w for w in marked if getattr(w, "__module__", None) == members["__name__"]]
    workloads = list(dict.fromkeys(importer.registered(members["__name__"]) + own)) or marked
    # Helpers may import more when they are called.
    for workload in dict.fromkeys(workloads + marked):
        workload.function = importer.active()(workload.function)
    functions = {name: x for name, x in members.items() if isinstance(x, FunctionType)}
    return members | {name: importer.active()(x) for name, x in functions.items()}, workloads
