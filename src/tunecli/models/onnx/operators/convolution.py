"""Convolutions and transposed convolutions, with channels first."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

from tunecli import ops
from tunecli.dag.functions import all_of, const, if_then_else
from tunecli.dag.reduction import SUM, reduce_axis
from tunecli.dag.tensor import Tensor
from tunecli.dag.value import Value
from tunecli.ir.index import Index, Length
from tunecli.models.onnx.context import NodeContext, value_of
from tunecli.models.onnx.operators.windows import AUTO_PADS, for_each_axis, halves, window_of
from tunecli.models.onnx.registry import operator
from tunecli.ops.arguments import placed, require, shape_of
from tunecli.ops.shapes import ravelled, unravelled
from tunecli.ops.windows import Window


def _kernel(node: NodeContext, x: Tensor, w: Tensor) -> list[int]:
    fits = w.ndim == x.ndim > 2 and not w.varies
    require(fits, f"the weights {shape_of(w)} do not suit {shape_of(x)}")
    kernel = list(map(int, w.shape[2:]))
    require(node.attribute("kernel_shape", kernel) == kernel, f"kernel_shape should be {kernel}")
    return kernel


def _source_channel(channel: Value, offset: Value, inputs: int, outputs: int, groups: int) -> Value:
    """`inputs` and `outputs` are the channels of one group."""
    if groups == 1:
        return offset
    group = channel if outputs == 1 else channel // outputs
    return group if inputs == 1 else group * inputs + offset


def convolved(node: NodeContext, x: Tensor, w: Tensor, out_dtype: object = None) -> Tensor:
    """By the node's attributes, and without a bias."""
    kernel, groups, dtype = _kernel(node, x, w), node.attribute("group"), out_dtype or x.dtype
    outputs, inputs = w.shape[:2]
    require(groups > 0 and not outputs % groups, f"{outputs} channels do not make {groups} groups")
    x = node.conformed(x, placed([inputs * groups], [1], x.lengths))
    window = window_of(node, x, kernel)
    is_padded = any(width != 0 for width in (*window.before, *window.after))
    return _summed(node, window.padded("pad") if is_padded else x, w, window, groups, dtype)


def _summed(
    node: NodeContext, source: Tensor, w: Tensor, window: Window, groups: int, dtype: object
) -> Tensor:
    """`source` has the window's padding."""
    outputs, inputs, *kernel = w.shape
    channel = reduce_axis((0, inputs), "rc")
    offsets = [reduce_axis((0, size), f"r{n}") for n, size in enumerate(kernel)]

    def element(*at: Value) -> object:
        place = window.indices(at, offsets)
        place[1] = _source_channel(at[1], channel, inputs, outputs // groups, groups)
        term = source(*place).astype(dtype) * w(at[1], channel, *offsets).astype(dtype)
        return SUM(term, axis=[channel, *offsets])

    return node.compute(placed([outputs], [1], window.shape), element, "conv")


def with_channel_bias(node: NodeContext, y: Tensor, bias: Tensor | None) -> Tensor:
    if bias is None:
        return y
    added = node.conformed(bias, y.lengths[1:2])
    return node.compute(y.lengths, lambda *at: y(*at) + added(at[1]), "bias")


@operator("Conv")
def conv(node: NodeContext) -> Tensor:
    return with_channel_bias(node, convolved(node, node.input(0), node.input(1)), node.optional(2))


@dataclass(frozen=True)
class _Phases:
    """One axis of a transposed convolution. Before `cut` is taken off the start, the result at
    `q * stride + phase` is a plain convolution of the input around `q`, by every stride-th weight.
    """

    length: Length
    result: Length
    kernel: int
    stride: int
    dilation: int
    cut: int

    @property
    def taps(self) -> int:
        return (self.kernel - 1) * self.dilation // self.stride + 1

    @property
    def first(self) -> int:
        """The least `q` that is computed."""
        return min(self.cut // self.stride, self.taps - 1)

    @property
    def count(self) -> Length:
        return (self.result + (self.cut - 1)) // self.stride + 1 - self.first

    @property
    def before(self) -> int:
        """The zeros that the input needs before it."""
        return self.taps - 1 - self.first

    @property
    def after(self) -> int:
        return max(Index.of(self.count + self.first - self.length).high, 0)


def _phases(node: NodeContext, x: Tensor, kernel: Sequence[int]) -> list[_Phases]:
    rank, mode = len(kernel), node.choice("auto_pad", AUTO_PADS)
    strides, dilations = (for_each_axis(node, name, rank, 1) for name in ("strides", "dilations"))
    extra = for_each_axis(node, "output_padding", rank, 0)
    pads = for_each_axis(node, "pads", 2 * rank, 0) if mode == "NOTSET" else [0] * 2 * rank
    wanted = node.attribute("output_shape", [])[-rank:]
    found = []
    for n, length in enumerate(x.lengths[2:]):
        whole = (length - 1) * strides[n] + extra[n] + (kernel[n] - 1) * dilations[n] + 1
        cut, result = pads[n], whole - pads[n] - pads[rank + n]
        if wanted or mode.startswith("SAME"):
            result = wanted[n] if wanted else length * strides[n]
            surplus = Index.of(whole - result)
            require(surplus.is_constant, "output_shape needs an input of a fixed shape")
            cut = Index.of(halves(max(surplus.offset, 0), mode)[0]).offset
        found.append(_Phases(length, result, kernel[n], strides[n], dilations[n], cut))
    return found


def _weights_by_phase(node: NodeContext, w: Tensor, axes: Sequence[_Phases], groups: int) -> Tensor:
    """Those of a convolution with an output channel for each channel and each of its phases."""
    inputs, outputs = w.shape[0] // groups, w.shape[1]
    strides = [axis.stride for axis in axes]

    def element(channel: Value, offset: Value, *taps: Value) -> Value:
        group, own, *phases = unravelled(channel, [groups, outputs, *strides])
        place, inside = [], []
        for axis, phase, tap in zip(axes, phases, taps):
            reach = (axis.taps - 1 - tap) * axis.stride + phase
            place.append(reach // axis.dilation)
            inside += [place[-1] < axis.kernel, reach % axis.dilation == 0]
        weight = w(group * inputs + offset, own, *place)
        return if_then_else(all_of(*inside), weight, const(0, w.dtype))

    shape = [groups * outputs * prod(strides), inputs, *(axis.taps for axis in axes)]
    return node.compute(shape, element, "weights_by_phase")


@operator("ConvTranspose")
def conv_transpose(node: NodeContext) -> Tensor:
    """A convolution that gives every phase, which are then interleaved. So no zero is put between
    the elements of the input, to be multiplied."""
    x, w, groups = node.input(0), node.input(1), node.attribute("group")
    kernel = _kernel(node, x, w)
    require(groups > 0 and not w.shape[0] % groups, f"{shape_of(w)} does not make {groups} groups")
    x = node.conformed(x, placed([w.lengths[0]], [1], x.lengths))
    axes = _phases(node, x, kernel)
    weights, strides = _weights_by_phase(node, w, axes, groups), [axis.stride for axis in axes]
    before, after = [0, 0, *(a.before for a in axes)], [0, 0, *(a.after for a in axes)]
    source = ops.pad(x, before, after, name="pad") if any(before + after) else x
    counts = [value_of(axis.count) for axis in axes]
    window = Window(source, range(2, x.ndim), [1] * len(axes), [1] * len(axes), (), (), counts)
    by_phase = _summed(node, source, weights, window, groups, x.dtype)

    def element(batch: Value, channel: Value, *at: Value) -> Value:
        places = [i + (axis.cut - axis.first * axis.stride) for i, axis in zip(at, axes)]
        phases = [place % stride for place, stride in zip(places, strides)]
        merged = ravelled([channel, *phases], [w.shape[1] * groups, *strides])
        return by_phase(batch, merged, *(place // stride for place, stride in zip(places, strides)))

    lengths = [x.lengths[0], w.shape[1] * groups, *(axis.result for axis in axes)]
    return with_channel_bias(node, node.compute(lengths, element, "interleaved"), node.optional(2))
