"""Prepares a model's image in a child process, whose memory all goes back to the system."""

from contextlib import closing
from dataclasses import dataclass, replace
from pickle import PicklingError

from tunecli.measure.messages import Request
from tunecli.measure.trial_setup import Factory
from tunecli.measure.worker import Worker, WorkerError
from tunecli.tuning.model.start_cache import SavedModel, Start
from tunecli.validation.inputs import as_array


@dataclass(frozen=True)
class _Prepare(Request[object, SavedModel | None]):
    start: Start
    key: str

    def answer(self, _: object) -> SavedModel | None:
        from tunecli.tuning.model.preparing import prepared_image

        return prepared_image(self.start, self.key)


def prepared_in_child(start: Start, key: str) -> SavedModel | None:
    """None if the model has no image, or if the child fails with no cause to give the user."""
    arrays = {name: as_array(source) for name, source in (start.options.inputs or {}).items()}
    start = replace(start, source=start.path, options=replace(start.options, inputs=arrays))
    with closing(Worker(times=False)) as worker:
        try:
            worker.submit(Factory(object), _Prepare(start, key))
            saved: SavedModel | None = worker.result()
        except (PicklingError, TypeError):  # An option is of a type that cannot be sent.
            return None
        except WorkerError as error:
            if error.cause:
                raise error.cause from None
            return None
    return saved
