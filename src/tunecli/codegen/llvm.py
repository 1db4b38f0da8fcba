"""Compiles LLVM IR. LLVM only promotes registers and selects instructions."""

from collections.abc import Container, Sequence
from functools import cache, lru_cache
from typing import Any

from tunecli.target.cpu import Cpu
from tunecli.target.gpu import Gpu

NVPTX = "nvptx64-nvidia-cuda"


@lru_cache(maxsize=64)  # Schedules that differ often have the same packers.
def object_code(text: str, cpu: Cpu) -> bytes:
    with _optimised(text, _target_machine(cpu)) as module:
        return bytes(_target_machine(cpu).emit_object(module))


def linked_text(texts: Sequence[str], public: Container[str]) -> str:
    """One module of several, whose functions keep their own attributes. Only the `public` ones
    can be called from outside it. Internal names may repeat from one text to the next."""
    import llvmlite.binding as llvm

    context = llvm.create_context()
    module, *others = (llvm.parse_assembly(text, context) for text in texts)
    for other in others:
        module.link_in(other)
    for function in module.functions:
        if not function.is_declaration and function.name not in public:
            function.linkage = "internal"
    return str(module)


def assembly(text: str, target: Cpu | Gpu, comments: bool = False) -> str:
    """For a GPU, this is PTX. LLVM's `comments` point out loops and spills."""
    machine = _target_machine(target)
    machine.set_asm_verbosity(comments)
    with _optimised(text, machine) as module:
        return str(machine.emit_assembly(module))


def _optimised(text: str, machine: Any) -> Any:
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
def _target_machine(target: Cpu | Gpu) -> Any:
    import llvmlite.binding as llvm

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    if isinstance(target, Gpu):
        return llvm.Target.from_triple(NVPTX).create_target_machine(cpu=target.name, opt=2)
    return llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.name, features=target.features, opt=2, reloc="pic", codemodel="small"
    )
