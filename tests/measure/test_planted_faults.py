"""The check catches each kind of fault that a compiler could have, when it is put there."""

from dataclasses import replace
from functools import cache

import pytest

from support import CPU, matmul, module
from tunecli import CheckError
from tunecli.dag.tensor import dag_of
from tunecli.ir.expr import Binary, Const, Load, binary, cast, loads, rewrite, select
from tunecli.ir.index import Index
from tunecli.ir.stmt import NOTHING, For, Store, block
from tunecli.ir.visit import map_bodies, statements_in
from tunecli.measure.cpu.runner import CpuRunner
from tunecli.reference.case import make_cases

DOT, RAGGED = (1, 65536, 1), (13, 20, 37)
TILED = [
    ["SP", 2, 0, 0, [4], 1],
    ["SP", 2, 2, 0, [8], 1],
    ["RE", 2, [0, 2, 4, 1, 3]],
    ["AN", 2, 4, 2],
]
DTYPES = ["float32", "float16", "int8"]


@cache
def prepared(size, dtype, seed):
    dag = dag_of(matmul(*size, dtype))
    runners = [CpuRunner(case, CPU) for case in make_cases(dag, seed)]
    return module(dag, TILED if size == RAGGED else []), runners


def verdict(size, dtype, fault, seed=0):
    """Why the program is rejected once `fault` has changed its body; None if it passes."""
    right, runners = prepared(size, dtype, seed)
    wrong = right.programs[0].mapped(lambda main: replace(main, body=fault(main)))
    binary = replace(right, programs=(wrong,)).compiled()
    try:
        for runner in runners:
            runner.check(binary)
    except CheckError as error:
        return str(error)
    return None


def changed(statement, rule):
    return rule(map_bodies(statement, lambda body: changed(body, rule)))


def stores(change):
    """A fault that changes each store."""
    return lambda main: changed(main.body, lambda s: change(s, main) if isinstance(s, Store) else s)


def dropping(term):
    def change(store, main):
        def rule(node):
            if not (isinstance(node, Binary) and node.op == "mul"):
                return node
            (index,) = loads([node])[0].indices
            return select(binary("eq", index, Index.of(term)), Const(0, node.dtype), node)

        return replace(store, values=rewrite(store.values, rule))

    return stores(change)


def skipped_tail(main):
    first = next(each for each in statements_in(main.body) if isinstance(each, For))
    return changed(
        main.body,
        lambda s: (
            replace(s, stop=Index.of(s.var.extent - 1))
            if getattr(s, "var", None) is first.var
            else s
        ),
    )


@stores
def off_by_one(store, main):
    def rule(node):
        moved = isinstance(node, Load) and node.buffer is main.parameters[0]
        return Load(node.buffer, (node.indices[0] + 1,)) if moved else node

    return replace(store, values=rewrite(store.values, rule))


def uninitialised(main):
    """The accumulator starts from what the output held, as one in memory would."""
    output = main.parameters[2]

    def change(store, _):
        stale = cast(Load(output, (Index.of(0),)), store.values[0].dtype)
        return replace(store, values=(stale,)) if isinstance(store.values[0], Const) else store

    return stores(change)(main)


def writing(parameter, position):
    def fault(main):
        buffer = main.parameters[parameter]
        at = Load(buffer, (Index.of(buffer.size if position is None else position),))
        source = Load(main.parameters[1], (Index.of(main.parameters[1].size),))
        return block([main.body, Store((at,), (source,))])

    return fault


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("size", [DOT, RAGGED])
def test_the_program_passes_as_it_is(size, dtype):
    assert verdict(size, dtype, lambda main: main.body) is None


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("seed", "term"), [(0, 0), (0, 65535), (1, 4096), (2, 31337), (3, 7)])
def test_one_term_in_65536_is_missed_by_no_seed(dtype, seed, term):
    assert "1 of 1 elements of C differ" in verdict(DOT, dtype, dropping(term), seed)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (skipped_tail, "37 of 481 elements of C differ"),
        (off_by_one, "elements of C differ"),
        (uninitialised, "elements of C differ"),
        (writing(2, None), "bytes past the end of C"),
        (writing(2, -1), "bytes before the start of C"),
        (writing(0, 5), "changed its input A"),
        (lambda main: NOTHING, "481 of 481 elements of C differ"),
    ],
)
def test_a_planted_fault_is_caught(fault, words, dtype):
    assert words in verdict(RAGGED, dtype, fault)
    assert verdict(RAGGED, dtype, lambda main: main.body) is None
