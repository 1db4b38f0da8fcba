"""Finds the schedules of a model's layers: in a log, by the estimate, or by tuning."""
