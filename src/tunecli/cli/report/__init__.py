"""A log as one web page, with no scripts and nothing to fetch."""
