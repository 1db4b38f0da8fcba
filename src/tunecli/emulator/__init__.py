"""Interprets PTX on numpy arrays, many threads at a time, and reports what a GPU would hide."""
