"""Where candidates are built and run: on this machine, or on a cluster."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from math import inf
from typing import TYPE_CHECKING, Protocol

from tunecli.backends.choice import DeviceOptions, device_for, device_on
from tunecli.backends.device import Device
from tunecli.errors import ClusterError, TargetError
from tunecli.measure.failure import TrialFailure
from tunecli.measure.local import LocalMeasurer, Untuned
from tunecli.measure.pool import Pool
from tunecli.measure.trial_setup import Timeouts, TrialSetup
from tunecli.records.record import Candidate
from tunecli.reference.compare import Accuracy
from tunecli.search.space import Measurer
from tunecli.stopwatch import Stopwatch
from tunecli.target.target import Target

if TYPE_CHECKING:
    from tunecli.measure.cluster.connection import Connection
    from tunecli.measure.cluster.remote import Hardware

ServicesOf = Callable[[Candidate], TrialSetup]


class TaskMeasurer(Measurer, Protocol):
    def check(
        self, candidates: Sequence[Candidate], deadline: float = inf
    ) -> Iterator[tuple[Candidate, Accuracy | TrialFailure]]: ...

    def untuned(self, candidate: Candidate, deadline: float) -> Untuned | None: ...


class Bench(Protocol):
    def device(self, target: Target, options: DeviceOptions) -> Device: ...

    def measurer(self, device: Device, services: ServicesOf) -> TaskMeasurer: ...


@contextmanager
def open_bench(cluster: str | None, timeouts: Timeouts, stopwatch: Stopwatch) -> Iterator[Bench]:
    if cluster is None:
        with Pool(timeouts, stopwatch) as pool:
            yield _Local(pool)
        return
    from tunecli.measure.cluster.connection import Connection

    connection = Connection(cluster)
    try:
        yield _Cluster(connection, timeouts, stopwatch)
    finally:
        connection.close()


@dataclass(frozen=True)
class _Local:
    pool: Pool

    def device(self, target: Target, options: DeviceOptions) -> Device:
        return device_for(target, options)

    def measurer(self, device: Device, services: ServicesOf) -> TaskMeasurer:
        return LocalMeasurer(self.pool, services)


@dataclass(frozen=True)
class _Cluster:
    connection: Connection
    timeouts: Timeouts
    stopwatch: Stopwatch
    _asked: dict[str, tuple[Target, DeviceOptions]] = field(default_factory=dict)

    def device(self, target: Target, options: DeviceOptions) -> Device:
        """Times compete only on equal machines, so it takes the commonest that will do."""
        workers = self.connection.workers()
        offers = [_offer(worker.hardware, target, options) for worker in workers]
        able = [offer for offer in offers if not isinstance(offer, str)]
        if not able:
            whys = dict.fromkeys(f"; {s.hardware.machine}: {x}" for s, x in zip(workers, offers))
            reasons = "".join(list(whys)[:3]) + self.connection.refusals
            raise ClusterError(
                f"no worker of {self.connection.address} can run '{target}'"
                + (reasons or f"; start one with `dask worker {self.connection.address}`")
            )
        counts = Counter(device.machine for device in able)
        chosen = max(able, key=lambda device: counts[device.machine])
        self._asked[str(chosen.target)] = target, options
        return chosen

    def measurer(self, device: Device, services: ServicesOf) -> TaskMeasurer:
        from tunecli.measure.cluster.measurer import ClusterMeasurer

        target, options = self._asked[str(device.target)]
        places: dict[int, tuple[Hardware, str | None]] = {}

        def place(hardware: Hardware) -> str | None:
            if id(hardware) not in places:
                offer = _offer(hardware, target, options)
                same = not isinstance(offer, str) and offer.machine == device.machine
                where = hardware.gpu_id if target.device == "gpu" else hardware.machine
                places[id(hardware)] = hardware, where if same else None
            return places[id(hardware)][1]

        return ClusterMeasurer(self.connection, place, services, self.timeouts, self.stopwatch)


def _offer(hardware: Hardware, target: Target, options: DeviceOptions) -> Device | str:
    """The device that a worker has for a target, or why it has none."""
    try:
        device = device_on(hardware.host, hardware.gpu, target, options)
    except TargetError as error:
        return str(error)
    if device.machine is None:
        return (target.device == "gpu" and hardware.gpu_fault) or device.why_not_timed
    return device
