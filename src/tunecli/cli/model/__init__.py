"""What the commands show of a whole model."""
