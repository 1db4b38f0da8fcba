"""Refuses the options that make no sense with a model, or without one."""

import os

from tunecli.errors import TunecliError
from tunecli.models.onnx.file import is_model

_FOR_RECORDS = "chooses among records; leave --workload out to work on those of single layers"
_NOT_FOR_MODELS = {
    "args": "is for a workload function; give a model's dimensions with --size",
    "weight": "is for workload functions; a model's layers count as often as it calls them",
    "reference": "is for a workload function; a model is checked against its own nodes",
    "backward": "is for a workload function; a model has no backward pass",
    "append": "stores the times of records; leave --workload out for that, or tune the model again",
    "flush_l2": "is for single kernels; a model's layers are timed within whole inferences",
    "cold_weights": "is for single kernels; a model's layers are timed within whole inferences",
} | dict.fromkeys(("record", "top", "all"), _FOR_RECORDS)


def refuse_for_model(**options: object) -> None:
    for name, value in options.items():
        if value:
            raise TunecliError(f"--{name.replace('_', '-')} {_NOT_FOR_MODELS[name]}")


def refuse_without_model(**options: object) -> None:
    for name, value in options.items():
        if value:
            raise TunecliError(f"--{name} is for a model here; name one with --workload MODEL.onnx")


def refuse_precision(precision: str | None) -> None:
    if precision:
        raise TunecliError("a precision is for a model; a workload has the types that it declares")


def require_log(log: object) -> None:
    if is_model(log):
        if isinstance(log, str | os.PathLike):
            raise TunecliError(f"{log} is a model, not a log; give it as --workload {log}")
        raise TunecliError("a ModelProto is no log; give it as workload=")
