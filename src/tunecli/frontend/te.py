"""The workload language, under the names of TVM's tensor expressions."""

from tunecli.dag import functions as _functions
from tunecli.dag import reduction as _reduction
from tunecli.dag.functions import (
    ceil,
    const,
    erf,
    exp,
    floor,
    floordiv,
    floormod,
    if_then_else,
    log,
    max_value,
    min_value,
    power,
    rsqrt,
    sigmoid,
    sqrt,
    tanh,
    trunc,
)
from tunecli.dag.reduction import comm_reducer
from tunecli.dag.tensor import Tensor, compute, placeholder, reduce_axis
from tunecli.frontend.scheduling import create_schedule
from tunecli.frontend.stage_calls import thread_axis

sum = _reduction.SUM
max = _reduction.MAX
min = _reduction.MIN
all = _functions.all_of
any = _functions.any_of
abs = _functions.absolute
round = _functions.nearest
indexdiv = floordiv
indexmod = floormod

__all__ = [
    "Tensor",
    "abs",
    "all",
    "any",
    "ceil",
    "comm_reducer",
    "compute",
    "const",
    "create_schedule",
    "erf",
    "exp",
    "floor",
    "floordiv",
    "floormod",
    "if_then_else",
    "indexdiv",
    "indexmod",
    "log",
    "max",
    "max_value",
    "min",
    "min_value",
    "placeholder",
    "power",
    "reduce_axis",
    "round",
    "rsqrt",
    "sigmoid",
    "sqrt",
    "sum",
    "tanh",
    "thread_axis",
    "trunc",
]
