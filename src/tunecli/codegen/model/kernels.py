"""Compiles the kernel of one layer, through the cache on disk."""

import hashlib
from dataclasses import replace

from tunecli import cache
from tunecli.codegen import cpu
from tunecli.codegen.build import KernelSpec, Module, build
from tunecli.codegen.cached import cached_object_code, schedule_key
from tunecli.codegen.model.program import CompiledPacker, LayerKernel
from tunecli.codegen.model.specialised import specialised_program
from tunecli.dag.aliasing import in_place_pairs
from tunecli.dag.graph import Dag
from tunecli.lower.program import Function, Program
from tunecli.records.record import Candidate
from tunecli.target.cpu import Cpu
from tunecli.target.gpu import Gpu


def layer_kernel(dag: Dag, candidate: Candidate, target: Cpu | Gpu) -> LayerKernel:
    """A process that calls this ahead of time fills the cache for all others."""

    def compiled() -> LayerKernel:
        kernel = lowered_kernel(dag, candidate, target)
        assert kernel.lowered
        return replace(kernel, compiled=Module((kernel.lowered,), target).compiled(), lowered=None)

    return cache.get_or_make(schedule_key("layer", dag, candidate, target), compiled)


def lowered_kernel(
    dag: Dag, candidate: Candidate, target: Cpu | Gpu, here: Cpu | None = None
) -> LayerKernel:
    """The packers are compiled for the CPU `here`, if that is given. They write the same bytes on
    any, since lowering has settled the order."""
    symbol = f"layer_{schedule_key('layer', dag, candidate, target)[:20]}"
    if isinstance(target, Gpu):
        (program,) = build([KernelSpec(dag.general, candidate, symbol)], target).programs
    else:
        program = specialised_program(dag, candidate, symbol, target)
    alone = replace(program, packers={})
    compiled = Module((alone,), target).without_code()
    if isinstance(target, Gpu):
        return LayerKernel(compiled, {}, frozenset(), alone)
    packers = {n: _packer(function, here or target) for n, function in program.packers.items()}
    return LayerKernel(compiled, packers, in_place_pairs(dag.general), alone)


def _packer(function: Function, target: Cpu) -> CompiledPacker:
    def text(symbol: str) -> str:
        alone = Program(symbol, function.parameters, 1, (replace(function, name=symbol),))
        return cpu.module_text([alone], (), target)

    unnamed = text("packer")
    symbol = f"packer_{hashlib.sha256(unnamed.encode()).hexdigest()[:20]}"
    code = cached_object_code(unnamed.replace("@packer", f"@{symbol}"), target)
    return CompiledPacker(symbol, code, function.parameters[1].bytes)
