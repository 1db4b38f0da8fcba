"""On a CPU without the instruction, its calls go to a model of it, after Intel's description."""

import random
from dataclasses import replace

import pytest

from support import CPU, matmul, module
from tunecli import ops, te
from tunecli.choices import Chooser
from tunecli.codegen import llvm
from tunecli.dag.tensor import dag_of
from tunecli.measure.cpu.runner import CpuRunner
from tunecli.records.steps import steps_of
from tunecli.reference.case import make_case
from tunecli.search.cpu.space import CpuSpace

WITH_IT = replace(CPU, extensions=CPU.extensions | {"avx512bf16", "avx512vl"})


def model(lanes):
    """Each 32-bit lane adds the product of its upper halves, and then that of its lower."""
    floats, words, pairs = f"<{lanes} x float>", f"<{lanes} x i32>", f"<{2 * lanes} x i16>"
    lines = [f"define {floats} @model.{32 * lanes}({floats} %sum0, {pairs} %a, {pairs} %b) {{"]
    lines += [f"%{x}.words = bitcast {pairs} %{x} to {words}" for x in "ab"]
    for n, (operation, by) in enumerate([("and", -65536), ("shl", 16)]):
        for x in "ab":
            lines.append(f"%{x}{n}.bits = {operation} {words} %{x}.words, splat (i32 {by})")
            lines.append(f"%{x}{n} = bitcast {words} %{x}{n}.bits to {floats}")
        lines.append(f"%product{n} = fmul {floats} %a{n}, %b{n}")
        lines.append(f"%sum{n + 1} = fadd {floats} %sum{n}, %product{n}")
    return "\n".join([*lines, f"ret {floats} %sum2", "}"])


def uses_it_and_is_right(tensors, chooser, monkeypatch):
    def modelled(text, cpu, compile_text=llvm.object_code):
        lines = (x for x in text.splitlines() if not (x.startswith("declare") and "dpbf16ps" in x))
        text = "\n".join(lines).replace("llvm.x86.avx512bf16.dpbf16ps", "model")
        text = text.replace("x bfloat>", "x i16>")  # This CPU may have no way to pass bfloat.
        models = [model(n) for n in (4, 8, 16) if f"@model.{32 * n}" in text]
        return compile_text("\n".join([text, *models]), CPU)

    dag = dag_of(tensors)
    schedule = CpuSpace(dag, WITH_IT).derive(chooser)
    built = module(dag, steps_of(schedule.state), schedule.layout, WITH_IT)
    with monkeypatch.context() as patch:
        if "avx512bf16" not in CPU.extensions:
            patch.setattr(llvm, "object_code", modelled)
        CpuRunner(make_case(dag), CPU).check(built.compiled())
    return "dpbf16ps" in built.text


@pytest.mark.parametrize(("m", "k", "n", "packed"), [(12, 32, 48, True), (7, 4100, 37, False)])
def test_products_are_right(m, k, n, packed, monkeypatch):
    tensors = matmul(m, k, n, "bfloat16", packed)
    for chooser in (Chooser({"C parts": 1}), Chooser({"C parts": 1}, random.Random(0))):
        assert uses_it_and_is_right(tensors, chooser, monkeypatch)


def test_a_temporary_with_more_than_16_bits_is_not_rounded_for_it(monkeypatch):
    X, W = (te.placeholder((32, 32), "bfloat16", name=name) for name in "XW")
    assert uses_it_and_is_right([X, W, ops.dense(ops.transpose(X), W)], Chooser(), monkeypatch)
    assert not uses_it_and_is_right([X, W, ops.dense(ops.exp(X), W)], Chooser(), monkeypatch)
