"""Whole models: from an ONNX file to a graph of operations, and from that to a plan of kernels."""
