"""Data types, expressions, index arithmetic and loop statements."""
