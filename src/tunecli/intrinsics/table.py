"""The table of intrinsics. Records hold the names of its rows, so those never change.

An integer row must give the exact, wrapping sum. That rules out x86's `pmaddubsw`, which saturates.
"""

from tunecli.intrinsics.intrinsic import Intrinsic, Passing, dot_product
from tunecli.ir.dtype import DType

_ACCUMULATING = (Passing.VALUE, Passing.TERMS, Passing.TERMS)

# Takes the address, whether it will be written, the cache levels to keep it in, and 1 for data.
PREFETCH = Intrinsic(
    "prefetch", {(1, ""): "llvm.prefetch.p0"}, (Passing.ADDRESS, *[Passing.VALUE] * 3)
)
# Takes a mask of the warp's threads, a value, the bits by which the lane of the thread that it is
# read from differs, and the highest lane.
SHUFFLE_XOR = Intrinsic(
    "shuffle_xor",
    {(1, ""): "llvm.nvvm.shfl.sync.bfly.i32"},
    (Passing.VALUE, Passing.WORDS, Passing.VALUE, Passing.VALUE),
)

_ROWS = (
    PREFETCH,
    SHUFFLE_XOR,
    Intrinsic(
        "pmaddwd",
        {
            (4, "sse2"): "llvm.x86.sse2.pmadd.wd",
            (8, "avx2"): "llvm.x86.avx2.pmadd.wd",
            (16, "avx512bw"): "llvm.x86.avx512.pmaddw.d.512",
        },
        (Passing.TERMS, Passing.TERMS),
        dot_product(DType.INT16, DType.INT16, 2, DType.INT32),
    ),
    Intrinsic(
        "vpdpbusd",
        {
            (4, "avxvnni"): "llvm.x86.avx512.vpdpbusd.128",
            (8, "avxvnni"): "llvm.x86.avx512.vpdpbusd.256",
            (4, "avx512vnni avx512vl"): "llvm.x86.avx512.vpdpbusd.128",
            (8, "avx512vnni avx512vl"): "llvm.x86.avx512.vpdpbusd.256",
            (16, "avx512vnni avx512bw"): "llvm.x86.avx512.vpdpbusd.512",
        },
        _ACCUMULATING,
        dot_product(DType.UINT8, DType.INT8, 4, DType.INT32),
    ),
    # It rounds after each product's addition, and takes subnormal operands and results as zero.
    Intrinsic(
        "vdpbf16ps",
        {
            (4, "avx512bf16 avx512vl"): "llvm.x86.avx512bf16.dpbf16ps.128",
            (8, "avx512bf16 avx512vl"): "llvm.x86.avx512bf16.dpbf16ps.256",
            (16, "avx512bf16"): "llvm.x86.avx512bf16.dpbf16ps.512",
        },
        _ACCUMULATING,
        dot_product(DType.BFLOAT16, DType.BFLOAT16, 2, DType.FLOAT32),
    ),
    Intrinsic(
        "sdot",
        {(4, "dotprod"): "llvm.aarch64.neon.sdot.v4i32.v16i8"},
        _ACCUMULATING,
        dot_product(DType.INT8, DType.INT8, 4, DType.INT32),
    ),
    Intrinsic(
        "udot",
        {(4, "dotprod"): "llvm.aarch64.neon.udot.v4i32.v16i8"},
        _ACCUMULATING,
        dot_product(DType.UINT8, DType.UINT8, 4, DType.INT32),
    ),
    Intrinsic(
        "usdot",
        {(4, "i8mm"): "llvm.aarch64.neon.usdot.v4i32.v16i8"},
        _ACCUMULATING,
        dot_product(DType.UINT8, DType.INT8, 4, DType.INT32),
    ),
)

INTRINSICS = {row.name: row for row in _ROWS}
