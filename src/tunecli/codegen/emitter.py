"""Emits the statements and expressions of one function. What a parallel loop means is left open."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeGuard, assert_never

from tunecli.codegen import arithmetic
from tunecli.codegen.builder import Builder, Value, constant
from tunecli.codegen.dots import dot_product
from tunecli.codegen.indexing import Indexing
from tunecli.codegen.memory import Memory
from tunecli.ir.buffer import Buffer
from tunecli.ir.expr import (
    FUSED_ADD,
    Binary,
    Cast,
    Const,
    Expr,
    Load,
    Select,
    Unary,
    children,
    loads,
    walk,
)
from tunecli.ir.index import ZERO, Index, Var
from tunecli.ir.simplify import negative_part
from tunecli.ir.stmt import Allocate, Block, Call, For, If, LoopKind, Stmt, Store
from tunecli.target.dots import NO_DOTS, Dots

# The values of the nodes met so far under one mask, by node identity.
Known = dict[int, Value]
# Below this depth operands are emitted from the leaves up, to stay within Python's recursion limit.
_DEEPEST_RECURSION = 48


class Emitter:
    """Inside a vector loop, a value is a vector only if its lanes differ, and a condition whose
    lanes differ becomes a mask on the loads and stores under it."""

    def __init__(
        self,
        builder: Builder,
        pointers: dict[Buffer, str],
        parallel: Callable[[Emitter, For], None] | None,
        alignment: int = 1,
        dots: Dots = NO_DOTS,
    ) -> None:
        self.builder, self._dots = builder, dots
        self.indexing = Indexing(builder)
        self.memory = Memory(builder, self.indexing, pointers, alignment)
        self._parallel, self._depth = parallel, 0

    def statement(self, statement: Stmt, mask: Value | None = None) -> None:
        match statement:
            case Store(targets, values, prefetches):
                for element in prefetches:
                    self.memory.prefetch(element)
                known: Known = {}
                results = [self.expression(value, mask, known) for value in values]
                for target, result in zip(targets, results):
                    (index,) = target.indices
                    assert isinstance(index, Index)
                    self.memory.store(target.buffer, index, result, mask)
            case For(var, body, LoopKind.VECTOR):
                self.indexing.lane = var
                self.statement(body)
                self.indexing.lane = None
            case For(kind=LoopKind.PARALLEL) if self._parallel:
                self._parallel(self, statement)
            case For():
                self.loop(statement, "0", self.stop(statement).ref)
            case If():
                self._conditional(statement, mask)
            case Block(body):
                for inner in body:
                    self.statement(inner, mask)
            case Allocate(buffers, body):
                self.statement(body, mask)
                self.memory.release(buffers)
            case Call(_, function, arguments):
                given = [
                    f"ptr {self.memory.address(x)}"
                    if isinstance(x, Load)
                    else str(self.expression(x, None, {}))
                    for x in arguments
                ]
                self.builder.do(self.builder.call("void", function, given))
                self.builder.forget_reads()
            case _:
                raise AssertionError(f"a {type(statement).__name__} has no meaning here")

    def stop(self, loop: For) -> Value:
        return self.indexing.value(loop.stop or Index.of(loop.var.extent))

    def loop(self, loop: For, start: str, stop: str) -> None:
        with self.builder.loop(start, stop) as counter:
            self.indexing.counters[loop.var] = (counter, self.builder.depth)
            self.statement(loop.body)
            del self.indexing.counters[loop.var]

    def _conditional(self, statement: If, mask: Value | None) -> None:
        condition = self.expression(statement.condition, mask, {})
        body, otherwise = statement.body, statement.otherwise
        if condition.lanes > 1:
            for arm, arm_mask in zip((body, otherwise), self._masks(condition, mask)):
                self.statement(arm, arm_mask)
        else:
            self.builder.choose(
                condition,
                lambda: self.statement(body, mask),
                lambda: self.statement(otherwise, mask),
            )

    def expression(self, node: Expr, mask: Value | None, known: Known) -> Value:
        if id(node) not in known:
            self._depth += 1
            if self._depth % _DEEPEST_RECURSION == 0:
                for operand in walk([node], self._always_evaluated)[:-1]:
                    self.expression(operand, mask, known)
            known[id(node)] = self._value(node, mask, known)
            self._depth -= 1
        return known[id(node)]

    def _always_evaluated(self, node: Expr) -> tuple[Expr, ...]:
        if isinstance(node, Select) and not all(map(self._is_safe, loads([node]))):
            return (node.condition,)
        return () if isinstance(node, Load) else children(node)

    def _value(self, node: Expr, mask: Value | None, known: Known) -> Value:
        builder = self.builder

        def value(operand: Expr) -> Value:
            return self.expression(operand, mask, known)

        match node:
            case Load():
                return self._load(node, mask, known)
            case Const(number, dtype):
                return constant(number, dtype)
            case Var() | Index():
                return arithmetic.convert(builder, self.indexing.value(Index.of(node)), node.dtype)
            case Binary() if index := negative_part(node):
                narrow = self.indexing.value(index)
                return builder.binary("icmp slt", narrow, constant(0, narrow.dtype))
            case Binary("pow", a, Const(y)) if power := arithmetic.small_power(
                builder, value(a), y
            ):
                return power
            case Binary(op, total, Binary("mul", a, b)) if op == FUSED_ADD:
                return builder.intrinsic("fmuladd", value(a), value(b), value(total))
            case Binary() if not mask and (
                dot := dot_product(node, self._dots, self.memory, value)
            ):
                return dot
            case Binary(op, a, b):
                return arithmetic.binary(builder, op, value(a), value(b))
            case Unary(op, a):
                return arithmetic.unary(builder, op, value(a))
            case Cast(a, dtype):
                source = self.indexing.value(a) if isinstance(a, Index) else value(a)
                return arithmetic.convert(builder, source, dtype)
            case Select():
                return self._select(node, mask, known)
        assert_never(node)

    def _load(self, load: Load, mask: Value | None, known: Known) -> Value:
        (address,) = load.indices
        extra = None
        while not isinstance(address, Index):
            term, address = (address.b, address.a) if _is_sum(address) else (address, ZERO)
            value = self.expression(term, mask, known)
            extra = self.builder.binary("add", extra, value) if extra else value
        return self.memory.load(load.buffer, address, extra, None if self._is_safe(load) else mask)

    def _select(self, node: Select, mask: Value | None, known: Known) -> Value:
        builder, arms = self.builder, (node.then, node.otherwise)
        condition = self.expression(node.condition, mask, known)
        if all(self._is_safe(load) or id(load) in known for load in loads(arms)):
            return builder.select(condition, *(self.expression(arm, mask, known) for arm in arms))
        if condition.lanes > 1:
            masks = self._masks(condition, mask)
            return builder.select(
                condition, *(self.expression(arm, m, dict(known)) for arm, m in zip(arms, masks))
            )
        lanes = self.indexing.lane.extent if self.indexing.lane else 1
        (result,) = builder.choose(
            condition,
            lambda: [builder.spread(self.expression(node.then, mask, dict(known)), lanes)],
            lambda: [builder.spread(self.expression(node.otherwise, mask, dict(known)), lanes)],
        )
        return result

    def _is_safe(self, load: Load) -> bool:
        """Whether a load does no harm even where its value is not wanted."""
        (index,) = load.indices
        return isinstance(index, Index) and index.low >= 0 and index.high < load.buffer.size

    def _masks(self, condition: Value, mask: Value | None) -> list[Value]:
        both = [condition, arithmetic.unary(self.builder, "not", condition)]
        return [self.builder.binary("and", mask, side) for side in both] if mask else both


def _is_sum(node: Expr) -> TypeGuard[Binary]:
    return isinstance(node, Binary) and node.op == "add"
