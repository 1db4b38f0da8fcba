"""The messages between a worker process and its parent, and how they are sent."""

import os
import pickle
from collections.abc import Sequence
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any, cast

import numpy as np

from tunecli.errors import TunecliError
from tunecli.measure.trial_setup import Binary, Factory
from tunecli.records.record import Candidate


@dataclass(frozen=True)
class Create:
    """Makes a builder or a runner, and drops every other that `keep` does not name."""

    factory: Factory
    keep: Sequence[str]


@dataclass(frozen=True)
class BuildCandidate:
    candidate: Candidate


@dataclass(frozen=True)
class BuildUntuned:
    pass


@dataclass(frozen=True)
class CheckKernel:
    binary: Binary


@dataclass(frozen=True)
class LoadKernel:
    binary: Binary
    name: str
    keep: Sequence[str] = ()


@dataclass(frozen=True)
class TimeKernel:
    binary: Binary
    name: str
    keep: Sequence[str]
    duration: float


@dataclass(frozen=True)
class TimeUnchecked:
    binary: Binary


@dataclass(frozen=True)
class MeasureNoise:
    name: str


# Each stands for one method of `KernelBuilder` or `Runner`, which says what the answer is.
BuilderRequest = BuildCandidate | BuildUntuned
RunnerRequest = CheckKernel | LoadKernel | TimeKernel | TimeUnchecked | MeasureNoise
Request = Create | BuilderRequest | RunnerRequest


@dataclass(frozen=True)
class Message:
    """`recipient` is the name of a factory, and stands for the object that it makes."""

    recipient: str
    request: Request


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
