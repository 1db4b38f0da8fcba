"""The features that exported code may use, and where a running program finds out about each.

A CPU's other features, such as AES or SSE4a, gain a kernel nothing and would only keep it from
running on another maker's CPU.
"""

from typing import NamedTuple

from tunecli.target.cpu import Cpu, architecture, implied


class CpuidBit(NamedTuple):
    """`register` counts from 0 for EAX. The operating system must also save the registers that the
    feature uses, which it says by setting the bits `state` in XCR0."""

    leaf: int
    subleaf: int
    register: int
    bit: int
    state: int = 0


class HwcapBit(NamedTuple):
    """A bit of the `entry` in Linux's auxiliary vector. macOS has the `sysctl` instead."""

    entry: int
    bit: int
    sysctl: str


_EAX, _EBX, _ECX = range(3)
_YMM, _ZMM = 0b0000_0110, 0b1110_0110
_AT_HWCAP, _AT_HWCAP2 = 16, 26

# Whether XCR0 can be read.
OSXSAVE = CpuidBit(1, 0, _ECX, 27)
X86_FEATURES = {
    "sse3": CpuidBit(1, 0, _ECX, 0),
    "ssse3": CpuidBit(1, 0, _ECX, 9),
    "sse4.1": CpuidBit(1, 0, _ECX, 19),
    "sse4.2": CpuidBit(1, 0, _ECX, 20),
    "popcnt": CpuidBit(1, 0, _ECX, 23),
    "avx": CpuidBit(1, 0, _ECX, 28, _YMM),
    "f16c": CpuidBit(1, 0, _ECX, 29, _YMM),
    "fma": CpuidBit(1, 0, _ECX, 12, _YMM),
    "avx2": CpuidBit(7, 0, _EBX, 5, _YMM),
    "bmi": CpuidBit(7, 0, _EBX, 3),
    "bmi2": CpuidBit(7, 0, _EBX, 8),
    "lzcnt": CpuidBit(0x8000_0001, 0, _ECX, 5),
    "movbe": CpuidBit(1, 0, _ECX, 22),
    "avxvnni": CpuidBit(7, 1, _EAX, 4, _YMM),
    "avx512f": CpuidBit(7, 0, _EBX, 16, _ZMM),
    "avx512bw": CpuidBit(7, 0, _EBX, 30, _ZMM),
    "avx512cd": CpuidBit(7, 0, _EBX, 28, _ZMM),
    "avx512dq": CpuidBit(7, 0, _EBX, 17, _ZMM),
    "avx512vl": CpuidBit(7, 0, _EBX, 31, _ZMM),
    "avx512vnni": CpuidBit(7, 0, _ECX, 11, _ZMM),
    "avx512bf16": CpuidBit(7, 1, _EAX, 5, _ZMM),
}
ARM_FEATURES = {
    "dotprod": HwcapBit(_AT_HWCAP, 20, "hw.optional.arm.FEAT_DotProd"),
    "i8mm": HwcapBit(_AT_HWCAP2, 13, "hw.optional.arm.FEAT_I8MM"),
    "bf16": HwcapBit(_AT_HWCAP2, 14, "hw.optional.arm.FEAT_BF16"),
}


def baseline_model(cpu: Cpu) -> str:
    """LLVM's name for what every CPU of the architecture has: SSE2, or NEON."""
    return "x86-64" if architecture(cpu.triple) == "x86_64" else "generic"


def exported_features(cpu: Cpu) -> tuple[str, ...]:
    """All that an export for the CPU may use beyond the baseline, and so all that it checks."""
    enabled = set[str]().union(*map(implied, cpu.extensions))
    known = X86_FEATURES if architecture(cpu.triple) == "x86_64" else ARM_FEATURES
    return tuple(feature for feature in known if feature in enabled)
