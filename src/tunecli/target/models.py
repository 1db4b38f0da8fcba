"""The CPU models that `-mcpu` may name, with the features that the compiler asks about or
that an export may use.

Names are LLVM's, which knows all else about each model.
"""

_SSE = "sse2"
_SSSE3 = f"{_SSE} sse3 ssse3"
_SSE4 = f"{_SSSE3} sse4.1 sse4.2 popcnt"
_AVX = f"{_SSE4} avx"
_AVX2 = f"{_AVX} f16c avx2 fma bmi bmi2 lzcnt movbe"
_AVX512 = f"{_AVX2} avx512f avx512bw avx512vl avx512cd avx512dq"

_X86 = {
    _SSE: "generic x86-64",
    _SSSE3: "core2 atom",
    f"{_SSSE3} sse4.1": "penryn",
    _SSE4: "x86-64-v2 nehalem corei7 westmere silvermont goldmont tremont",
    _AVX: "sandybridge corei7-avx",
    f"{_AVX} f16c": "ivybridge core-avx-i btver2",
    _AVX2: "x86-64-v3 haswell core-avx2 broadwell skylake znver1 znver2 znver3",
    f"{_AVX2} avxvnni": "alderlake raptorlake meteorlake arrowlake lunarlake sierraforest",
    _AVX512: "x86-64-v4 skylake-avx512 skx cannonlake",
    f"{_AVX512} avx512vnni": "cascadelake icelake-client icelake-server tigerlake rocketlake",
    f"{_AVX512} avx512vnni avx512bf16": "cooperlake sapphirerapids emeraldrapids graniterapids "
    "znver4 znver5",
}
_ARM = {
    "neon": "generic cortex-a35 cortex-a53 cortex-a57 cortex-a72 cortex-a73 thunderx2t99",
    "neon dotprod": "cortex-a55 cortex-a75 cortex-a76 cortex-a77 cortex-a78 cortex-x1 neoverse-n1 "
    "apple-m1 apple-a14",
    "neon dotprod i8mm bf16": "cortex-a510 cortex-a710 cortex-a715 cortex-x2 cortex-x3 "
    "neoverse-n2 neoverse-v1 neoverse-v2 ampere1 apple-m2 apple-m3 apple-m4",
}

# By architecture and then by name.
MODELS = {
    architecture: {
        name: frozenset(features.split())
        for features, names in groups.items()
        for name in names.split()
    }
    for architecture, groups in (("x86_64", _X86), ("aarch64", _ARM))
}

# Xeons whose cores reach the last cache over a mesh, at a fraction of the usual speed.
_MESH = (
    "skylake-avx512 skx cascadelake cooperlake icelake-server sapphirerapids emeraldrapids "
    "graniterapids"
)
MESH_MODELS = frozenset(_MESH.split())

# As in LLVM, each key implies its values: enabling it enables them, and disabling one disables it.
NEEDS = {
    "sse3": "sse2",
    "ssse3": "sse3",
    "sse4.1": "ssse3",
    "sse4.2": "sse4.1",
    "avx": "sse4.2",
    "f16c": "avx",
    "fma": "avx",
    "avx2": "avx",
    "avxvnni": "avx2",
    "avx512f": "avx2 f16c fma",
    "avx512cd": "avx512f",
    "avx512dq": "avx512f",
    "avx512bw": "avx512f",
    "avx512vl": "avx512f",
    "avx512vnni": "avx512f",
    "avx512bf16": "avx512bw",
    "bf16": "neon",
    "dotprod": "neon",
    "i8mm": "neon",
}
# A machine that lacks one of these can still run a model that has it, with it switched off.
LESSER_FEATURES = frozenset(
    {
        "popcnt",
        "f16c",
        "bmi",
        "bmi2",
        "lzcnt",
        "movbe",
        "avx512cd",
        "avx512dq",
        "avx512bf16",
        "bf16",
    }
)
# Others that people give in `-mattr`, beside those that this machine's CPU can be asked about.
OTHER_FEATURES = {
    "x86_64": "avx512fp16",
    "aarch64": "fp-armv8 fullfp16 fp16fml crc crypto lse sve sve2 v8a v8.1a v8.2a v8.3a "
    "v8.4a v8.5a v8.6a v9a",
}
