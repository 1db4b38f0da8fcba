"""The search space of a GPU, and the analytic estimate that ranks it."""
