"""ONNX files: reading one, and importing its operators as a graph."""
