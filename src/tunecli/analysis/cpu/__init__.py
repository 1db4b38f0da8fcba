"""The stages of a CPU kernel: where its time goes, and what its machine code does."""
