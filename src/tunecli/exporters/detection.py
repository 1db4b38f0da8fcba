"""Emits the code that finds out which features the CPU at hand has. It needs only the C library."""

from collections.abc import Iterable
from functools import cached_property

from tunecli.codegen.builder import Builder, Operand, byte_array, c_string, constant
from tunecli.exporters.platforms import MACOS, platform_of
from tunecli.ir.dtype import DType
from tunecli.target.features import ARM_FEATURES, OSXSAVE, X86_FEATURES, CpuidBit

# `void cpuid(i32 leaf, i32 subleaf, ptr registers)`. LLVM has no intrinsic for the instruction, and
# llvmlite takes inline assembly only for the machine that it runs on, so this is machine code.
_CPUID = bytes.fromhex(
    "53"  # push rbx
    "49 89 d0"  # mov r8, rdx
    "89 f8"  # mov eax, edi
    "89 f1"  # mov ecx, esi
    "0f a2"  # cpuid
    "41 89 00"  # mov [r8], eax
    "41 89 58 04"  # mov [r8 + 4], ebx
    "41 89 48 08"  # mov [r8 + 8], ecx
    "5b"  # pop rbx
    "c3"  # ret
)
_EXTENDED_LEAVES = 0x8000_0000


class Detector:
    """Writes into one function. The module also needs the `definitions`."""

    def __init__(self, builder: Builder, triple: str) -> None:
        self._builder, self._is_macos = builder, platform_of(triple) is MACOS
        self.definitions: list[str] = []
        self._leaves: dict[tuple[int, int], str] = {}

    def has_all(self, features: Iterable[str]) -> Operand:
        result = constant(True, DType.BOOL)
        for feature in features:
            result = self._builder.binary("and", result, self._has(feature))
        return result

    def _has(self, feature: str) -> Operand:
        if flag := X86_FEATURES.get(feature):
            is_saved = self._has_bits(self._saved_state, flag.state)
            return self._builder.binary("and", self._is_reported(flag), is_saved)
        entry, bit, sysctl = ARM_FEATURES[feature]
        if self._is_macos:
            return self._has_bits(self._sysctl(sysctl), 1)
        word = self._builder.pure(self._builder.call("i64", "getauxval", [f"i64 {entry}"]))
        return self._has_bits(Operand(word, DType.UINT64), 1 << bit)

    def _is_reported(self, flag: CpuidBit) -> Operand:
        """The first leaf of a range gives its last. A later one would answer with other data."""
        builder, last = self._builder, self._cpuid(flag.leaf & _EXTENDED_LEAVES, 0, 0)
        exists = builder.binary("icmp uge", last, constant(flag.leaf, DType.UINT32))
        word = self._cpuid(flag.leaf, flag.subleaf, flag.register)
        return builder.binary("and", exists, self._has_bits(word, 1 << flag.bit))

    def _cpuid(self, leaf: int, subleaf: int, register: int) -> Operand:
        builder = self._builder
        if not self._leaves:
            head = "internal void @dispatch.cpuid(i32, i32, ptr) naked nounwind"
            self.definitions.append(f"define {head} prologue {byte_array(_CPUID)} {{unreachable}}")
        if (leaf, subleaf) not in self._leaves:
            registers = self._leaves[leaf, subleaf] = builder.slot("[3 x i32]")
            builder.do(f"call void @dispatch.cpuid(i32 {leaf}, i32 {subleaf}, ptr {registers})")
        at = builder.pure(f"getelementptr i32, ptr {self._leaves[leaf, subleaf]}, i64 {register}")
        return Operand(builder.pure(f"load i32, ptr {at}"), DType.UINT32)

    @cached_property
    def _saved_state(self) -> Operand:
        """XCR0, or 0 where reading it would be an illegal instruction."""
        builder = self._builder
        xgetbv = builder.call("i64", "llvm.x86.xgetbv", ["i32 0"])
        (state,) = builder.choose(
            self._is_reported(OSXSAVE),
            lambda: [Operand(builder.fresh(xgetbv), DType.UINT64)],
            lambda: [constant(0, DType.UINT64)],
        )
        return state

    def _sysctl(self, name: str) -> Operand:
        """0 if the system does not know the name."""
        builder, key = self._builder, f"@dispatch.key{len(self.definitions)}"
        self.definitions.append(f"{key} = private constant {c_string(name)}")
        value, size = builder.slot("i32", "0"), builder.slot("i64", "4")
        arguments = [f"ptr {key}", f"ptr {value}", f"ptr {size}", "ptr null", "i64 0"]
        builder.fresh(builder.call("i32", "sysctlbyname", arguments))
        return Operand(builder.fresh(f"load i32, ptr {value}"), DType.UINT32)

    def _has_bits(self, word: Operand, bits: int) -> Operand:
        mask = constant(bits, word.dtype)
        return self._builder.binary("icmp eq", self._builder.binary("and", word, mask), mask)
