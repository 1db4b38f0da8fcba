"""Reads what the regions of a kernel were compiled to, from its x86 or AArch64 assembly.

Each instruction is given its region's number as a line number. Such debug information comes out in
the assembly, and does not change the code.
"""

import re
from collections import defaultdict

from tunecli.analysis.cpu.regions import MARK_LINE, MarkedKernel, Region
from tunecli.analysis.findings import Instructions
from tunecli.codegen.llvm import assembly
from tunecli.intrinsics.table import INTRINSICS
from tunecli.ir.expr import Call, walk
from tunecli.ir.stmt import Store
from tunecli.ir.visit import expressions_in, statements_in
from tunecli.target.cpu import Cpu

_DEBUG_HEADER = """
!llvm.dbg.cu = !{!0}
!llvm.module.flags = !{!2}
!0 = distinct !DICompileUnit(language: DW_LANG_C, file: !1, emissionKind: LineTablesOnly)
!1 = !DIFile(filename: "regions", directory: "")
!2 = !{i32 2, !"Debug Info Version", i32 3}
!3 = !DISubroutineType(types: !{})"""
_SUBPROGRAM = 'distinct !DISubprogram(name: "f", type: !3, unit: !0, spFlags: DISPFlagDefinition)'

_LINE_NUMBER = re.compile(r"\s+\.loc\s+\d+\s+([1-9]\d*)")
# LLVM's comments name each block, and the innermost loop that has it.
_BLOCK = re.compile(r"\.?L(BB\d+_\d+):|(?:#|//|;) %bb\.")
_LOOP = re.compile(r"in Loop: Header=(\w+)|This (Inner )?Loop Header")
_INSTRUCTION = re.compile(r"\t[a-z{]")
_VECTOR_BITS = {512: r"%zmm", 256: r"%ymm", 128: r"%xmm|\b[vq]\d+\b"}
_FMA = re.compile(r"\t(vfn?m(add|sub)|fml[as]|fn?m(add|sub))")
_GATHER = re.compile(r"\tvp?gather|\tv?(insertps|pinsr[bwdq]|movhp[sd])\t.*\(|\tld1\t.*\}\[")
_SPILL = re.compile(r"(%[xyz]mm|\b[qds]\d+\b).*(Spill|Reload)$")
_OTHERS = {
    "masks": re.compile(r"maskmov|\{%k"),
    "divisions": re.compile(r"\t(v?(div|sqrt)[ps][sd]|fdiv|fsqrt)"),
    "shuffles": re.compile(r"\t(v?(p?shuf|p?unpck|perm)|zip|uzp|trn|tbl)"),
    "prefetches": re.compile(r"\t(prefetch|prfm)"),
    "streaming stores": re.compile(r"\t(v?movnt|stnp)"),
}


def instructions_by_region(marked: MarkedKernel, cpu: Cpu) -> dict[int, Instructions]:
    """By the position of each region that has any left."""
    loops: defaultdict[int, defaultdict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    number, label, loop, innermost = 0, "", "", set[str]()
    for line in assembly(_with_line_numbers(marked.text), cpu, comments=True).splitlines():
        if found := _BLOCK.match(line):
            label, loop = found[1], ""
        if found := _LOOP.search(line):
            loop = found[1] or label
            innermost.update([label] if found[2] else ())
        elif found := _LINE_NUMBER.match(line):
            number = int(found[1])
        elif _INSTRUCTION.match(line):
            loops[number - 1][loop].append(line)
    # What leads into a region's loop, or follows it, lies in the loop around, and is left out.
    code = {}
    for n, region in enumerate(marked.regions):
        if own := loops.get(n):
            inner = [lines for name, lines in own.items() if name in innermost]
            code[n] = _summary(region, max(inner or own.values(), key=len))
    return code


def _with_line_numbers(text: str) -> str:
    """What comes before a function's first mark gets a number that no region has."""
    lines, scopes = [], list[str]()
    number = outside = len(MARK_LINE.findall(text)) + 1
    for line in text.splitlines():
        if line.startswith("define "):
            scopes.append(f"!{len(scopes) + 4}")
            line, number = f"{line.removesuffix('{')}!dbg {scopes[-1]} {{", outside
        elif mark := MARK_LINE.match(line):
            line, number = "", int(mark[1])
        elif line.startswith("  "):
            line += f", !dbg !DILocation(line: {number}, scope: {scopes[-1]})"
        lines.append(line)
    return "\n".join([*lines, _DEBUG_HEADER, *(f"{scope} = {_SUBPROGRAM}" for scope in scopes)])


def _summary(region: Region, lines: list[str]) -> Instructions:
    text = "\n".join(lines)
    is_vector = any(isinstance(x, Store) and x.lanes > 1 for x in statements_in(region.body))
    widths = (bits for bits, registers in _VECTOR_BITS.items() if re.search(registers, text))
    calls = (x.intrinsic for x in walk(expressions_in(region.body)) if isinstance(x, Call))
    return Instructions(
        count=len(lines),
        vector_bits=next(widths, 0) if is_vector else 0,
        fma=bool(_FMA.search(text)),
        intrinsics=[name for name in dict.fromkeys(calls) if INTRINSICS[name].computes],
        gathers=sum(bool(_GATHER.match(line)) for line in lines),
        spills=sum(bool(_SPILL.search(line)) for line in lines),
        others=[name for name, pattern in _OTHERS.items() if pattern.search(text)],
    )
