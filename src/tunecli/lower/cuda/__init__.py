"""Lowering for a GPU: a kernel for each stage at root, in which every thread runs one body."""
