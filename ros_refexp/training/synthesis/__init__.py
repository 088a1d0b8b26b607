"""Synthetic training data: simulated scenes and generated requests."""
