"""Names and comments for C, made from users' text."""

import ctypes
import ctypes.util
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache

from tunecli.dag.graph import unique_names

# A file that has this in its first lines is an earlier export, and may be overwritten.
MARK = "Written by tunecli export"

_RESERVED = frozenset(
    """alignas alignof and and_eq asm auto bitand bitor bool break case catch char class compl
    concept const consteval constexpr constinit continue decltype default delete do double else enum
    errno explicit export extern false float for friend goto if inline int linux long main mutable
    namespace new noexcept not not_eq nullptr operator or or_eq private protected public register
    requires restrict return short signed sizeof static struct switch template this threads throw
    true try typedef typeid typename typeof union unix unsigned using virtual void volatile while
    workspace xor xor_eq offsetof NULL I complex""".split()  # noqa: SIM905
)


@dataclass(frozen=True)
class ExportInfo:
    """`name` is that of the function and of its files. The others are for comments."""

    name: str
    title: str
    target: str
    host: str = ""


def identifiers(names: Iterable[str], taken: Sequence[str] = ()) -> list[str]:
    """Distinct names that C and C++ both take, and that are not `taken`."""

    def identifier(name: str) -> str:
        word = "_".join(re.findall("[A-Za-z0-9]+", name))[:100] or "unnamed"
        is_reserved = word in _RESERVED or re.search("_t$|_cast$|_(MAX|MIN|WIDTH)$", word)
        word = f"n{word}" if word[0].isdigit() else word
        return f"{word}_" if is_reserved else word

    return unique_names([*taken, *map(identifier, names)])[len(taken) :]


def function_name(name: str) -> str:
    """A workload named `exp` or `free` must not replace the C library's function."""
    (word,) = identifiers([name])
    taken = word.endswith("_") or any(hasattr(library, word) for library in _system_libraries())
    return f"{word.rstrip('_')}_kernel" if taken else word


def comment(text: str) -> str:
    """Text that cannot end a block comment, or start another."""
    plain = re.sub(r"[^ -~]", "?", text)
    return re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", plain).replace("\\", "|")


@cache
def _system_libraries() -> list[ctypes.CDLL]:
    return [ctypes.CDLL(path) for name in ("c", "m") if (path := ctypes.util.find_library(name))]
