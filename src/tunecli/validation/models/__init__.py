"""Checks a compiled model against the nodes of its file, as onnx's own evaluator runs them."""
