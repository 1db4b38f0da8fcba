"""Statements as Python-like text, for people to read."""

from collections.abc import Iterator
from typing import assert_never

from tunecli.ir.buffer import Buffer, Digit, Scope
from tunecli.ir.expr import Load
from tunecli.ir.printer import PRODUCT, format_expr, format_length, format_lengths
from tunecli.ir.stmt import (
    NOTHING,
    Allocate,
    Barrier,
    Block,
    Collective,
    Evaluate,
    For,
    If,
    Let,
    LibraryCall,
    LoopKind,
    Stmt,
    Store,
    While,
)


def format_stmt(statement: Stmt) -> str:
    return "\n".join(_lines(statement, ""))


def _declaration(buffer: Buffer) -> str:
    place = {Scope.REGISTER: "registers", Scope.SHARED: "shared"}.get(buffer.scope, "scratch")
    text = f"{place} {buffer.name}: {buffer.dtype}{format_lengths(buffer.lengths)}"
    if buffer.layout is None:
        return text
    strides = (format_length(stride, PRODUCT) for stride in buffer.layout.strides)
    digits = zip(map(_format_digit, buffer.layout.digits), strides)
    return f"{text} at {' + '.join(f'{digit} * {stride}' for digit, stride in digits)}"


def _format_digit(digit: Digit) -> str:
    text = _format_quotient(digit)
    if digit.swizzle:
        text = f"({text} + {_format_quotient(digit.swizzle)})"
    return text if digit.top else f"{text} % {digit.radix}"


def _format_quotient(digit: Digit) -> str:
    return f"d{digit.dimension}" + (f" // {digit.divisor}" if digit.divisor > 1 else "")


def _lines(statement: Stmt, indent: str) -> Iterator[str]:
    match statement:
        case Evaluate(call):
            yield indent + format_expr(call)
        case Store(targets, values):
            left, right = (", ".join(map(format_expr, side)) for side in (targets, values))
            yield f"{indent}{left} = {right}"
        case For(var, body, kind, stop):
            prefix = "" if kind is LoopKind.SERIAL else f"{kind} "
            yield f"{indent}{prefix}for {var.name} in range({format_length(stop or var.length)}):"
            yield from _lines(body, indent + "  ")
        case While(condition, body):
            yield f"{indent}while {format_expr(condition)}:"
            yield from _lines(body, indent + "  ")
        case Let(var, value, body):
            yield f"{indent}let {var.name} = {format_expr(value)}"
            yield from _lines(body, indent)
        case Block(body):
            for inner in body:
                yield from _lines(inner, indent)
        case If(condition, body, otherwise):
            yield f"{indent}if {format_expr(condition)}:"
            yield from _lines(body, indent + "  ")
            if otherwise is not NOTHING:
                yield f"{indent}else:"
                yield from _lines(otherwise, indent + "  ")
        case Allocate(buffers, body):
            yield from (indent + _declaration(buffer) for buffer in buffers)
            yield from _lines(body, indent)
        case Collective(body):
            yield f"{indent}all threads:"
            yield from _lines(body, indent + "  ")
        case LibraryCall(_, function, arguments):
            listed = (("&" if isinstance(x, Load) else "") + format_expr(x) for x in arguments)
            yield f"{indent}{function}({', '.join(listed)})"
        case Barrier():
            yield f"{indent}barrier"
        case _:
            assert_never(statement)
