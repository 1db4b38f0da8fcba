"""The public functions: `tune`, `load`, `verify`, `replay` and `export`. They print nothing."""
