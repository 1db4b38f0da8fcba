"""The verifier names the pass after which the IR is wrong, and what is wrong."""

from dataclasses import replace

import pytest

from support import matmul, module
from tunecli.dag.tensor import dag_of
from tunecli.ir.buffer import Buffer, Scope
from tunecli.ir.dtype import DType
from tunecli.ir.expr import Call, Const, Load, binary
from tunecli.ir.index import ZERO, Index, Var
from tunecli.ir.simplify import is_negative
from tunecli.ir.stmt import Allocate, Barrier, For, If, LoopKind, Store
from tunecli.lower import unroll
from tunecli.lower.program import Function, Program
from tunecli.lower.verifier import InvalidIr, verify
from tunecli.schedule.loops import Annotation
from tunecli.target.gpu import typical_gpu

X, Y = (Buffer(name, (8,), DType.FLOAT32) for name in "XY")
SCRATCH, LOCAL, REGISTERS = (
    Buffer("T", (8,), DType.FLOAT32, scope) for scope in (Scope.GLOBAL, Scope.LOCAL, Scope.REGISTER)
)
N, M = Var("n", 8), Var("m", 8)
ONE, INTEGER = Const(1.0, DType.FLOAT32), Const(1, DType.INT32)


def put(buffer=Y, value=ONE, at=ZERO):
    return Store((Load(buffer, (at,)),), (value,))


def check(body):
    verify("a_pass", Program("f", (X, Y), 1, (Function("f", (X, Y), body),)))


def test_a_right_program_passes():
    inner = Allocate((LOCAL,), put(LOCAL, Load(X, (Index.of(N),))))
    check(Allocate((SCRATCH,), For(N, inner, LoopKind.PARALLEL)))


@pytest.mark.parametrize(
    ("body", "fault"),
    [
        (put(at=Index.of(N)), "uses n outside its loop"),
        (put(SCRATCH), "not allocated"),
        (put(X), "X is an input"),
        (put(value=INTEGER), "Y is given another type"),
        (put(value=binary("add", ONE, INTEGER)), "applies add to float32 and int32"),
        (put(value=binary("shl", ONE, ONE)), "applies shl"),
        (put(value=Load(X, (ZERO, ZERO))), "2 indices for 1 dimensions"),
        (put(value=Call("fly", (), DType.FLOAT32)), "calls no row"),
        (put(value=Call("pmaddwd", (ONE,) * 3, DType.FLOAT32)), "int32, int16, int16"),
        (If(ONE, put()), "is not a condition"),
        (For(N, For(N, put())), "counts two nested loops"),
        (For(N, For(M, put()), LoopKind.VECTOR), "inside a vector loop"),
        (For(N, Allocate((LOCAL,), put()), LoopKind.VECTOR), "all lanes would share"),
        (For(N, For(M, put(), LoopKind.PARALLEL), LoopKind.PARALLEL), "inside a parallel loop"),
        (For(N, Allocate((SCRATCH,), put()), LoopKind.PARALLEL), "allocated by each thread"),
        (
            Allocate((LOCAL,), For(N, put(LOCAL), LoopKind.PARALLEL)),
            "not allocated for this thread",
        ),
        (Allocate((REGISTERS,), For(N, put(REGISTERS, at=Index.of(N)))), "is not unrolled"),
    ],
)
def test_a_fault_is_named(body, fault):
    with pytest.raises(InvalidIr, match=f"after a_pass, in f: .*{fault}"):
        check(body)


def test_a_barrier_that_only_some_threads_reach():
    (program,) = module(dag_of(matmul()), [["AN", 2, 0, 6]], target=typical_gpu(80)).programs
    first = is_negative(program.functions[0].launch.index(Annotation.THREAD_X) - 1)
    with pytest.raises(InvalidIr, match="only some threads"):
        verify("a_pass", program.mapped(lambda f: replace(f, body=If(first, Barrier()))))


def test_a_broken_pass_is_named_in_a_build(monkeypatch):
    monkeypatch.setattr(unroll, "with_operands", lambda statement, operands: statement)
    with pytest.raises(InvalidIr, match=r"after unroll, in kernel: .* outside its loop"):
        module(dag_of(matmul()), [["AN", 2, 0, 1]])
