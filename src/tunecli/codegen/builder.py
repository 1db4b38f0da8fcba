"""Writes the text of one LLVM function.

No optimiser runs on the result beyond register promotion, so the builder itself reuses values
that it has already computed, and can place an instruction outside the loops that it does not
depend on. No name from a workload ever enters the text.
"""

import re
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from itertools import count
from typing import NamedTuple

from tunecli.ir.dtype import DType

_TYPES = {DType.BOOL: "i1", DType.FLOAT16: "half", DType.FLOAT32: "float", DType.FLOAT64: "double"}
_TYPES |= {dtype: f"i{dtype.bits}" for dtype in DType if dtype.is_integer}
_TYPES[DType.BFLOAT16] = "i16"  # LLVM's own type would call a library function to round.
_LEADING_TYPE = re.compile(r"<.*?>|ptr addrspace\(\d\)|\S+")


class Operand(NamedTuple):
    """An LLVM value: a scalar, or a vector of `lanes` elements."""

    ref: str
    dtype: DType
    lanes: int = 1

    @property
    def type(self) -> str:
        return type_of(self.dtype, self.lanes)

    def __str__(self) -> str:
        return f"{type_of(self.dtype, self.lanes)} {self.ref}"


@cache
def type_of(dtype: DType, lanes: int = 1) -> str:
    return _TYPES[dtype] if lanes == 1 else f"<{lanes} x {_TYPES[dtype]}>"


@cache
def mangled(dtype: DType, lanes: int) -> str:
    """A type as it appears in the name of an intrinsic."""
    element = f"f{dtype.bits}" if _TYPES[dtype][0] != "i" else _TYPES[dtype]
    return element if lanes == 1 else f"v{lanes}{element}"


def constant(value: float, dtype: DType, lanes: int = 1) -> Operand:
    if dtype is DType.FLOAT16:
        text = f"0xH{struct.pack('>e', value).hex()}"
    elif dtype is DType.BFLOAT16:
        text = str(int.from_bytes(struct.pack(">f", value)[:2]))
    elif dtype.is_float:  # LLVM spells a float as the double that it equals.
        exact = struct.unpack("f", struct.pack("f", value))[0] if dtype.bits == 32 else value
        text = f"0x{struct.pack('>d', exact).hex()}"
    else:
        text = str(int(value))
    return Operand(text if lanes == 1 else f"splat ({_TYPES[dtype]} {text})", dtype, lanes)


def constants(values: Sequence[int], dtype: DType) -> Operand:
    return Operand(f"<{', '.join(f'{_TYPES[dtype]} {v}' for v in values)}>", dtype, len(values))


def byte_array(content: bytes) -> str:
    """A constant, with its type."""
    escaped = "".join(f"\\{byte:02X}" for byte in content)
    return f'[{len(content)} x i8] c"{escaped}"'


def c_string(text: str) -> str:
    return byte_array(f"{text}\0".encode())


@dataclass
class _Scope:
    """A region that runs as a whole. Its head comes first, so it dominates all the rest."""

    head: list[str] = field(default_factory=list)
    body: list[str] = field(default_factory=list)
    hoisted: dict[str, str] = field(default_factory=dict)
    known: dict[str, str] = field(default_factory=dict)


class Builder:
    """`gpu_arch` is that of the GPU which the function is for, or 0 for a CPU. `features` are a
    CPU's."""

    def __init__(
        self,
        declarations: dict[str, str],
        gpu_arch: int = 0,
        features: frozenset[str] = frozenset(),
    ) -> None:
        self.declarations, self.gpu_arch, self.features = declarations, gpu_arch, features
        self.block = "entry"
        self._scopes = [_Scope()]
        self._numbers = count()
        # What has been read since the last change of block, by buffer.
        self._read: dict[object, dict[str, str]] = {}

    @property
    def depth(self) -> int:
        return len(self._scopes) - 1

    def text(self) -> str:
        return "\n".join(["entry:", *self._scopes[0].head, *self._scopes[0].body])

    def definition(self, head: str) -> str:
        """As a function for a CPU, which has the first attributes of its module."""
        return f"define {head} #0 {{\n{self.text()}\n}}"

    def name(self, prefix: str = "%v") -> str:
        return f"{prefix}{next(self._numbers)}"

    def do(self, instruction: str) -> None:
        self._scopes[-1].body.append(f"  {instruction}")

    def insertion_point(self) -> Callable[[str], None]:
        """Does instructions at the present place later on, while its scope is still open."""
        body, place = self._scopes[-1].body, len(self._scopes[-1].body)
        return lambda instruction: body.insert(place, f"  {instruction}")

    def fresh(self, instruction: str) -> str:
        name = f"%v{next(self._numbers)}"
        self._scopes[-1].body.append(f"  {name} = {instruction}")
        return name

    def pure(self, instruction: str) -> str:
        """The result of an instruction without side effects, computed once."""
        for scope in reversed(self._scopes):
            if name := scope.known.get(instruction):
                return name
        name = self._scopes[-1].known[instruction] = self.fresh(instruction)
        return name

    def hoisted(self, instruction: str, depth: int) -> str:
        """A pure instruction at the head of the scope at `depth`, where its operands must exist."""
        scope = self._scopes[depth]
        if instruction not in scope.hoisted:
            scope.hoisted[instruction] = name = self.name()
            scope.head.append(f"  {name} = {instruction}")
        return scope.hoisted[instruction]

    def slot(self, type_name: str, initial: str = "") -> str:
        name = self.name()
        self._scopes[0].head.append(f"  {name} = alloca {type_name}")
        if initial:
            self._scopes[0].head.append(f"  store {type_name} {initial}, ptr {name}")
        return name

    def table(self, pointers: Sequence[str]) -> str:
        """An array of pointers on the stack."""
        table = self.slot(f"[{len(pointers)} x ptr]")
        for n, pointer in enumerate(pointers):
            slot = self.fresh(f"getelementptr ptr, ptr {table}, i64 {n}")
            self.do(f"store ptr {pointer}, ptr {slot}")
        return table

    def call_kernel(
        self, callee: str, pointers: Sequence[str], workspace: str, threads: str
    ) -> None:
        """Calls a function of the kind that `codegen.cpu` describes."""
        self.do(f"call void {callee}(ptr {self.table(pointers)}, ptr {workspace}, i32 {threads})")

    def read(self, buffer: object, instruction: str) -> str:
        seen = self._read.setdefault(buffer, {})
        if instruction not in seen:
            seen[instruction] = self.fresh(instruction)
        return seen[instruction]

    def write(self, buffer: object, instruction: str) -> None:
        self._read.pop(buffer, None)
        self.do(instruction)

    def start(self, label: str) -> None:
        self._scopes[-1].body.append(f"{label}:")
        self.block = label
        self.forget_reads()

    def forget_reads(self) -> None:
        self._read.clear()

    @contextmanager
    def scope(self) -> Iterator[None]:
        """A region whose values are unknown outside it."""
        self._scopes.append(_Scope())
        yield
        inner = self._scopes.pop()
        self._scopes[-1].body += inner.head + inner.body

    @contextmanager
    def loop(self, start: str, stop: str) -> Iterator[str]:
        """A loop over an i64 range, which may be empty. Gives the counter."""
        body, latch, done = self.name("loop"), self.name("next"), self.name("done")
        counter, following = self.name(), self.name()
        if start.isdecimal() and stop.isdecimal() and int(start) < int(stop):
            self.do(f"br label %{body}")
        else:
            entered = self.fresh(f"icmp slt i64 {start}, {stop}")
            self.do(f"br i1 {entered}, label %{body}, label %{done}")
        before = self.block
        self.start(body)
        self.do(f"{counter} = phi i64 [{start}, %{before}], [{following}, %{latch}]")
        with self.scope():
            yield counter
        self.do(f"br label %{latch}")
        self.start(latch)
        self.do(f"{following} = add nsw i64 {counter}, 1")
        again = self.fresh(f"icmp ne i64 {following}, {stop}")
        self.do(f"br i1 {again}, label %{body}, label %{done}")
        self.start(done)

    def choose(
        self, condition: Operand, *arms: Callable[[], Sequence[Operand] | None]
    ) -> list[Operand]:
        """Runs the first arm if `condition` holds and else the second; gives that arm's values."""
        labels, done = [self.name("then"), self.name("else")], self.name("done")
        self.do(f"br {condition}, label %{labels[0]}, label %{labels[1]}")
        ends = []
        for label, arm in zip(labels, arms):
            self.start(label)
            with self.scope():
                ends.append((arm() or (), self.block))
            self.do(f"br label %{done}")
        self.start(done)
        (then, a_block), (otherwise, b_block) = ends
        return [
            a._replace(ref=self.fresh(f"phi {a.type} [{a.ref}, %{a_block}], [{b.ref}, %{b_block}]"))
            for a, b in zip(then, otherwise)
        ]

    def repeat(
        self, first: Sequence[Operand], step: Callable[..., tuple[Sequence[Operand], Operand]]
    ) -> Sequence[Operand]:
        """Applies `step`, which gives the next values and whether to go on, at least once."""
        slots, body, done = (
            [self.slot(x.type) for x in first],
            self.name("repeat"),
            self.name("done"),
        )

        def store(values: Sequence[Operand]) -> None:
            for value, slot in zip(values, slots):
                self.do(f"store {value}, ptr {slot}")

        store(first)
        self.do(f"br label %{body}")
        self.start(body)
        loaded = (
            x._replace(ref=self.fresh(f"load {x.type}, ptr {s}")) for x, s in zip(first, slots)
        )
        values, again = step(*loaded)
        store(values)
        self.do(f"br {again}, label %{body}, label %{done}")
        self.start(done)
        return values

    def any_lane(self, condition: Operand) -> Operand:
        if condition.lanes == 1:
            return condition
        function = f"llvm.vector.reduce.or.{mangled(DType.BOOL, condition.lanes)}"
        return Operand(self.pure(self.call("i1", function, [str(condition)])), DType.BOOL)

    def call(self, result: str, function: str, arguments: Sequence[str]) -> str:
        """The text of a call, whose function gets declared. Arguments start with their types."""
        if function not in self.declarations:
            types = [match[0] for a in arguments if (match := _LEADING_TYPE.match(a))]
            self.declarations[function] = f"declare {result} @{function}({', '.join(types)})"
        return f"call {result} @{function}({', '.join(arguments)})"

    def spread(self, value: Operand, lanes: int) -> Operand:
        """A scalar in every lane; a vector as it is."""
        if value.lanes == lanes:
            return value
        if not value.ref.startswith("%"):
            return Operand(f"splat ({value})", value.dtype, lanes)
        vector = type_of(value.dtype, lanes)
        first = self.pure(f"insertelement {vector} poison, {value}, i32 0")
        mask = f"<{lanes} x i32> zeroinitializer"
        ref = self.pure(f"shufflevector {vector} {first}, {vector} poison, {mask}")
        return Operand(ref, value.dtype, lanes)

    def matched(self, *values: Operand) -> list[Operand]:
        lanes = max([value.lanes for value in values])
        return [self.spread(value, lanes) for value in values]

    def binary(self, opcode: str, a: Operand, b: Operand) -> Operand:
        a, b = self.matched(a, b)
        dtype = DType.BOOL if "cmp" in opcode else a.dtype
        return Operand(self.pure(f"{opcode} {a}, {b.ref}"), dtype, a.lanes)

    def select(self, condition: Operand, a: Operand, b: Operand) -> Operand:
        condition, a, b = self.matched(condition, a, b)
        return Operand(self.pure(f"select {condition}, {a}, {b}"), a.dtype, a.lanes)

    def convert(self, opcode: str, a: Operand, dtype: DType) -> Operand:
        return Operand(self.pure(f"{opcode} {a} to {type_of(dtype, a.lanes)}"), dtype, a.lanes)

    def intrinsic(self, name: str, *operands: Operand) -> Operand:
        """An intrinsic whose operands and result all have one type."""
        values = self.matched(*operands)
        a = values[0]
        function = f"llvm.{name}.{mangled(a.dtype, a.lanes)}"
        return Operand(
            self.pure(self.call(a.type, function, [*map(str, values)])), a.dtype, a.lanes
        )

    def shuffle(self, a: Operand, b: Operand, picks: Sequence[int]) -> Operand:
        ref = self.pure(f"shufflevector {a}, {b}, {constants(picks, DType.INT32)}")
        return Operand(ref, a.dtype, len(picks))

    def vector(self, elements: Sequence[Operand]) -> Operand:
        vector = Operand("poison", elements[0].dtype, len(elements))
        for lane, element in enumerate(elements):
            ref = self.pure(f"insertelement {vector}, {element}, i32 {lane}")
            vector = vector._replace(ref=ref)
        return vector

    def picked(self, vector: Operand, lanes: Sequence[int]) -> Operand:
        """Some lanes of a vector; a scalar if it is just one."""
        if list(lanes) == list(range(vector.lanes)):
            return vector
        if len(lanes) > 1:
            return self.shuffle(vector, vector, lanes)
        return Operand(self.pure(f"extractelement {vector}, i32 {lanes[0]}"), vector.dtype)
