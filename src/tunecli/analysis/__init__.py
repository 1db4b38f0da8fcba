"""Explains why a kernel is as fast as it is, and what might make it faster."""
