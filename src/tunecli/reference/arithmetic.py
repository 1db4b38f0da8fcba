"""The ways in which a kernel may compute that need a wider tolerance than the usual one."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Arithmetic:
    """`tensor_cores` has the types in which the kernel multiplies floats on tensor cores: any of
    `f16`, `bf16` and `tf32`. `online_softmax` says whether it uses that rewrite, and
    `winograd` is the size of its largest tiles of that one, or 0."""

    tensor_cores: frozenset[str] = frozenset()
    online_softmax: bool = False
    winograd: int = 0

    def __str__(self) -> str:
        parts = [f"{name} tensor cores" for name in sorted(self.tensor_cores)]
        parts += ["online softmax"] if self.online_softmax else []
        parts += [f"Winograd's F({self.winograd}, 3)"] if self.winograd else []
        return " and ".join(parts) or "plain arithmetic"


PLAIN = Arithmetic()
