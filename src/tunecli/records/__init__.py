"""Tasks, candidates and results as data; reading, writing and summarising record files."""
