"""Object code, loaded into this process."""
