"""The exact solver: one analysis of each model's structure, and an algorithm for each kind of structure."""
