"""Lowering for a CPU: vectors, register tiles and a parallel loop."""
