"""`tune`, `load`, `replay` and `verify`: wires the packages together, and prints nothing."""
