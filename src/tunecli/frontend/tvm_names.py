"""Stand-ins for the `tvm` modules that workload files import.

They are handed out by the importer of a workload file alone and never enter `sys.modules`, so
the rest of the process sees an installed TVM, or none, as before.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any, NoReturn

from tunecli.dag.value import Value
from tunecli.errors import WorkloadError
from tunecli.frontend import te, topi_names
from tunecli.frontend.knobs import get_config
from tunecli.frontend.workload import Function, Workload


class MissingFromTvm(WorkloadError):
    pass


class Missing:
    """A part of TVM that tunecli lacks. Importing it is harmless; using it is an error."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Missing:
        if attribute.startswith("__"):
            raise AttributeError(attribute)
        return Missing(f"{self._name}.{attribute}")

    def __call__(self, *args: object, **kwargs: object) -> NoReturn:
        raise MissingFromTvm(f"tunecli does not have {self._name}")

    __add__ = __mul__ = __getitem__ = as_scalar = __call__


class _Module(ModuleType):
    def __init__(self, name: str, /, **members: object) -> None:
        super().__init__(name)
        vars(self).update(members, __all__=list(members))

    def __getattr__(self, attribute: str) -> Missing:
        return Missing(self.__name__).__getattr__(attribute)


def _typed_constant(dtype: str, value: float) -> Value:
    return te.const(value, dtype)


def _cast(dtype: str, value: Any) -> Value:
    return (value if isinstance(value, Value) else te.const(value)).astype(dtype)


def tvm_module(registered: Callable[[Workload], None]) -> ModuleType:
    """A fresh `tvm`, which tells `registered` of each workload."""

    def register_workload(
        func_name: str | Function, f: Function | None = None, override: bool = False
    ) -> Workload | Callable[[Function], object]:
        if not isinstance(func_name, str):
            return register_workload(func_name.__name__, func_name)
        if f is None:
            return partial(register_workload, func_name)
        marked = Workload(f, func_name)
        registered(marked)
        return marked

    language = {name: getattr(te, name) for name in te.__all__}
    nodes = {
        "Select": te.if_then_else,
        "Cast": _cast,
        "IntImm": _typed_constant,
        "FloatImm": _typed_constant,
        "Max": te.max,
        "Min": te.min,
        "And": te.all,
        "Or": te.any,
    }
    return _Module(
        "tvm",
        te=_Module("tvm.te", **language),
        tir=_Module("tvm.tir", **language, **nodes, expr=_Module("tvm.tir.expr", **nodes)),
        topi=_Module(
            "tvm.topi",
            **topi_names.TOPI,
            nn=_Module(
                "tvm.topi.nn",
                **topi_names.NN,
                utils=_Module("tvm.topi.nn.utils", **topi_names.NN_UTILS),
            ),
            utils=_Module("tvm.topi.utils", **topi_names.UTILS),
        ),
        runtime=_Module("tvm.runtime", const=te.const),
        autotvm=_Module(
            "tvm.autotvm",
            template=register_workload,
            get_config=get_config,
            task=_Module("tvm.autotvm.task", get_config=get_config, template=register_workload),
        ),
        auto_scheduler=_Module("tvm.auto_scheduler", register_workload=register_workload),
    )
