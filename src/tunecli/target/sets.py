"""Several targets: an ordinary one for each device, libraries beside those, and one host."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from tunecli.errors import TargetError, warn
from tunecli.target.cpu import cpu_for
from tunecli.target.target import DEVICES, Target, parse_target, suggestion

# Libraries that TVM can call and tunecli cannot. Naming one is not reported as a typo.
_TVM_LIBRARIES = "cublas cudnn cutlass dnnl miopen mkl mkldnn rocblas tensorrt thrust xnnpack"
_KINDS = {device: kind for kind, device in DEVICES.items()}
_LISTED = re.compile(r"""\s--?(mattr|keys|libs)[= ][^\s'"]*$""")


@dataclass(frozen=True)
class TargetSet:
    """`targets` has the CPU's first, and each has its libraries as `-libs`. `host` is None for
    this machine's CPU, and `host_rule` says why it is the host."""

    targets: tuple[Target, ...]
    host: Target | None
    host_rule: str

    def for_device(self, device: str) -> Target:
        """`device` is `cpu` or `gpu`, or the kind of a target."""
        for target in self.targets:
            if device in (target.device, target.kind):
                return target
        raise lacks_device("the targets have", device, [t.kind for t in self.targets])


def lacks_device(subject: str, wanted: str, kinds: Sequence[str]) -> TargetError:
    named = (f"{kind} ({DEVICES[kind]})" if kind in DEVICES else kind for kind in sorted({*kinds}))
    return TargetError(f"{subject} no {wanted!r}, only {' and '.join(named)}")


def parse_targets(
    texts: Sequence[str],
    libraries: Mapping[str, str],
    host: str | None = None,
    several_cpus: bool = False,
) -> TargetSet:
    """Each text may be a comma list. `libraries` has the device of each library that there is.
    Each kind is given once, but for an export there may be `several_cpus`."""
    entries = [entry for text in texts for entry in _entries(text, libraries)]
    ordinary = [parse_target(x) for x in entries if not _is_library(x, libraries)]
    wanted = [x for x in entries if _is_library(x, libraries)]
    for target in ordinary:
        for name in target.libraries:
            if name not in libraries:
                raise _unknown_library(name, libraries)
            if libraries[name] != target.device:
                raise TargetError(f"{name} is for the {libraries[name]}, so not for {target.kind}")
        wanted += target.libraries
    chosen, rule = _host(ordinary, host)
    # `llvm -libs=cblas` beside another `llvm` is just a way to spell `cblas`.
    spellings = [t for t in ordinary if t.libraries and not t.without("libs", "host").options]
    own = [t for t in ordinary if t not in spellings]
    own += [t for t in spellings if all(t.kind != other.kind for other in own)][:1]
    kinds = [target.kind for target in own if not (several_cpus and target.device == "cpu")]
    for names in (kinds, wanted):
        for name in (name for name in names if names.count(name) > 1):
            raise TargetError(f"the target {name} is given twice; give each kind once")
    for name in wanted:
        if all(target.device != libraries[name] for target in own):
            fix = ",".join([_KINDS[libraries[name]], *(x.split()[0] for x in entries)])
            raise TargetError(
                f"the library target {name} needs an ordinary target for the {libraries[name]}, "
                f"to compute what it cannot; use --target {fix}"
            )
    targets = []
    for target in sorted(own, key=lambda target: target.device):
        listed = ",".join(sorted(name for name in wanted if libraries[name] == target.device))
        plain = target.without("host", "libs")
        targets.append(plain.with_defaults(libs=listed) if listed else plain)
    return TargetSet(tuple(targets), chosen, rule)


def _entries(text: str, libraries: Mapping[str, str]) -> Iterator[str]:
    """A comma separates targets unless it is quoted, or continues the list in an option."""
    entry, *pieces = text.split(",")
    for piece in pieces:
        option, word = _LISTED.search(entry), piece.partition(" ")[0]
        starts_target = word in DEVICES or (word in libraries and option and option[1] != "libs")
        continues = option and word and (option[1] == "keys" or not starts_target)
        if continues or entry.count("'") % 2 or entry.count('"') % 2:
            entry += f",{piece}"
        else:
            yield entry.strip()
            entry = piece
    yield entry.strip()


def _is_library(entry: str, libraries: Mapping[str, str]) -> bool:
    word, _, options = entry.partition(" ")
    mistyped = word not in DEVICES and suggestion(word, libraries) and not suggestion(word, DEVICES)
    if word in libraries and options:
        raise TargetError(f"the library target {word} takes no options; give them to its device's")
    if word not in libraries and (word in _TVM_LIBRARIES.split() or mistyped):
        raise _unknown_library(word, libraries)
    return word in libraries


def _unknown_library(name: str, libraries: Mapping[str, str]) -> TargetError:
    close = "" if name in _TVM_LIBRARIES.split() else suggestion(name, libraries)
    remedy = close or f"; it has {', '.join(libraries)}"
    return TargetError(f"tunecli has no library {name!r}{remedy}")


def _host(targets: Sequence[Target], given: str | None) -> tuple[Target | None, str]:
    named = [("--target-host", given)] if given is not None else []
    named += [(f"the -host of {t.kind}", text) for t in targets if (text := t.option("host"))]
    hosts = [(source, _parsed_host(text)) for source, text in named]
    for source, host in hosts[1:]:
        if str(host) != str(hosts[0][1]):
            warn(f"all targets have one host, so '{hosts[0][1]}' overrides {source}, '{host}'")
    if hosts:
        return hosts[0][1], f"it is the first that was given, as {hosts[0][0]}"
    for target in targets:
        if target.device == "cpu":
            return target.without("libs"), "no host was given, and it is the first CPU target"
    return None, "no host and no CPU target was given, so it is this machine's CPU"


def _parsed_host(text: str) -> Target:
    host = parse_target(text)
    if host.option("host"):
        raise TargetError(f"a host cannot have a host, and '{text}' has one")
    if host.device != "cpu":
        raise TargetError(f"a host is a CPU, such as llvm, and '{text}' is not")
    cpu_for(host)
    return host
