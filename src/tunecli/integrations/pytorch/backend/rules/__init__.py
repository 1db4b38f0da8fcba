"""The translation of each ATen operator to ONNX. Importing this package registers them all."""

from tunecli.integrations.pytorch.backend.rules import (
    elementwise,
    indexing,
    layers,
    reductions,
    shapes,
)

__all__ = ["elementwise", "indexing", "layers", "reductions", "shapes"]
