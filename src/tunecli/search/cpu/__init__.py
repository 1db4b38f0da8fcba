"""The search space of a CPU, and the analytic estimate that ranks it."""
