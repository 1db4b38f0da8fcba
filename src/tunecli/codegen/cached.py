"""Compiles through the cache on disk. Only a miss imports the compiler."""

from dataclasses import asdict

import llvmlite

from tunecli import cache
from tunecli.codegen import llvm
from tunecli.codegen.compiled import Compiled
from tunecli.dag.graph import Dag
from tunecli.dag.serial import dag_to_json
from tunecli.records.record import Candidate
from tunecli.target.cpu import Cpu
from tunecli.target.gpu import Gpu


def compiled_kernel(dag: Dag, candidate: Candidate, target: Cpu | Gpu) -> Compiled:
    def compiled() -> Compiled:
        from tunecli.codegen.build import KernelSpec, build

        return build([KernelSpec(dag, candidate)], target).compiled()

    return cache.get_or_make(schedule_key("kernel", dag, candidate, target), compiled)


def cached_object_code(text: str, target: Cpu) -> bytes:
    return cache.get_or_make(_code_key(target, text), lambda: llvm.object_code(text, target))


def schedule_key(kind: str, dag: Dag, candidate: Candidate, target: Cpu | Gpu) -> str:
    return _code_key(target, kind, dag_to_json(dag), candidate.steps, candidate.layout)


def _code_key(target: Cpu | Gpu, *parts: object) -> str:
    """llvmlite's version fixes that of its LLVM."""
    hardware = {k: sorted(x) if isinstance(x, frozenset) else x for k, x in asdict(target).items()}
    return cache.key_of("code", llvmlite.__version__, hardware, *parts)
