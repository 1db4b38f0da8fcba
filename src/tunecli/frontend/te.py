"""The workload language, under the names of TVM's tensor expressions."""

# isort: skip_file
# `x as x` marks a name as exported. Sorting would give each such name a statement of its own.
from tunecli import ops as _ops  # noqa: F401  It adds the methods of tensors.
from tunecli.dag import functions as _functions
from tunecli.dag import reduction as _reduction
from tunecli.dag.dimensions import var as var
from tunecli.dag.functions import (
    acos as acos,
    acosh as acosh,
    add as add,
    asin as asin,
    asinh as asinh,
    atan as atan,
    atan2 as atan2,
    atanh as atanh,
    bitwise_and as bitwise_and,
    bitwise_not as bitwise_not,
    bitwise_or as bitwise_or,
    bitwise_xor as bitwise_xor,
    ceil as ceil,
    ceildiv as ceildiv,
    clz as clz,
    const as const,
    copysign as copysign,
    cos as cos,
    cosh as cosh,
    erf as erf,
    exp as exp,
    exp2 as exp2,
    exp10 as exp10,
    expm1 as expm1,
    floor as floor,
    floordiv as floordiv,
    floormod as floormod,
    hypot as hypot,
    if_then_else as if_then_else,
    infinity as infinity,
    isfinite as isfinite,
    isinf as isinf,
    isnan as isnan,
    ldexp as ldexp,
    log as log,
    log1p as log1p,
    log2 as log2,
    log10 as log10,
    logaddexp as logaddexp,
    max_value as max_value,
    min_value as min_value,
    multiply as multiply,
    popcount as popcount,
    power as power,
    rsqrt as rsqrt,
    shift_left as shift_left,
    shift_right as shift_right,
    sigmoid as sigmoid,
    sign as sign,
    sin as sin,
    sinh as sinh,
    sqrt as sqrt,
    subtract as subtract,
    tan as tan,
    tanh as tanh,
    trunc as trunc,
    truncdiv as truncdiv,
    truncmod as truncmod,
)
from tunecli.dag.recurrences import scan as scan
from tunecli.dag.reduction import comm_reducer as comm_reducer, reduce_axis as reduce_axis
from tunecli.dag.tensor import Tensor as Tensor, compute as compute, placeholder as placeholder
from tunecli.frontend.schedule_names import create_schedule as create_schedule
from tunecli.frontend.axes import thread_axis as thread_axis

sum = _reduction.SUM
max = _reduction.MAX
min = _reduction.MIN
all = _functions.all_of
any = _functions.any_of
abs = _functions.absolute
round = nearbyint = _functions.nearest
pow = power
size_var = var
div, fmod = truncdiv, truncmod
indexdiv, indexmod = floordiv, floormod
