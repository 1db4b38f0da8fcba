"""Finds strided vector accesses that lie side by side, and so can be transposed together."""

from collections import defaultdict
from collections.abc import Iterable

from tunecli.ir.buffer import Scope
from tunecli.ir.expr import Load
from tunecli.ir.index import Index


def lane_stride(access: Load) -> int:
    """The elements from one lane to the next of a flat, unmasked access to memory, if that is
    constant; else 0."""
    (index,) = access.indices
    if access.mask or access.buffer.scope is Scope.REGISTER or not isinstance(index, Index):
        return 0
    if (lane := index.lane) is None:
        return 0
    own = [atom for atom in index.terms if lane in atom.variables]
    return index.terms[lane] if own == [lane] else 0


def neighbours(accesses: Iterable[Load]) -> list[list[list[Load]]]:
    """Groups of two or more rows. A row has the accesses to one address, which is one element past
    that of the row before. No two rows of a group share an element."""
    families: defaultdict[object, dict[int, list[Load]]] = defaultdict(dict)
    for access in accesses:
        if lane_stride(access) > 1 and isinstance(index := access.indices[0], Index):
            family = families[access.buffer, frozenset(index.terms.items())]
            family.setdefault(index.offset, []).append(access)
    groups: list[list[list[Load]]] = []
    for family in families.values():
        for offset, row in sorted(family.items()):
            if offset - 1 not in family or len(groups[-1]) == lane_stride(row[0]):
                groups.append([])
            groups[-1].append(row)
    return [group for group in groups if len(group) > 1]
