"""Builds and measures on the workers of a Dask cluster."""
