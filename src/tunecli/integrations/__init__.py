"""tunecli inside other frameworks."""
