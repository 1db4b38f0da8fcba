"""The text by which a traced graph names a kernel or a model: `name:digest:serial`.

The serial finds the very function that was traced. Where that is gone, or the graph comes from
another process, any function with the name and the digest serves. PyTorch's caches of compiled
graphs are keyed by this text too, so they never confuse two functions.
"""

from weakref import WeakKeyDictionary, WeakValueDictionary

import torch

from tunecli.errors import TunecliError
from tunecli.runtime.function import LOADED, ArrayFunction
from tunecli.runtime.kernel import Kernel
from tunecli.runtime.sizes import SizedKernel

_digests: WeakKeyDictionary[ArrayFunction, str] = WeakKeyDictionary()
_found: WeakValueDictionary[str, ArrayFunction] = WeakValueDictionary()
# One function for each digest that a graph may need after its user has dropped it.
_kept: dict[str, ArrayFunction] = {}


def key_of(function: ArrayFunction) -> str:
    """Weights may be large, so only an export keeps a function that has any."""
    identity = _identity(function)
    has_weights = not isinstance(function, Kernel) or function.shape_rules().bound
    if torch.compiler.is_exporting() or not has_weights:
        _kept.setdefault(identity, function)
    return f"{identity}:{function.serial}"


def function_of(key: str) -> ArrayFunction:
    if (function := _found.get(key)) is None:
        function = _found[key] = _search(key)
    return function


def _identity(function: ArrayFunction) -> str:
    if function not in _digests:
        _digests[function] = function.digest()
    return f"{function.name}:{_digests[function]}"


def _search(key: str) -> ArrayFunction:
    identity, _, serial = key.rpartition(":")
    name = identity.rpartition(":")[0]
    for loaded in (LOADED.get(serial), *reversed(list(LOADED.values()))):
        if loaded is not None and loaded.name == name:
            for function in loaded.kernels() if isinstance(loaded, SizedKernel) else [loaded]:
                if _identity(function) == identity:
                    return function
    raise TunecliError(
        f"this graph calls {name}, which is not loaded with the same definition and weights; "
        "load it, bind what was bound, and keep it for as long as the graph"
    )
