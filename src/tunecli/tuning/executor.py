"""Where candidates are built and run: on this machine, or on a cluster."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cache, partial
from typing import TYPE_CHECKING

from tunecli.backends.choice import device_for, device_on
from tunecli.backends.device import Device
from tunecli.errors import ClusterError, TargetError
from tunecli.measure.local import LocalMeasurer
from tunecli.measure.pool import Pool
from tunecli.measure.trial_setup import SetupOf
from tunecli.stopwatch import Stopwatch
from tunecli.target.target import Target
from tunecli.tuning.options import TuneOptions

if TYPE_CHECKING:  # They are slow to import, and a local run needs none of them.
    from tunecli.measure.cluster.connection import ClusterWorker, Connection
    from tunecli.measure.cluster.measurer import ClusterMeasurer


@dataclass(frozen=True)
class Executor:
    """A device, and a function that makes a task's measurer for it."""

    device: Device
    measurer: Callable[[SetupOf], LocalMeasurer | ClusterMeasurer]


@contextmanager
def open_executors(
    targets: Sequence[Target], options: TuneOptions, stopwatch: Stopwatch
) -> Iterator[list[Executor]]:
    """One for each target. They share one pool of workers, or one connection to the cluster."""
    if options.cluster is None:
        with Pool(options.timeouts, stopwatch) as pool:
            measurer = partial(LocalMeasurer, pool)
            yield [Executor(device_for(each, options.device), measurer) for each in targets]
    else:
        from tunecli.measure.cluster.connection import Connection

        with closing(Connection(options.cluster)) as connection:
            yield [_on_cluster(connection, each, options, stopwatch) for each in targets]


def _on_cluster(
    connection: Connection, target: Target, options: TuneOptions, stopwatch: Stopwatch
) -> Executor:
    """Only times from equal machines compare, so it uses the commonest that can run the target."""
    from tunecli.measure.cluster.measurer import ClusterMeasurer

    @cache
    def device_of(worker: ClusterWorker) -> Device | str:
        """The worker's device for the target, or why it has none."""
        try:
            device = device_on(worker.hardware.host, worker.hardware.gpu, target, options.device)
        except TargetError as error:
            return str(error)
        if device.machine is None:
            return (target.device == "gpu" and worker.hardware.gpu_fault) or device.why_not_timed
        return device

    @cache
    def lock_of(worker: ClusterWorker) -> str | None:
        device = device_of(worker)
        if isinstance(device, str) or device.machine != chosen.machine:
            return None
        return worker.hardware.gpu_id if target.device == "gpu" else worker.hardware.machine

    workers = connection.workers()
    able = [device for device in map(device_of, workers) if not isinstance(device, str)]
    if not able:
        whys = dict.fromkeys(f"; {each.hardware.machine}: {device_of(each)}" for each in workers)
        reasons = "".join(list(whys)[:3]) + connection.refusals
        raise ClusterError(
            f"no worker of {connection.address} can run '{target}'"
            + (reasons or f"; start one with `dask worker {connection.address}`")
        )
    counts = Counter(device.machine for device in able)
    chosen = max(able, key=lambda device: counts[device.machine])
    measurer = partial(ClusterMeasurer, connection, lock_of, options.timeouts, stopwatch)
    return Executor(chosen, measurer)
