"""Reverse-mode differentiation of a graph into another ordinary graph."""
