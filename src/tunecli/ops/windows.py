"""A window that slides over the spatial axes of a tensor, as convolution and pooling use."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tunecli.dag.tensor import Tensor
from tunecli.dag.value import Value
from tunecli.ops.arguments import Ints, Padding, each, pad_widths, placed, require, shape_of
from tunecli.ops.shapes import pad


@dataclass(frozen=True)
class Window:
    """`axes` are positions in `x`. All the other fields have an entry for each of those."""

    x: Tensor
    axes: Sequence[int]
    strides: Sequence[int]
    dilations: Sequence[int]
    before: Sequence[int]
    after: Sequence[int]
    counts: Sequence[int]

    @staticmethod
    def over(
        x: Tensor,
        axes: Sequence[int],
        sizes: Sequence[int],
        stride: Ints,
        padding: Padding,
        dilation: Ints,
        ceil_mode: bool = False,
    ) -> Window:
        """With `ceil_mode`, a last window that overhangs the padding counts too."""
        strides = each(stride, len(axes), "stride")
        dilations = each(dilation, len(axes), "dilation")
        spans = [(size - 1) * step + 1 for size, step in zip(sizes, dilations)]
        before, after = pad_widths(padding, spans)
        room = [x.shape[n] + a + b - span for n, a, b, span in zip(axes, before, after, spans)]
        require(min(room) >= 0, f"a window of {spans} does not fit in the padded {shape_of(x)}")
        counts = [(-(-n // step) if ceil_mode else n // step) + 1 for n, step in zip(room, strides)]
        return Window(x, axes, strides, dilations, before, after, counts)

    @property
    def shape(self) -> list[int]:
        """The shape of `x`, with the number of window positions along each of `axes`."""
        return placed(self.counts, self.axes, self.x.shape)

    def padded(self, name: str, fill: float = 0, extra: Sequence[int] = ()) -> Tensor:
        after = [a + b for a, b in zip(self.after, extra or [0] * len(self.axes))]
        zeros = [0] * self.x.ndim
        before, after = (placed(widths, self.axes, zeros) for widths in (self.before, after))
        return pad(self.x, before, after, fill, name)

    def indices(self, at: Sequence[Value], offsets: Sequence[Value]) -> list[Value]:
        """Where in the padded tensor the window at `at` has the element at `offsets`."""
        steps = zip(self.axes, self.strides, offsets, self.dilations)
        return placed([at[n] * stride + r * step for n, stride, r, step in steps], self.axes, at)
