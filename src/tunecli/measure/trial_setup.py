"""What the workers need in order to build and run the candidates of one definition."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any
from uuid import uuid4

Binary = Any  # Only the builder and the runner know what it is.


@dataclass(frozen=True)
class Factory:
    """An object that `make` makes inside a worker, so it must pickle. It takes about `bytes`."""

    make: Callable[[], object] = field(compare=False)
    bytes: int = 0
    name: str = field(default_factory=lambda: uuid4().hex)


@dataclass(frozen=True)
class TrialSetup:
    """A kernel is checked and timed by `runner`, and must pass each of `checkers` as well.

    `timeout_scale` stretches the run timeout, for a runner that only emulates.
    """

    builder: Factory
    runner: Factory
    checkers: tuple[Factory, ...] = ()
    timeout_scale: float = 1


@dataclass(frozen=True)
class Timeouts:
    build: float = 15.0
    run: float = 10.0
