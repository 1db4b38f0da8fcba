"""The implementations of ONNX's operators, a module for each family. All are registered."""
