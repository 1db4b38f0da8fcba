"""The messages between a worker process and its parent, and how they are sent."""

import os
import pickle
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any, Generic, TypeVar, cast

import numpy as np

from tunecli.errors import TunecliError
from tunecli.measure.runner import Runner
from tunecli.measure.trial_setup import Binary, Factory, KernelBuilder
from tunecli.records.record import Candidate, Noise
from tunecli.reference.compare import Accuracy

R = TypeVar("R")
T = TypeVar("T")


@dataclass(frozen=True)
class Create:
    """Makes a builder or a runner, and drops every other that `keep` does not name."""

    factory: Factory
    keep: Sequence[str]


class Request(ABC, Generic[R, T]):
    """A call of one method of a builder or a runner `R`, whose answer is a `T`."""

    @abstractmethod
    def answer(self, recipient: R, /) -> T:
        """Runs in the worker."""


RunnerRequest = Request[Runner[Binary], T]


@dataclass(frozen=True)
class BuildCandidate(Request[KernelBuilder, Binary]):
    candidate: Candidate

    def answer(self, builder: KernelBuilder) -> Binary:
        return builder.build(self.candidate)


class BuildUntuned(Request[KernelBuilder, tuple[Binary, float] | None]):
    def answer(self, builder: KernelBuilder) -> tuple[Binary, float] | None:
        return builder.build_untuned()


@dataclass(frozen=True)
class CheckKernel(RunnerRequest[Accuracy]):
    binary: Binary

    def answer(self, runner: Runner[Binary]) -> Accuracy:
        return runner.check(self.binary)


@dataclass(frozen=True)
class LoadKernel(RunnerRequest[float]):
    binary: Binary
    name: str
    keep: Sequence[str] = ()

    def answer(self, runner: Runner[Binary]) -> float:
        return runner.load_checked(self.binary, self.name, self.keep)


@dataclass(frozen=True)
class TimeKernel(RunnerRequest[float]):
    binary: Binary
    name: str
    keep: Sequence[str]
    duration: float

    def answer(self, runner: Runner[Binary]) -> float:
        return runner.time(self.binary, self.name, self.keep, self.duration)


@dataclass(frozen=True)
class TimeUnchecked(RunnerRequest[float]):
    binary: Binary

    def answer(self, runner: Runner[Binary]) -> float:
        return runner.time_unchecked(self.binary)


@dataclass(frozen=True)
class MeasureNoise(RunnerRequest[Noise]):
    name: str

    def answer(self, runner: Runner[Binary]) -> Noise:
        return runner.noise(self.name)


@dataclass(frozen=True)
class Message:
    """`recipient` is the name of a factory, and stands for the object that it makes."""

    recipient: str
    request: Create | Request[Any, Any]


@dataclass(frozen=True)
class Returned:
    value: Any


@dataclass(frozen=True)
class Raised:
    message: str
    cause: TunecliError | None = None


@dataclass(frozen=True)
class Reply:
    outcome: Returned | Raised
    peak_bytes: int
    cpu_seconds: float


def send(connection: Connection, message: Message) -> None:
    """Arrays are written after the pickle, straight from their own memory."""
    buffers: list[pickle.PickleBuffer] = []
    pickled = pickle.dumps(message, protocol=5, buffer_callback=buffers.append)
    views = [buffer.raw() for buffer in buffers]
    connection.send((pickled, list(map(len, views))))
    for view in views:
        while view:
            view = view[os.write(connection.fileno(), view) :]


def receive(connection: Connection) -> Message:
    pickled, sizes = connection.recv()
    buffers = [np.empty(size, np.uint8).data for size in sizes]
    for view in buffers:
        while view:
            if not (count := os.readv(connection.fileno(), [view])):
                raise EOFError
            view = view[count:]
    return cast(Message, pickle.loads(pickled, buffers=buffers))
