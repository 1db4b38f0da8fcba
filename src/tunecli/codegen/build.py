"""Compiles a lowered program. LLVM only promotes registers and selects instructions."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

from tunecli.codegen.cpu import CpuModule, Workspace
from tunecli.lower.program import Program
from tunecli.target.cpu import Cpu


@dataclass(frozen=True)
class Packer:
    symbol: str
    bytes: int


@dataclass(frozen=True)
class Binary:
    """An object file, and what it takes to call it. `packers` is keyed by input position."""

    code: bytes
    symbol: str
    packers: dict[int, Packer]
    workspace: Workspace
    libraries: tuple[str, ...] = ()


def build(program: Program, cpu: Cpu) -> Binary:
    module = CpuModule(program, cpu)
    packers = {n: Packer(f.name, f.parameters[1].bytes) for n, f in program.packers.items()}
    code = object_code(module.text, cpu)
    return Binary(code, program.main.name, packers, module.workspace, program.libraries)


@lru_cache(maxsize=32)  # Schedules that differ may still come to the same text.
def object_code(text: str, cpu: Cpu) -> bytes:
    with optimised(text, _target_machine(cpu)) as module:
        return bytes(_target_machine(cpu).emit_object(module))


def assembly(text: str, cpu: Cpu) -> str:
    with optimised(text, _target_machine(cpu)) as module:
        return str(_target_machine(cpu).emit_assembly(module))


def optimised(text: str, machine: Any) -> Any:
    """The module of `text`, with its variables in registers."""
    import llvmlite.binding as llvm

    # A context of its own, or LLVM would keep every constant of every module.
    module = llvm.parse_assembly(text, llvm.create_context())
    module.data_layout = str(machine.target_data)
    module.verify()
    with llvm.create_new_module_pass_manager() as passes:
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        with llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()) as builder:
            passes.run(module, builder)
    return module


@cache
def _target_machine(cpu: Cpu) -> Any:
    import llvmlite.binding as llvm

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(cpu.triple).create_target_machine(
        cpu=cpu.name, features=cpu.features, opt=2, reloc="pic", codemodel="small"
    )
