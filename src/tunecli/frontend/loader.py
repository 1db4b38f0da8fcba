"""Runs a workload file and finds the workloads in it."""

from __future__ import annotations

import builtins
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate
from pathlib import Path
from types import ModuleType
from typing import Any

from tunecli.errors import WorkloadError, warn
from tunecli.frontend.blame import blaming_user
from tunecli.frontend.tvm_names import Missing, MissingFromTvm, tvm_module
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
        found = by_name.get(name) or members.get(name)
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
    function = _run(path)[0].get(name or "")
    if not callable(function):
        raise WorkloadError(f"{spec} names no function; write FILE.py:FUNCTION")
    return function  # type: ignore[no-any-return]


def _run(path: Path) -> tuple[dict[str, Any], list[Workload]]:
    try:
        source = path.read_bytes()
    except OSError as error:
        raise WorkloadError(f"cannot read the workload file {path}: {error.strerror}") from None
    importer = _Importer(path.parent)
    with blaming_user(None, f"while loading {path}"), _on_path(path.parent):
        members = vars(importer.execute(path, source))
    marked = [member for member in members.values() if isinstance(member, Workload)]
    # A workload that the file only imports, to build on it, is not one of its own.
    own = [w for w in marked if getattr(w, "__module__", None) == members["__name__"]]
    return members, list(dict.fromkeys(importer.registered(members["__name__"]) + own)) or marked


class _Importer:
    """The `__import__` of a workload file and of the Python files beside it."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._workloads: list[Workload] = []
        self._tvm = tvm_module(self._workloads.append)
        self._siblings: dict[Path, ModuleType] = {}

    def registered(self, module: str) -> list[Workload]:
        """TVM's registration can be called as a plain function, and its result dropped."""
        return [w for w in self._workloads if getattr(w, "__module__", None) == module]

    def execute(self, path: Path, source: bytes) -> ModuleType:
        module = self._siblings[path] = ModuleType(f"tunecli_workload_{path.stem}")
        vars(module).update(__file__=str(path), __builtins__={**vars(builtins), "__import__": self})
        if source.startswith((b"\xff\xfe", b"\xfe\xff")):
            source = source.decode("utf-16").encode()
        sys.modules[module.__name__] = module  # Dataclasses look their module up.
        try:
            exec(compile(source, str(path), "exec", dont_inherit=True), vars(module))
        except MissingFromTvm as missing:
            # TVM's tutorials go on to drive its tuner, with no `__main__` block around that.
            if not self.registered(module.__name__):
                raise
            line = traceback.extract_tb(missing.__traceback__)[1].lineno
            warn(f"{missing}, so {path} was only run up to line {line}")
        finally:
            del sys.modules[module.__name__]
        return module

    def __call__(
        self,
        name: str,
        globals: Any = None,
        locals: Any = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> object:
        top, *rest = name.split(".")
        if top == "tvm" and not level:
            # `from tvm.topi.nn.pad import pad` names a module after its main function.
            found = accumulate(
                rest, lambda parent, part: getattr(parent, part, parent), initial=self._tvm
            )
            modules = [each for each in found if isinstance(each, ModuleType | Missing)]
            return modules[-1] if fromlist else self._tvm
        sibling = self._folder / f"{name}.py"
        ours = not level and name not in sys.stdlib_module_names and name not in sys.modules
        if ours and sibling.is_file():
            return self._siblings.get(sibling) or self.execute(sibling, sibling.read_bytes())
        return builtins.__import__(name, globals, locals, fromlist or (), level)


@contextmanager
def _on_path(folder: Path) -> Iterator[None]:
    sys.path.append(str(folder))
    try:
        yield
    finally:
        sys.path.remove(str(folder))
