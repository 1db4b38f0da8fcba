"""Ansor's 14 steps, the loop state that they edit, its bounds and its printing."""
