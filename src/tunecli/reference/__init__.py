"""The right answer, from numpy alone: test inputs, evaluation with error bounds, comparison."""
