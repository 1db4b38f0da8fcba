"""PTX, loaded onto a GPU or into the emulator."""
