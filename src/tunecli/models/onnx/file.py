"""Opens an ONNX model, and reads its tensors when they are asked for."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from tunecli.reference.values import Array

if TYPE_CHECKING:
    from onnx import ModelProto, TensorProto


@dataclass(frozen=True, eq=False)
class OnnxFile:
    name: str
    path: Path | None
    proto: ModelProto
    fingerprint: str

    def array(self, tensor: TensorProto) -> Array:
        from onnx import numpy_helper

        return numpy_helper.to_array(tensor)

    def with_weights(self) -> ModelProto:
        return self.proto


def is_model(what: object) -> bool:
    """Whether it is a path that ends in .onnx, or a ModelProto. It does not import onnx."""
    if isinstance(what, str | Path):
        return str(what).lower().endswith(".onnx")
    return getattr(getattr(what, "DESCRIPTOR", None), "full_name", "") == "onnx.ModelProto"


def open_model(what: str | Path | ModelProto) -> OnnxFile:
    import onnx

    path = Path(what) if isinstance(what, str | Path) else None
    proto = onnx.load(what) if isinstance(what, str | Path) else what
    fingerprint = hashlib.sha256(proto.SerializeToString()).hexdigest()
    return OnnxFile(path.stem if path else "model", path, proto, fingerprint)
