"""A model that is compiled and linked for a CPU, but not loaded."""

from __future__ import annotations

import io
import pickle
from dataclasses import dataclass
from typing import Any

from tunecli.codegen.model.program import ModelProgram
from tunecli.dag.tensor import Tensor
from tunecli.ir.buffer import Buffer
from tunecli.models.constants import Constants
from tunecli.runtime.model.signature import ModelSignature


@dataclass(frozen=True)
class ModelImage:
    """`driver` is the object file that makes the program's calls."""

    signature: ModelSignature
    program: ModelProgram
    driver: bytes
    constants: Constants

    def to_bytes(self) -> bytes:
        """Large constants stay in the model's files, which must not change before it is loaded."""
        _Pickler(file := io.BytesIO(), pickle.HIGHEST_PROTOCOL).dump(self)
        return file.getvalue()

    @staticmethod
    def from_bytes(content: bytes) -> ModelImage:
        image: ModelImage = pickle.loads(content)
        return image


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: object) -> Any:
        """A tensor refers to its operation, and so to all of the graph before it."""
        if isinstance(value, Tensor):
            return Buffer.of, (value.name, value.lengths, value.dtype)
        return NotImplemented
