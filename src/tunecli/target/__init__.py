"""Target strings, and descriptions of the hardware that they name."""
