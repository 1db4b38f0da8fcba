"""Checks a definition against the user's function, and a kernel against its definition."""
