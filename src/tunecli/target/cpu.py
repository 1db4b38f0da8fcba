"""The CPU that an `llvm` target names: what the compiler and the search need to know of it."""

from __future__ import annotations

from dataclasses import dataclass

from tunecli.errors import TargetError
from tunecli.target.host import Host, this_host
from tunecli.target.target import Target, suggestion

MOST_THREADS = 1024

# The x86 models that LLVM knows, by the widest vector extension that they have.
_X86_MODELS = {
    "sse2": "x86-64 x86-64-v2 core2 penryn nehalem corei7 westmere atom silvermont "
    "goldmont tremont",
    "avx": "sandybridge corei7-avx ivybridge core-avx-i btver2",
    "avx2": "x86-64-v3 haswell core-avx2 broadwell skylake alderlake raptorlake meteorlake "
    "arrowlake lunarlake sierraforest znver1 znver2 znver3",
    "avx512f": "x86-64-v4 skylake-avx512 skx cascadelake cooperlake cannonlake icelake-client "
    "icelake-server tigerlake rocketlake sapphirerapids emeraldrapids graniterapids znver4 znver5",
}
_EXTENSIONS = list(_X86_MODELS)
_EXTENSION_OF = {name: ext for ext, names in _X86_MODELS.items() for name in names.split()}
# Bytes in a vector register, and how many such registers there are.
_REGISTERS = {"sse2": (16, 16), "avx": (32, 16), "avx2": (32, 16), "avx512f": (64, 32)}
_NEON_REGISTERS = (16, 32)


@dataclass(frozen=True)
class Cpu:
    """`triple`, `name` and `features` are LLVM's; `cache_bytes` has levels 1 to 3."""

    triple: str
    name: str
    features: str
    vector_bytes: int
    vector_registers: int
    cache_bytes: tuple[int, int, int]
    threads: int


def local_cpu(target: Target, threads: int | None = None) -> Cpu:
    """The target as this machine runs it. What the machine lacks is refused or switched off."""
    host = this_host()
    architecture = (target.option("mtriple") or host.triple).split("-")[0]
    if architecture.replace("arm64", "aarch64") != host.triple.split("-")[0].replace(
        "arm64", "aarch64"
    ):
        raise _cannot_run(target, f"an {architecture} CPU")
    if libraries := target.option("libs"):
        raise TargetError(f"tunecli cannot call the library {libraries}; leave out -libs")
    name = target.option("mcpu") or host.cpu
    name = host.cpu if name == "native" else name
    features = {f: on for f, on in host.features.items() if name == host.cpu or not on}
    for attribute in filter(None, (target.option("mattr") or "").split(",")):
        feature = attribute.lstrip("+-")
        if feature not in host.features:
            raise TargetError(f"unknown feature {attribute!r}{suggestion(feature, host.features)}")
        if not attribute.startswith("-") and not host.features[feature]:
            raise _cannot_run(target, feature)
        features.pop(feature, None)  # LLVM lets later entries win.
        features[feature] = not attribute.startswith("-")
    vector_bytes, registers = _vector_registers(target, host, name, features)
    listed = ",".join("-+"[on] + feature for feature, on in features.items())
    count = threads or _cores(target, host)
    return Cpu(host.triple, name, listed, vector_bytes, registers, host.cache_bytes, count)


def _vector_registers(
    target: Target, host: Host, name: str, features: dict[str, bool]
) -> tuple[int, int]:
    x86 = host.triple.startswith("x86")
    if name != host.cpu and not (x86 and name in _EXTENSION_OF) and name != "generic":
        raise TargetError(f"unknown -mcpu {name!r}{suggestion(name, _EXTENSION_OF)}")
    if not x86:
        return _NEON_REGISTERS
    implied = "sse2" if name == host.cpu else _EXTENSION_OF.get(name, "sse2")
    if not host.features.get(implied, True):
        raise _cannot_run(target, implied)
    enabled = [implied] + [ext for ext in _EXTENSIONS if features.get(ext)]
    widest = max(map(_EXTENSIONS.index, enabled))
    while widest and not all(features.get(ext, True) for ext in _EXTENSIONS[: widest + 1]):
        widest -= 1
    return _REGISTERS[_EXTENSIONS[widest]]


def _cores(target: Target, host: Host) -> int:
    given = target.option("num-cores")
    if given is not None and not (given.isdecimal() and 1 <= int(given[:9]) <= MOST_THREADS):
        raise TargetError(f"-num-cores must be a number from 1 to {MOST_THREADS}, not {given!r}")
    return int(given) if given else host.cores


def _cannot_run(target: Target, need: str) -> TargetError:
    return TargetError(
        f"this machine cannot run '{target}', which needs {need}; use --target llvm for its own CPU"
    )
