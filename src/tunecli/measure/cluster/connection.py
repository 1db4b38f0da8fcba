"""A connection to a Dask scheduler, and what is known of its workers."""

from __future__ import annotations

import logging
import pickle
import warnings
from collections.abc import Mapping
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass, field
from importlib import import_module
from time import monotonic
from typing import Any
from uuid import uuid4

from tunecli.errors import ClusterError, warn
from tunecli.measure.cluster import remote
from tunecli.measure.trial_setup import TrialSetup

_CONNECT_SECONDS = 5
_ROSTER_SECONDS = 0.5


@dataclass(eq=False)
class Station:
    """A worker. `load` counts the jobs that it has been given and has not answered."""

    address: str
    hardware: remote.Hardware
    stored: set[str] = field(default_factory=set)
    load: int = 0
    gone: bool = False


class Connection:
    """TLS and all else is as Dask's own configuration has it."""

    def __init__(self, address: str) -> None:
        self.address = address
        self.tasks: list[str] = []
        self._stations: dict[str, Station] = {}
        self._refused: dict[str, str] = {}
        self._asked_at = -_ROSTER_SECONDS
        try:
            self._dask: Any = import_module("distributed")
        except ImportError:
            raise ClusterError("--cluster needs Dask; pip install 'tunecli[cluster]'") from None
        logging.getLogger("distributed").setLevel(logging.CRITICAL)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # Of versions that differ, which are checked below.
                self._client = self._dask.Client(
                    address, timeout=_CONNECT_SECONDS, set_as_default=False
                )
        except Exception as error:
            raise ClusterError(
                f"cannot reach a Dask scheduler at {address}: {error.__cause__ or error}; "
                "start one with `dask scheduler`, and give the address that it prints"
            ) from None

    def close(self) -> None:
        with suppress(Exception):  # What a worker holds ends with it anyway.
            finishing = [
                self._submit(station.address, remote.finish, self.tasks, list(station.stored))
                for station in self._stations.values()
            ]
            self._wait(finishing, 1, "ALL_COMPLETED")
        self._client.close()

    @property
    def refusals(self) -> str:
        """Why workers were left out, as the end of a sentence."""
        return "".join(f"; the worker {who} {why}" for who, why in list(self._refused.items())[:3])

    def stations(self) -> list[Station]:
        """The usable workers, as of a moment ago."""
        if monotonic() - self._asked_at >= _ROSTER_SECONDS:
            try:
                present = self._client.nthreads()
            except Exception as error:
                raise ClusterError(
                    f"the scheduler at {self.address} was lost ({error}); run again to resume"
                ) from None
            for address in self._stations.keys() - present.keys():
                self._stations.pop(address).gone = True
            for address in sorted(present.keys() - self._stations.keys() - self._refused.keys()):
                self._admit(address)
            self._asked_at = monotonic()
        return list(self._stations.values())

    def _admit(self, address: str) -> None:
        def release() -> str:  # Local, so that it travels as code and runs where tunecli is absent.
            try:
                return str(import_module("tunecli.measure.cluster.remote").release_name())
            except ImportError as error:
                return f"none that loads ({error})"

        try:
            theirs = self._client.run(release, workers=[address])[address]
            if theirs == remote.release_name():
                hardware = self._client.run(remote.hardware, workers=[address])[address]
                self._stations[address] = Station(address, hardware)
                return
            why = f"has tunecli {theirs}, not {remote.release_name()}; install the same on both"
        except OSError:  # It has left again.
            return
        except Exception as error:
            why = (
                f"fails with {type(error).__name__}: {error}; use the same Python and Dask on both"
            )
        self._refused[address] = why
        if self._stations:
            warn(f"the worker {address} is left out: it {why}")

    def send(self, station: Station, job: remote.Job, services: Mapping[str, TrialSetup]) -> Any:
        """A future for the job, or None if the worker has left."""
        try:
            for name in services.keys() - station.stored:
                self._client.run(
                    remote.store, name, pickle.dumps(services[name]), workers=[station.address]
                )
                station.stored.add(name)
        except OSError:
            self._asked_at = -_ROSTER_SECONDS
            return None
        return self._submit(station.address, remote.work, job)

    def wait(self, futures: list[Any], seconds: float) -> None:
        """Until one of them is done, at most."""
        self._wait(futures, seconds, "FIRST_COMPLETED")

    def _wait(self, futures: list[Any], seconds: float, until: str) -> None:
        """Dask waits through the current client, and ours is not the default one. A future that
        was cancelled tells of that itself."""
        with self._client.as_current(), suppress(TimeoutError, CancelledError):
            self._dask.wait(futures, timeout=seconds, return_when=until)

    def _submit(self, address: str, function: Any, *arguments: object) -> Any:
        key = f"tunecli-{uuid4().hex}"
        return self._client.submit(function, *arguments, key=key, workers=[address], pure=False)
