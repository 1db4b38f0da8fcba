"""The effect of GPU annotations: the scope of each stage's result, and which bindings hold.

A binding that could give a wrong result is dropped, and its loop runs serially.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from tunecli.ir.buffer import Scope
from tunecli.schedule.loops import Annotation, Loop, Role
from tunecli.schedule.state import AttachPoint, Stage

BLOCK_AXES = (Annotation.BLOCK_X, Annotation.BLOCK_Y, Annotation.BLOCK_Z)
THREAD_AXES = (Annotation.THREAD_X, Annotation.THREAD_Y, Annotation.THREAD_Z)
WITHIN_BLOCK = frozenset((*THREAD_AXES, Annotation.VTHREAD))


@dataclass(frozen=True)
class ThreadScope:
    """`bound` has the stage's own loops that run in parallel or as virtual threads. `around` has
    the loops of other stages around it that tell the threads of a block apart."""

    scope: Scope
    bound: dict[Loop, Annotation]
    around: dict[Loop, Annotation]

    @property
    def spanned(self) -> Mapping[Loop, Annotation]:
        """The loops around the stage all of whose iterations one copy of its result serves."""
        return self.around if self.scope is Scope.SHARED else {}


def thread_scope(
    stage: Stage,
    enclosing: Sequence[AttachPoint],
    readers: Sequence[Stage],
    later: Callable[[Stage], ThreadScope],
) -> ThreadScope:
    """For a stage inside the loops `enclosing`. `later` is asked about its readers and hosts."""
    around: dict[Loop, Annotation] = {}
    dividing: set[Annotation] = set()  # The bindings since the last stage that all threads share.
    for host in dict.fromkeys(at.stage for at in enclosing):
        dividing = set() if later(host).scope is Scope.SHARED else dividing
        for at in enclosing:
            axis = later(host).bound.get(at.loop)
            if axis and axis not in BLOCK_AXES:
                around[at.loop] = axis
                dividing.add(axis)
    # All threads read for a shared stage, so none of them can have a copy to itself.
    inside = len(enclosing)
    read_together = any(
        later(each).scope is Scope.SHARED and len(each.enclosing()) >= inside
        for reader in readers
        for each in (reader, *(at.stage for at in reader.enclosing()))
    )
    scope = (
        Scope.SHARED
        if stage.scope is Scope.SHARED or read_together or not dividing
        else Scope.LOCAL
    )
    scope = scope if enclosing else Scope.GLOBAL
    taken = dividing if scope is Scope.LOCAL else set()
    bound: dict[Loop, Annotation] = {}
    for loop in stage.loops:
        if _holds(loop, scope) and loop.annotation not in taken - {Annotation.VTHREAD}:
            bound[loop] = loop.annotation
            taken = taken | {loop.annotation}
    return ThreadScope(scope, bound, around)


def _holds(loop: Loop, scope: Scope) -> bool:
    if loop.annotation in THREAD_AXES:
        return loop.role is Role.REDUCE or (loop.role is Role.SPATIAL and scope is not Scope.LOCAL)
    outermost = loop.annotation in (*BLOCK_AXES, Annotation.VTHREAD)
    return outermost and loop.role is Role.SPATIAL and scope is Scope.GLOBAL
