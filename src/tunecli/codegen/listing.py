"""A kernel's code as text, at each stage of the compiler."""

from tunecli.codegen.build import KernelSpec, build
from tunecli.lower.program import Program
from tunecli.target.cpu import Cpu
from tunecli.target.gpu import Gpu


def listing(kernel: KernelSpec, target: Cpu | Gpu, form: str) -> str:
    """`form` is `llvm`, `asm`, `passes` for the loop IR after each pass, or `ir` for the last of
    those in which vectors are still loops."""
    after: dict[str, Program] = {}
    module = build([kernel], target, after.__setitem__)
    if form in ("llvm", "asm"):
        return module.text if form == "llvm" else module.assembly()
    if form == "ir":
        names = list(after)
        return str(after[names[names.index("vectorize") - 1]])
    parts, previous = [], ""
    for number, (name, program) in enumerate(after.items()):
        heading, text = f"# {number}. {name}", str(program)
        parts.append(f"{heading}: no change" if text == previous else f"{heading}\n{text}")
        previous = text
    return "\n\n".join(parts)
