"""Kernels as PyTorch operators, and a back end for `torch.compile`."""
