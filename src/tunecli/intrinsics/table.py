"""The table of intrinsics. Records hold the names of its rows, so those never change.

An integer row must give the exact, wrapping sum. So x86's `pmaddubsw`, which saturates, takes
only unsigned operands of at most seven bits.
"""

from tunecli.intrinsics.intrinsic import Fragment, Intrinsic, Passing, dot_product
from tunecli.ir.dtype import DType

_ACCUMULATING = (Passing.VALUE, Passing.TERMS, Passing.TERMS)

# Takes the address, whether it will be written, the cache levels to keep it in, and 1 for data.
PREFETCH = Intrinsic(
    "prefetch", {(1, ""): "llvm.prefetch.p0"}, (Passing.ADDRESS, *[Passing.VALUE] * 3)
)
# Completes a thread's streaming stores, which are not ordered with its others.
STORE_FENCE = Intrinsic("sfence", {(1, "sse2"): "llvm.x86.sse.sfence"}, ())
# Takes a mask of the warp's threads, a value, the bits by which the lane of the thread that it is
# read from differs, and the highest lane.
SHUFFLE_XOR = Intrinsic(
    "shuffle_xor",
    {(1, ""): "llvm.nvvm.shfl.sync.bfly.i32"},
    (Passing.VALUE, Passing.WORDS, Passing.VALUE, Passing.VALUE),
)
# Takes a vector, a value for its first lanes, and a constant: how many lanes the vector moves up.
SHIFT_LANES = Intrinsic(
    "shift_lanes", {(lanes, ""): "shufflevector" for lanes in (2, 4, 8, 16)}, (Passing.VALUE,) * 3
)
# Two to the power of a float32, within 2 ulp. Subnormal results are zero.
EXP2 = Intrinsic("ex2", {(1, ""): "llvm.nvvm.ex2.approx.ftz.f32"}, (Passing.VALUE,))
# By the bytes that they copy. Each takes the destination, the source and how many bytes to read;
# the rest become zeros. Only the widest can pass by the L1 cache.
COPY_ASYNC = {
    size: Intrinsic(
        f"cp.async.{size}",
        {(1, "cp.async"): f"llvm.nvvm.cp.async.{cache}.shared.global.{size}.s"},
        (Passing.SHARED, Passing.GLOBAL, Passing.VALUE),
    )
    for size, cache in ((4, "ca"), (8, "ca"), (16, "cg"))
}
# Makes a group of the thread's copies since the last one, even if there are none.
COMMIT_COPIES = Intrinsic("commit_group", {(1, "cp.async"): "llvm.nvvm.cp.async.commit.group"}, ())
# Takes how many of the thread's newest groups may stay in flight.
WAIT_FOR_COPIES = Intrinsic(
    "wait_group", {(1, "cp.async"): "llvm.nvvm.cp.async.wait.group"}, (Passing.VALUE,)
)
# Each loads four matrices of 8 rows of 16 bytes. Lane 8 * n + i gives the address of row i of
# matrix n. Register n of lane l gets word l % 4 of row l // 4, of that matrix or of its transpose
# in 16-bit elements.
LOAD_MATRICES, LOAD_TRANSPOSED_MATRICES = (
    Intrinsic(
        f"ldmatrix{form}",
        {(1, "mma"): f"llvm.nvvm.ldmatrix.sync.aligned.m8n8.x4{form}.b16.p3"},
        (Fragment(4, "i32", is_read=False, is_written=True), Passing.SHARED),
    )
    for form in ("", ".trans")
)
# Rounds a float32 to the nearest tf32. A tensor core would cut it towards zero.
ROUND_TO_TF32 = Intrinsic(
    "cvt.tf32",
    {(1, "mma"): "llvm.nvvm.f2tf32.rna"},
    (Fragment(1, "i32", is_read=False, is_written=True), Fragment(1, "float")),
)


def _mma(name: str, suffix: str, left: DType, right: DType, features: str = "mma") -> Intrinsic:
    """The form that takes 32 bytes of each row of its left operand, and of each column of its
    right one. The last operand is the accumulator."""
    terms = 16 if left.is_half else 32 // left.bytes  # numpy may not know bfloat16 yet.
    word = "<2 x half>" if left is DType.FLOAT16 else "i32"
    total, total_type = (DType.FLOAT32, "float") if left.is_float else (DType.INT32, "i32")
    return Intrinsic(
        f"mma.{name}",
        {(1, features): f"llvm.nvvm.mma.m16n8k{terms}.row.col.{suffix}"},
        (Fragment(4, word), Fragment(2, word), Fragment(4, total_type, is_written=True)),
        dot_product(left, right, terms, total),
    )


def _mmla(name: str, rows: DType, columns: DType) -> Intrinsic:
    return Intrinsic(
        name,
        {(4, "i8mm"): f"llvm.aarch64.neon.{name}.v4i32.v16i8"},
        (Passing.VALUE, Passing.ROWS, Passing.COLUMNS),
        dot_product(rows, columns, 8, DType.INT32),
    )


_PMADDWD = Intrinsic(
    "pmaddwd",
    {
        (4, "sse2"): "llvm.x86.sse2.pmadd.wd",
        (8, "avx2"): "llvm.x86.avx2.pmadd.wd",
        (16, "avx512bw"): "llvm.x86.avx512.pmaddw.d.512",
    },
    (Passing.TERMS, Passing.TERMS),
    dot_product(DType.INT16, DType.INT16, 2, DType.INT32),
)
_ROWS = (
    PREFETCH,
    STORE_FENCE,
    SHUFFLE_XOR,
    SHIFT_LANES,
    EXP2,
    *COPY_ASYNC.values(),
    COMMIT_COPIES,
    WAIT_FOR_COPIES,
    LOAD_MATRICES,
    LOAD_TRANSPOSED_MATRICES,
    ROUND_TO_TF32,
    _mma("f16", "f32.f32", DType.FLOAT16, DType.FLOAT16),
    _mma("bf16", "bf16", DType.BFLOAT16, DType.BFLOAT16),
    _mma("s8", "s8", DType.INT8, DType.INT8),
    _mma("u8", "u8", DType.UINT8, DType.UINT8),
    _mma("s8.u8", "s8.u8", DType.INT8, DType.UINT8),
    _mma("u8.s8", "u8.s8", DType.UINT8, DType.INT8),
    _mma("tf32", "tf32", DType.FLOAT32, DType.FLOAT32, "mma tf32"),
    _PMADDWD,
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
    Intrinsic(
        "pmaddubsw",
        {
            (4, "ssse3"): "llvm.x86.ssse3.pmadd.ub.sw.128",
            (8, "avx2"): "llvm.x86.avx2.pmadd.ub.sw",
            (16, "avx512bw"): "llvm.x86.avx512.pmaddubs.w.512",
        },
        (Passing.TERMS, Passing.TERMS),
        dot_product(DType.UINT8, DType.INT8, 4, DType.INT32),
        cost=1.8,
        summed_by=_PMADDWD,
        greatest=127,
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
    # It rounds each product and each sum to odd, and takes subnormal operands and results as zero.
    Intrinsic(
        "bfdot",
        {(4, "bf16"): "llvm.aarch64.neon.bfdot.v4f32.v8bf16"},
        _ACCUMULATING,
        dot_product(DType.BFLOAT16, DType.BFLOAT16, 2, DType.FLOAT32),
    ),
    _mmla("smmla", DType.INT8, DType.INT8),
    _mmla("ummla", DType.UINT8, DType.UINT8),
    _mmla("usmmla", DType.UINT8, DType.INT8),
)

INTRINSICS = {row.name: row for row in _ROWS}
