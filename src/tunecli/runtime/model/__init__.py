"""Runs a whole model: its callable, and its executable for each kind of device."""
