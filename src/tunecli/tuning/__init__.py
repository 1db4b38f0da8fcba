"""A tuning run: several tasks under one budget, and the report of it."""
