"""The listings in the page on the architecture are what the compiler gives today."""

import re

from support import ROOT
from tunecli.codegen.build import KernelSpec
from tunecli.codegen.listing import listing
from tunecli.frontend.loader import load_workloads
from tunecli.records.steps import replay, sentences
from tunecli.schedule.printer import format_loops
from tunecli.target.cpu import cpu_for
from tunecli.target.target import parse_target


def test_the_listings_are_real(tmp_path):
    page = (ROOT / "docs" / "architecture.md").read_text()
    source, steps, loops, first, last, llvm, asm, _ = re.findall(r"(?s)```\w+\n(.*?)\n```", page)
    (tmp_path / "small.py").write_text(source)
    (workload,) = load_workloads(str(tmp_path / "small.py"))
    small = workload.define().template.default
    kernel = KernelSpec(small.dag, small.schedule, "compute")
    cpu = cpu_for(parse_target("llvm -mtriple=x86_64-linux-gnu -mcpu=haswell"))
    said = sentences(small.schedule.steps, small.dag)
    assert [line.split("  ")[-1].strip() for line in steps.splitlines()] == said
    assert loops == format_loops(replay(small.dag, small.schedule.steps))
    passes = listing(kernel, cpu, "passes")
    assert passes.startswith(first) and f"\n\n{last}\n\n" in passes
    assert all(f"`{name}`" in page for name in re.findall(r"# \d+\. (\w+)", passes)[1:])
    assert llvm in listing(kernel, cpu, "llvm")
    # Registers and addressing vary with LLVM's version.
    assert set(re.findall(r" v[a-z]\w+", asm)) <= {
        f" {x}" for x in listing(kernel, cpu, "asm").split()
    }
