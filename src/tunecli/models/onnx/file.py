"""Opens an ONNX model, and reads its tensors when they are asked for.

Importing this module does not import onnx.
"""

from __future__ import annotations

import hashlib
import os
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from tunecli.errors import ModelError
from tunecli.extras import install_command

if TYPE_CHECKING:
    from onnx import ModelProto, SparseTensorProto, TensorProto

    from tunecli.models.constants import Reader
    from tunecli.models.onnx.storage import Store, StoredFile
    from tunecli.reference.values import Array

_Part = TypeVar("_Part")


@dataclass(frozen=True, eq=False)
class OnnxFile:
    """Every tensor of `proto` has been checked. The data of a large one is external there, and
    `stores` has what each location stands for."""

    name: str
    path: Path | None
    proto: ModelProto = field(repr=False)
    stores: Mapping[str, Store] = field(repr=False)

    def array(self, tensor: TensorProto | SparseTensorProto) -> Array:
        """It may be read-only, unaligned, and mapped from the file until it is dropped. Elements
        of less than a byte get a byte each, and a sparse tensor becomes dense."""
        from tunecli.models.onnx.tensors import array_of

        return array_of(tensor, self.stores)

    def reader(self, tensor: TensorProto | SparseTensorProto) -> Reader:
        """Gives its `array` when called. For a large tensor it is a recipe that needs no onnx."""
        from tunecli.models.onnx.tensors import reader_of

        return reader_of(tensor, self.stores)

    def raw_reader(self, tensor: TensorProto) -> Reader:
        """For the bytes of a tensor of numbers. Elements that share one start at its low bits."""
        from tunecli.models.onnx.tensors import raw_reader_of

        return raw_reader_of(tensor, self.stores)

    def with_weights(self) -> ModelProto:
        """A copy in which every tensor holds its data."""
        return self.with_data(self.proto)

    def with_data(self, part: _Part) -> _Part:
        """The same for a part of the model, such as a node with a large attribute."""
        from tunecli.models.onnx.parsing import embed_all

        embed_all(whole := deepcopy(part), self.stores)
        return whole

    @property
    def files(self) -> dict[str | None, StoredFile]:
        """Those of external data by their locations, and the model's own under None."""
        from tunecli.models.onnx.storage import StoredFile
        from tunecli.models.onnx.wire import IN_MODEL

        stores = self.stores.items()
        return {None if at == IN_MODEL else at: x for at, x in stores if isinstance(x, StoredFile)}

    @cached_property
    def fingerprint(self) -> str:
        """It changes when the model or its weights do, and when one of its files is rewritten."""
        digest = hashlib.sha256(self.proto.SerializeToString())
        for store in self.stores.values():
            digest.update(store.identity)
        return digest.hexdigest()


def is_model(what: object) -> bool:
    """Whether it is a path that ends in .onnx, or a ModelProto."""
    if isinstance(what, str | os.PathLike):
        return os.fsdecode(what).lower().endswith(".onnx")
    descriptor = getattr(type(what), "DESCRIPTOR", None)
    return getattr(descriptor, "full_name", "") == "onnx.ModelProto"


def require_onnx() -> None:
    try:
        import_module("onnx")
    except ImportError as error:
        raise ModelError(
            f"models need the onnx package: {install_command('onnx')} ({error})"
        ) from None


def open_model(what: str | os.PathLike[str] | ModelProto) -> OnnxFile:
    """A ModelProto is copied, so it is not changed, and later changes to it have no effect."""
    require_onnx()
    from tunecli.models.onnx.parsing import parse_file, parse_proto

    if isinstance(what, str | os.PathLike):
        path = Path(what)
        return OnnxFile(path.stem, path, *parse_file(path))
    return OnnxFile("model", None, *parse_proto(what))


def model_in_memory(name: str, proto: ModelProto, weights: Mapping[str, Array]) -> OnnxFile:
    """Adds the C-contiguous `weights` to `proto` as initializers, with no copy of their data."""
    from tunecli.models.onnx.parsing import attach

    return OnnxFile(name, None, proto, attach(proto, weights))
