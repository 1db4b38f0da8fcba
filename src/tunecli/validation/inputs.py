"""The user's own data for inputs, in place of random data."""

from __future__ import annotations

import hashlib
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any
from zipfile import BadZipFile

import numpy as np

from tunecli.dag.graph import Dag
from tunecli.dag.size_inference import SizeInference
from tunecli.errors import WorkloadError
from tunecli.ir.buffer import Buffer
from tunecli.target.target import suggestion

if TYPE_CHECKING:
    from tunecli.reference.inputs import Given
    from tunecli.reference.values import Array

# By the name of an input: an array, or the path of a .npy file.
Inputs = Mapping[str, Any]


def given_inputs(inputs: Inputs | None, dags: Sequence[Dag]) -> list[Given]:
    """For each definition, the arrays whose names and shapes it has. Each array must fit some."""
    given: list[dict[str, Array]] = [{} for _ in dags]
    for name, source in (inputs or {}).items():
        array = as_array(source)
        named = [(own, t) for own, dag in zip(given, dags) for t in dag.inputs if t.name == name]
        if not named:
            known = sorted({tensor.name for dag in dags for tensor in dag.inputs})
            others = suggestion(name, known) or f"; the inputs are {', '.join(known)}"
            raise WorkloadError(f"there is no input named {name!r}{others}")
        if all(tensor.shape != array.shape for _, tensor in named):
            raise WorkloadError(
                f"the data for {name} has the shape {array.shape}, not {named[0][1].shape}"
            )
        for own, tensor in named:
            if tensor.shape == array.shape:
                own[name] = converted(array, tensor)
    return [*given]


def sizes_of_inputs(inputs: Inputs | None, dags: Sequence[Dag]) -> dict[str, int]:
    """Those that the shapes of the user's arrays tell."""
    inference, given = SizeInference(), inputs or {}
    for dag in dags:
        own = (tensor for tensor in dag.inputs if tensor.varies and tensor.name in given)
        inference.read({tensor: as_array(given[tensor.name]).shape for tensor in own})
    return {size.name: value for size, value in inference.values.items()}


def inputs_digest(inputs: Inputs | None) -> dict[str, object]:
    """For a key of the cache."""
    arrays = {str(name): as_array(source) for name, source in (inputs or {}).items()}
    return {
        name: (repr(array.dtype), array.shape, hashlib.sha256(array.tobytes()).hexdigest())
        for name, array in arrays.items()
    }


def archived_inputs(path: str | Path) -> dict[str, Array]:
    """The arrays of a .npz file, by their names."""
    try:
        with open(path, "rb") as file, np.lib.npyio.NpzFile(file) as archive:
            return {name: np.asarray(archive[name]) for name in archive}
    except OSError as error:
        raise WorkloadError(f"cannot read {path}: {error.strerror or error}") from None
    except (BadZipFile, zlib.error, ValueError, EOFError, MemoryError, RuntimeError) as error:
        raise WorkloadError(f"{path} is not a file as numpy.savez writes it: {error}") from None


def as_array(source: Any) -> Array:
    return _read(source) if isinstance(source, str | Path) else np.asarray(source)


def _read(path: str | Path) -> Array:
    try:
        with open(path, "rb") as file:
            return np.lib.format.read_array(file, allow_pickle=False)
    except OSError as error:
        raise WorkloadError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, EOFError, MemoryError) as error:
        raise WorkloadError(
            f"{path} is not one array of numbers as numpy.save writes it: {error}"
        ) from None


def converted(array: Array, tensor: Buffer) -> Array:
    """Floats may be rounded to the input's type; nothing else may change."""
    numeric = array.dtype.kind in "biuf" or array.dtype.name == "bfloat16"
    if numeric:
        with np.errstate(all="ignore"):
            converted = array.astype(tensor.dtype.value, order="C")
        if tensor.dtype.is_float or np.array_equal(converted, array):
            return converted
    raise WorkloadError(
        f"the data for {tensor.name} is {array.dtype}, with values that are no {tensor.dtype}"
    )
