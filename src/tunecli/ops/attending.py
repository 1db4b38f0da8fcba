"""Scaled dot-product attention, with masks, an offset for decoding, and grouped heads."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf
from typing import Any

from tunecli.dag.functions import exp, if_then_else
from tunecli.dag.reduction import MAX, SUM, reduce_axis
from tunecli.dag.tensor import Tensor, broadcast_read, compute_one, numbered
from tunecli.dag.value import Value, as_value
from tunecli.ir.dtype import DType
from tunecli.ops.arguments import broadcasts_to, placed, require, shape_of
from tunecli.ops.lengths import is_fixed, quotient_of
from tunecli.ops.linear import product

_HEADS = -3


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    scale: float | None = None,
    causal: bool = False,
    mask: Tensor | None = None,
    offset: int | Value | Tensor | None = None,
) -> Tensor:
    """`softmax(q @ k.mT * scale + mask) @ v` over the last two dimensions, by default scaled by the
    inverse root of the depth. The heads are the dimension before those; if `k` and `v` have fewer
    than `q`, each serves a group of neighbouring heads.

    `mask` broadcasts to the scores. A boolean one is true where a key is seen. With `causal`, query
    `i` sees keys 0 to `i + offset`. The offset is the number of earlier keys: a size, or a tensor
    of integers that is a scalar or has one for each batch. A query that sees no key gives zeros.
    """
    require(causal or offset is None, "an offset moves the causal mask, so it needs causal=True")
    scores = product(q, for_each_head(k, q), (False, True), None, "scores", "bij")
    factor = q.shape[-1] ** -0.5 if scale is None else scale
    masking = _Masking.of(scores, mask, causal, offset)
    may_lack_keys = not is_fixed(k.shape[-2]) and k.shape[-2] != q.shape[-2]

    def score(*at: Value) -> Value:
        return masking.applied(scores(*at) * factor, at)

    first, second = (reduce_axis((0, scores.shape[-1]), "k") for _ in range(2))
    row_max = compute_one(scores.shape[:-1], lambda *at: MAX(score(*at, first), axis=first), "top")
    exps = compute_one(scores.shape, lambda *at: exp(score(*at) - row_max(*at[:-1])), "raised")
    total = compute_one(row_max.shape, lambda *at: SUM(exps(*at, second), axis=second), "total")
    mixed = product(exps, for_each_head(v, q), (False, False), None, "mixed", "bij")

    def element(*at: Value) -> Value:
        value = mixed(*at) / broadcast_read(total, at[:-1])
        if not (masking.may_hide_a_row or may_lack_keys):
            return value
        return if_then_else(broadcast_read(row_max, at[:-1]) == -inf, 0.0, value)

    return compute_one(mixed.shape, element, "attention")


def for_each_head(x: Tensor, q: Tensor) -> Tensor:
    """Keys or values with each head repeated for its group. The search inlines that stage."""
    if min(x.ndim, q.ndim) < -_HEADS:
        return x
    own, wanted = x.shape[_HEADS], q.shape[_HEADS]
    if own in (1, wanted) or wanted == 1:
        return x
    group, axis = quotient_of(wanted, own), [x.ndim + _HEADS]
    require(
        group is not None,
        f"the {wanted} heads of {shape_of(q)} do not make a group for each of the {own} "
        f"of {shape_of(x)}",
    )
    return numbered(
        placed([wanted], axis, x.shape),
        lambda *at: x(*placed([at[_HEADS] // group], axis, at)),
        f"{x.name}_repeated",
    )


@dataclass(frozen=True)
class _Masking:
    """`offset` is None unless the attention is causal."""

    mask: Tensor | None
    offset: Any

    @staticmethod
    def of(scores: Tensor, mask: Tensor | None, causal: bool, offset: Any) -> "_Masking":
        if mask is not None:
            require(isinstance(mask, Tensor), f"the mask is a tensor, not {type(mask).__name__}")
            require(
                not mask.dtype.is_integer,
                f"the mask {mask.name} is {mask.dtype}; use .astype('bool') for one that says "
                "which keys are seen, or a float type for one that is added",
            )
            require(
                broadcasts_to(mask.shape, scores.shape),
                f"the mask {shape_of(mask)} does not broadcast to the {shape_of(scores)}",
            )
        if isinstance(offset, Tensor):
            batch = scores.shape[:-2][: offset.ndim]
            require(
                broadcasts_to(offset.shape, batch),
                f"the offset {shape_of(offset)} does not match the first dimensions of the "
                f"{shape_of(scores)}",
            )
        if offset is not None:
            dtype = (offset if isinstance(offset, Tensor) else as_value(offset)).dtype
            require(dtype.is_integer, f"the offset is {dtype}, not an integer")
        return _Masking(mask, 0 if causal and offset is None else offset)

    @property
    def may_hide_a_row(self) -> bool:
        if self.mask is not None or isinstance(self.offset, Tensor):
            return True
        return self.offset is not None and not (as_value(self.offset) >= 0).value

    def applied(self, score: Value, at: Sequence[Value]) -> Value:
        """The causal condition is outermost, where the online softmax looks for it."""
        if self.mask is not None:
            element = broadcast_read(self.mask, at)
            if element.dtype is DType.BOOL:
                score = if_then_else(element, score, -inf)
            else:
                score = score + element.astype(score.dtype, rounds=False)
        return score if self.offset is None else if_then_else(self._is_seen(at), score, -inf)

    def _is_seen(self, at: Sequence[Value]) -> Value:
        *_, query, key = at
        if isinstance(self.offset, Tensor):
            return key - query <= broadcast_read(self.offset, at[: self.offset.ndim])
        return key <= (query if as_value(self.offset).value == 0 else query + self.offset)
