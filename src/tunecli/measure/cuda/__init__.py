"""What the workers do for a GPU, or for the emulator in its place."""
