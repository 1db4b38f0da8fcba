"""The back end of `torch.compile`: ATen graphs are translated to ONNX, and compiled as models."""
