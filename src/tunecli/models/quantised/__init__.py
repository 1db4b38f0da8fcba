"""The passes that keep a quantised model's tensors, and its arithmetic, in integers."""
