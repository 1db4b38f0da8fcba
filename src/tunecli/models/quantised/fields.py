"""Moves codes of fewer than eight bits between a byte each and fields of shared bytes, in numpy.
The first code of a byte is in its lowest bits."""

from collections.abc import Sequence
from math import prod

import numpy as np

from tunecli.reference.values import Array


def flat_codes(packed: Array, bits: int, least: int, shape: Sequence[int]) -> Array:
    """From bytes with no padding between rows. Each code is counted up from the `least`."""
    return np.asarray(_fields(packed, bits)[: prod(shape)] ^ -least).reshape(shape)


def row_codes(packed: Array, bits: int, shape: Sequence[int]) -> Array:
    """From bytes in which each row starts at a new one."""
    *outer, length = shape
    rows = packed.reshape(*outer, -(-length * bits // 8))
    return _fields(rows, bits)[..., :length] if bits < 8 else rows


def packed_codes(codes: Array, bits: int, dimension: int) -> Array:
    """Neighbours along the `dimension` share a byte."""
    shape, fields = list(codes.shape), 8 // bits
    shape[dimension] = -(-shape[dimension] // fields)
    result, source = np.zeros(shape, np.uint8), np.moveaxis(codes, dimension, 0)
    for n in range(fields):
        part = source[n::fields]
        np.moveaxis(result, dimension, 0)[: len(part)] |= (part & 2**bits - 1) << n * bits
    return result


def _fields(packed: Array, bits: int) -> Array:
    """Those of each byte along the last dimension."""
    fields = np.empty((*packed.shape, 8 // bits), np.uint8)
    for n in range(8 // bits):
        fields[..., n] = (packed >> n * bits) & (2**bits - 1)
    return fields.reshape(*packed.shape[:-1], -1)
