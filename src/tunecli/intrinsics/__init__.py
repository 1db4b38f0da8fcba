"""The instructions that work on several elements at once, as rows of one table."""
