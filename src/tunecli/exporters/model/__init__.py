"""A whole model as files: its code, what describes that, and its weights."""
