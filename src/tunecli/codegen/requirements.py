"""Emits the checks that make a function return early."""

from collections.abc import Iterable

from tunecli.codegen.builder import Builder, constant
from tunecli.codegen.indexing import Indexing
from tunecli.dag.operation import Requirement
from tunecli.ir.dtype import DType


def return_unless_met(sizes: Indexing, requirements: Iterable[Requirement], result: str) -> None:
    builder, zero = sizes.builder, constant(0, DType.INT64)
    for requirement in requirements:
        fails = builder.binary("icmp sge", sizes.value(requirement.excess), zero)
        for length in requirement.lengths:
            is_read = builder.binary("icmp sgt", sizes.value(length), zero)
            fails = builder.binary("and", fails, is_read)
        return_if(builder, fails.ref, result)


def return_if(builder: Builder, condition: str, result: str) -> None:
    failed, fine = builder.name("failed"), builder.name("fine")
    builder.do(f"br i1 {condition}, label %{failed}, label %{fine}")
    builder.start(failed)
    builder.do(f"ret {result}")
    builder.start(fine)
