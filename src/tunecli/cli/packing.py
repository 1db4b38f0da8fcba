"""What kernels do with their layout-free inputs, said once for all that fare alike."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from tunecli.cli.formatting import listed
from tunecli.records.record import InputLayout, Layout


def describe_packing(kernels: Sequence[Mapping[str, InputLayout]]) -> str:
    """Each kernel has its inputs by name."""
    names: defaultdict[InputLayout, list[str]] = defaultdict(list)
    for name, packing in dict.fromkeys(entry for kernel in kernels for entry in kernel.items()):
        names[packing].append(name)
    lines = []
    for packing, own in names.items():
        shares = {name: _share(kernels, name, packing) for name in own}
        if len(common := set(shares.values())) == 1:
            subject = listed(own) + common.pop()
        else:
            subject = listed(name + share for name, share in shares.items())
        lines.append(f"{subject} {_predicate(packing, own)}")
    return "\n".join(lines)


def _share(kernels: Sequence[Mapping[str, InputLayout]], name: str, packing: InputLayout) -> str:
    """Empty if it goes for every kernel that has such an input."""
    alike = [kernel[name] == packing for kernel in kernels if name in kernel]
    return "" if all(alike) else f" (in {sum(alike)} of {len(alike)} kernels)"


def _predicate(packing: InputLayout, names: Sequence[str]) -> str:
    verb, subject, pronoun = ("is", "it", "it") if len(names) == 1 else ("are", "they", "them")
    if packing.layout is Layout.PLAIN:
        return f"{verb} read as {subject} {verb}: {packing.reason}"
    if packing.layout is Layout.PACKED_IN_KERNEL:
        return f"{verb} packed in every call, inside the time"
    arguments = ", ".join(f"{name}=..." for name in names)
    return f"{verb} packed outside the time; kernel.bind({arguments}) packs {pronoun} once"
