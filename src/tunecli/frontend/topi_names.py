"""The operator library under the names and with the signatures of TVM's `topi`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from tunecli import ops
from tunecli.dag import functions as scalar
from tunecli.dag.tensor import Tensor, broadcast_arithmetic
from tunecli.ops.arguments import Ints, Padding, margins
from tunecli.ops.elementwise import mapped

Operator = Callable[..., Any]

# TVM has spelled these in several ways, from one operator or release to the next.
_SPELLINGS = {
    "x": ("inp", "input", "Input", "data"),
    "w": ("filt", "filter", "Filter", "kernel"),
    "stride": ("strides",),
    "layout": ("order", "data_layout"),
}
_OURS = {theirs: ours for ours, spellings in _SPELLINGS.items() for theirs in spellings}
_IGNORED = ("auto_scheduler_rewritten_layout", "meta_schedule_original_shape")
_DTYPE_STARTS = ("float", "int", "uint")


def _convolution(function: Operator, parameters: str, **fixed: object) -> Operator:
    """`function`, taking the named `parameters` by position after the data and the weights."""

    def operator(*args: Any, **kwargs: Any) -> Any:
        named = dict(zip(("x", "w", *parameters.split()), args))
        named |= {_OURS.get(name, name): v for name, v in kwargs.items() if name not in _IGNORED}
        # Before TVM had kernel_layout, the dtype came in its place.
        if str(named.get("kernel_layout")).startswith(_DTYPE_STARTS):
            named["out_dtype"] = named.pop("kernel_layout")
        return function(**(fixed | named))

    return operator


def _convolutions() -> dict[str, Operator]:
    plain, grouped = "stride padding dilation", "stride padding dilation groups"
    table = {
        "conv": _convolution(ops.conv, f"{grouped} layout kernel_layout out_dtype"),
        "conv1d": _convolution(ops.conv1d, f"{plain} layout kernel_layout out_dtype"),
        "conv2d": _convolution(ops.conv2d, f"{plain} layout kernel_layout out_dtype"),
    }
    for layout in ("NCW", "NWC", "NCHW", "NHWC", "HWCN", "NCDHW", "NDHWC"):
        name, suffix = f"conv{len(layout) - 2}d", layout.lower()
        own = grouped if len(layout) == 5 else plain
        table[f"{name}_{suffix}"] = _convolution(ops.conv, f"{own} out_dtype", layout=layout)
        table[f"group_{name}_{suffix}"] = _convolution(
            ops.conv, f"{grouped} out_dtype", layout=layout
        )
        if layout.startswith("NC"):
            table[f"{name}_transpose_{suffix}"] = _convolution(
                ops.conv_transpose, "stride padding out_dtype output_padding", layout=layout
            )
        if layout in ("NCHW", "NHWC"):
            table[f"depthwise_{name}_{suffix}"] = _convolution(
                ops.depthwise_conv2d, f"{plain} out_dtype", layout=layout
            )
    return table


def _dense(
    data: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    out_dtype: object = None,
    *_: object,
    **__: object,
) -> Tensor:
    return ops.dense(data, weight, bias, out_dtype)


def _nn_matmul(
    tensor_a: Tensor,
    tensor_b: Tensor,
    bias: Tensor | None = None,
    out_dtype: object = None,
    transpose_a: bool = False,
    transpose_b: bool = False,
) -> Tensor:
    return ops.dense(tensor_a, tensor_b, bias, out_dtype, transpose_a, transpose_b)


def _matmul(a: Tensor, b: Tensor, transp_a: bool = False, transp_b: bool = False) -> Tensor:
    return ops.matmul(a, b, transp_a, transp_b)


def _get_pad_tuple(padding: Padding, kernel: Sequence[int]) -> tuple[int, ...]:
    before, after = margins(padding, kernel)
    return (*before, *after)


def _get_const_tuple(values: Ints) -> tuple[int, ...]:
    return tuple(values) if isinstance(values, Sequence) else (values,)


_SHARED = (
    "abs add argmax argmin broadcast_to cast clip concatenate divide erf exp expand_dims log max "
    "maximum min minimum multiply negative power prod reshape rsqrt sigmoid sqrt squeeze subtract "
    "sum tanh transpose where"
)
_SHARED_NN = "batch_matmul dilate global_pool leaky_relu log_softmax pad relu rms_norm softmax"

UTILS: dict[str, Operator] = {"get_const_tuple": _get_const_tuple, "get_const_int": int}
NN_UTILS: dict[str, Operator] = {f"get_pad_tuple{n}": _get_pad_tuple for n in ("", "1d", "3d")}
TOPI: dict[str, Operator] = {
    **{name: getattr(ops, name) for name in _SHARED.split()},
    **{name: partial(mapped, getattr(scalar, name)) for name in ("floor", "ceil", "trunc")},
    "round": partial(mapped, scalar.nearest),
    "identity": partial(mapped, lambda value: value),
    "floor_divide": partial(broadcast_arithmetic, "floordiv"),
    "floor_mod": partial(broadcast_arithmetic, "mod"),
    "matmul": _matmul,
}
NN: dict[str, Operator] = {
    **{name: getattr(ops, name) for name in _SHARED_NN.split()},
    **{f"pool{rank}d": ops.pool for rank in (1, 2, 3)},
    **_convolutions(),
    **NN_UTILS,
    "dense": _dense,
    "matmul": _nn_matmul,
    "layer_norm": partial(ops.layer_norm, one_pass=True),
    "flatten": lambda data: ops.reshape(data, (data.shape[0], -1), "compute"),
}
