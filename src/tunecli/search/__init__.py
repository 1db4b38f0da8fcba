"""Proposes schedules, learns from their times, and spends a budget on them."""
