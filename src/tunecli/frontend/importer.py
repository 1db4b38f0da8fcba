"""The imports of a workload file and of its helpers, for which `tvm` is tunecli's stand-in."""

import builtins
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import accumulate
from pathlib import Path
from types import ModuleType
from typing import Any

from tunecli.frontend.missing import Missing
from tunecli.frontend.script import run_script
from tunecli.frontend.tvm_names import tvm_module
from tunecli.frontend.workload import Workload

# The import hook, the path and the command line belong to the whole process.
_LOCK = threading.RLock()


class Importer:
    """The `__import__` of one workload file and of the Python files in its folder. Any other
    module is loaded by Python's own import, inside `active`, so that it too sees the stand-in."""

    def __init__(self, path: Path) -> None:
        self._path, self._folder = path, path.resolve().parent
        self._workloads: list[Workload] = []
        self._tvm = tvm_module(self._workloads.append)
        self._siblings: dict[Path, ModuleType] = {}
        packages = [self._folder, *self._folder.parents]
        self._root = next((x for x in packages if not (x / "__init__.py").is_file()), packages[-1])
        # The packages that have imported the stand-in, and their modules.
        self._private_packages: set[str] = set()
        self._private: dict[str, ModuleType] = {}
        self._thread: int | None = None

    def registered(self, module: str) -> list[Workload]:
        """The workloads that `module` registered, even those that it bound to no name."""
        return [w for w in self._workloads if getattr(w, "__module__", None) == module]

    def execute(self, path: Path, source: bytes) -> ModuleType:
        module = self._siblings[path.resolve()] = ModuleType(f"tunecli_workload_{path.stem}")
        vars(module).update(
            __file__=str(path),
            __package__=".".join(self._folder.relative_to(self._root).parts),
            __builtins__={**vars(builtins), "__import__": self},
        )
        if source.startswith((b"\xff\xfe", b"\xfe\xff")):
            source = source.decode("utf-16").encode()
        sys.modules[module.__name__] = module  # Dataclasses look their module up.
        try:
            run_script(path, source, vars(module))
        finally:
            del sys.modules[module.__name__]
        return module

    @contextmanager
    def active(self) -> Iterator[None]:
        """Makes `import tvm` give the stand-in. Afterwards the process sees an installed TVM, or
        none, and no module that has imported the stand-in."""
        with _LOCK:
            if self._thread is not None:
                yield
                return
            usual, argv, before = builtins.__import__, sys.argv, set(sys.modules)
            folders = list(map(str, dict.fromkeys((self._folder, self._root))))
            sys.modules.update({n: m for n, m in self._private.items() if n not in before})
            sys.path += folders
            sys.argv, self._thread = [str(self._path)], threading.get_ident()
            builtins.__import__ = partial(self._hook, usual)
            try:
                yield
            finally:
                builtins.__import__, sys.argv, self._thread = usual, argv, None
                for folder in (folder for folder in folders if folder in sys.path):
                    sys.path.remove(folder)
                for name in sys.modules.keys() - before:
                    if name.partition(".")[0] in self._private_packages:
                        self._private[name] = sys.modules.pop(name)

    def __call__(
        self,
        name: str,
        globals: Any = None,
        locals: Any = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> object:
        sibling = self._folder / f"{name}.py"
        known = name in sys.stdlib_module_names or name in sys.modules or name == "tvm"
        with self.active():
            if not (level or known) and sibling.is_file():
                return self._siblings.get(sibling) or self.execute(sibling, sibling.read_bytes())
            return builtins.__import__(name, globals, locals, fromlist or (), level)

    def _hook(
        self,
        usual: Any,
        name: str,
        globals: Any = None,
        locals: Any = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> Any:
        top, *rest = name.split(".")
        if top != "tvm" or level or threading.get_ident() != self._thread:
            return usual(name, globals, locals, fromlist, level)
        importing = globals or {}
        # An installed library may not survive being imported twice.
        if "-packages" not in str(importing.get("__file__")):
            self._private_packages.add(str(importing.get("__name__")).partition(".")[0])
        # `from tvm.topi.nn.pad import pad` names a module after its main function.
        found = accumulate(
            rest, lambda parent, part: getattr(parent, part, parent), initial=self._tvm
        )
        modules = [each for each in found if isinstance(each, ModuleType | Missing)]
        return modules[-1] if fromlist else self._tvm
