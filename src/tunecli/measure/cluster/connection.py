"""A connection to a Dask scheduler, and what is known of its workers."""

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
from tunecli.extras import install_command
from tunecli.measure.cluster import remote
from tunecli.measure.trial_setup import TrialSetup

_CONNECT_SECONDS = 5
_REFRESH_SECONDS = 0.5


@dataclass(eq=False)
class ClusterWorker:
    """`stored` names the setups that it has been sent, and `load` counts its unanswered batches."""

    address: str
    hardware: remote.Hardware
    stored: set[str] = field(default_factory=set)
    load: int = 0
    gone: bool = False


class Connection:
    """TLS and other settings come from Dask's own configuration."""

    def __init__(self, address: str) -> None:
        self.address = address
        self.tasks: list[str] = []
        self._workers: dict[str, ClusterWorker] = {}
        self._refused: dict[str, str] = {}
        self._refreshed_at = -_REFRESH_SECONDS
        try:
            self._dask: Any = import_module("distributed")
        except ImportError:
            raise ClusterError(f"--cluster needs Dask; {install_command('cluster')}") from None
        logging.getLogger("distributed").setLevel(logging.CRITICAL)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # Dask warns of versions, which `_admit` checks.
                self._client = self._dask.Client(
                    address, timeout=_CONNECT_SECONDS, set_as_default=False
                )
        except Exception as error:
            raise ClusterError(
                f"cannot reach a Dask scheduler at {address}: {error.__cause__ or error}; "
                "start one with `dask scheduler`, and give the address that it prints"
            ) from None

    def close(self) -> None:
        with suppress(Exception):  # A worker that cannot be reached has nothing left to free.
            finishing = [
                self._submit(worker.address, remote.finish, self.tasks, list(worker.stored))
                for worker in self._workers.values()
            ]
            self.wait(finishing, 1, "ALL_COMPLETED")
        self._client.close()

    @property
    def refusals(self) -> str:
        """Why workers were left out, as the end of a sentence."""
        return "".join(f"; the worker {who} {why}" for who, why in list(self._refused.items())[:3])

    def workers(self) -> list[ClusterWorker]:
        """The usable workers, from a list that is refreshed twice a second at most."""
        if monotonic() - self._refreshed_at >= _REFRESH_SECONDS:
            try:
                present = self._client.nthreads()
            except Exception as error:
                raise ClusterError(
                    f"the scheduler at {self.address} was lost ({error}); run again to resume"
                ) from None
            for address in self._workers.keys() - present.keys():
                self._workers.pop(address).gone = True
            for address in sorted(present.keys() - self._workers.keys() - self._refused.keys()):
                self._admit(address)
            self._refreshed_at = monotonic()
        return list(self._workers.values())

    def _admit(self, address: str) -> None:
        def release() -> str:  # Nested, so it pickles by value and needs no tunecli.
            try:
                return str(import_module("tunecli.measure.cluster.remote").release_name())
            except ImportError as error:
                return f"none that loads ({error})"

        try:
            theirs = self._client.run(release, workers=[address])[address]
            if theirs == remote.release_name():
                hardware = self._client.run(remote.hardware, workers=[address])[address]
                self._workers[address] = ClusterWorker(address, hardware)
                return
            why = f"has tunecli {theirs}, not {remote.release_name()}; install the same on both"
        except OSError:  # The worker has left.
            return
        except Exception as error:
            why = (
                f"fails with {type(error).__name__}: {error}; use the same Python and Dask on both"
            )
        self._refused[address] = why
        if self._workers:
            warn(f"the worker {address} is left out: it {why}")

    def send(
        self, worker: ClusterWorker, request: remote.BatchRequest, setups: Mapping[str, TrialSetup]
    ) -> Any:
        """A future for the batch, or None if the worker has left."""
        try:
            for name in setups.keys() - worker.stored:
                self._client.run(
                    remote.store, name, pickle.dumps(setups[name]), workers=[worker.address]
                )
                worker.stored.add(name)
        except OSError:
            self._refreshed_at = -_REFRESH_SECONDS
            return None
        return self._submit(worker.address, remote.run_batch, request)

    def wait(self, futures: list[Any], seconds: float, until: str = "FIRST_COMPLETED") -> None:
        """Dask waits through the current client, and ours is not the default one. A cancelled
        future raises later, when its result is read."""
        with self._client.as_current(), suppress(TimeoutError, CancelledError):
            self._dask.wait(futures, timeout=seconds, return_when=until)

    def _submit(self, address: str, function: Any, *arguments: object) -> Any:
        key = f"tunecli-{uuid4().hex}"
        return self._client.submit(function, *arguments, key=key, workers=[address], pure=False)
