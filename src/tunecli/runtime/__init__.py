"""Loads compiled programs into this process and calls them."""
