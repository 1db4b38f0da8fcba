"""The CPU that an `llvm` target names: what the compiler and the search need to know of it."""

from dataclasses import dataclass

from tunecli.errors import TargetError
from tunecli.target.host import USUAL_CACHE_BYTES, Host, this_host
from tunecli.target.models import LESSER_FEATURES, MODELS, NEEDS, OTHER_FEATURES
from tunecli.target.target import Target, suggestion

MOST_THREADS = 1024


@dataclass(frozen=True)
class Cpu:
    """`triple`, `name` and `features` are LLVM's; `cache_bytes` has levels 1 to 3.

    `extensions` has the features that intrinsics may rely on. `lacking` is what the machine at hand
    would need in order to run code for it, if anything.
    """

    triple: str
    name: str
    features: str
    vector_bytes: int
    vector_registers: int
    cache_bytes: tuple[int, int, int]
    threads: int
    extensions: frozenset[str]
    lacking: str = ""


def local_cpu(target: Target, threads: int | None = None) -> Cpu:
    """Like `cpu_for`, but it refuses a target that this machine cannot run."""
    cpu = cpu_for(target, threads)
    if cpu.lacking:
        raise cannot_run(target, cpu)
    return cpu


def cannot_run(target: Target, cpu: Cpu) -> TargetError:
    return TargetError(
        f"this machine cannot run '{target}', which needs {cpu.lacking}; "
        "use --target llvm for its own CPU"
    )


def cpu_for(target: Target, threads: int | None = None, host: Host | None = None) -> Cpu:
    """Where `host`, by default this machine, has the target's vector extensions, any lesser
    feature of the model that it lacks is switched off, so that no instruction is illegal there."""
    host = host or this_host()
    triple = target.option("mtriple") or host.triple
    arch = architecture(triple)
    native = arch == architecture(host.triple)
    if arch not in MODELS and not native:
        raise TargetError(f"tunecli compiles for x86_64 and aarch64, not for {triple!r}")
    name = target.option("mcpu") or "native"
    name = name if name != "native" else host.cpu if native else "generic"
    own = native and name == host.cpu
    attributes = _attributes(target, arch, host if native else None)
    default = {f for f, on in host.features.items() if on} if own else _model(arch, name)
    enabled = _with_attributes(default | MODELS.get(arch, {}).get("generic", set()), attributes)
    required = enabled - (LESSER_FEATURES - attributes.keys())
    missing = sorted(f for f in required if native and not host.features.get(f, True))
    lacking = ", ".join(missing) if native else f"an {arch} CPU"
    detected = {} if lacking else {f: on for f, on in host.features.items() if own or not on}
    switches = {f: on for f, on in detected.items() if f not in attributes} | attributes
    vector_bytes = 64 if "avx512f" in enabled else 32 if "avx" in enabled else 16
    return Cpu(
        triple if lacking else host.triple,
        name,
        ",".join(f"+{x}" if on else f"-{x}" for x, on in switches.items()),  # Later entries win.
        vector_bytes,
        16 if arch == "x86_64" and vector_bytes < 64 else 32,
        USUAL_CACHE_BYTES if lacking else host.cache_bytes,
        threads or _cores(target, host),
        frozenset(feature for feature in enabled if switches.get(feature, True)),
        lacking,
    )


def architecture(triple: str) -> str:
    first = triple.partition("-")[0]
    return {"arm64": "aarch64", "amd64": "x86_64"}.get(first, first)


def _model(arch: str, name: str) -> set[str]:
    models = MODELS.get(arch, {"generic": frozenset()})
    if name in models:
        return set(models[name])
    for other, known in MODELS.items():
        if name in known:
            raise TargetError(f"-mcpu={name} is an {other} CPU; add -mtriple={other}-linux-gnu")
    raise TargetError(f"unknown -mcpu {name!r}{suggestion(name, models)}")


def _attributes(target: Target, arch: str, host: Host | None) -> dict[str, bool]:
    known = {*OTHER_FEATURES.get(arch, "").split(), *(host.features if host else ())}
    known = known.union(*MODELS.get(arch, {}).values())
    attributes: dict[str, bool] = {}
    for attribute in filter(None, (target.option("mattr") or "").split(",")):
        feature = attribute.lstrip("+-")
        if feature not in known:
            raise TargetError(f"unknown feature {attribute!r}{suggestion(feature, known)}")
        attributes.pop(feature, None)
        attributes[feature] = not attribute.startswith("-")
    return attributes


def _with_attributes(features: set[str], attributes: dict[str, bool]) -> set[str]:
    for feature, on in attributes.items():
        if on:
            features = features | implied(feature)
        else:
            features = {each for each in features if feature not in implied(each)}
    return features


def implied(feature: str) -> set[str]:
    """The feature and all that it implies."""
    return {feature}.union(*map(implied, NEEDS.get(feature, "").split()))


def _cores(target: Target, host: Host) -> int:
    given = target.option("num-cores")
    # `float` takes any number of digits, where `int` raises past 4,300.
    if given is not None and not (given.isdecimal() and 1 <= float(given) <= MOST_THREADS):
        raise TargetError(f"-num-cores must be a number from 1 to {MOST_THREADS}, not {given!r}")
    return int(float(given)) if given else host.cores
