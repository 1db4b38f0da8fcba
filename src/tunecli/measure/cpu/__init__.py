"""What the workers do for a CPU."""
