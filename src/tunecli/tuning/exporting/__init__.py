"""Finds and checks the schedules that an export holds for each of its targets."""
