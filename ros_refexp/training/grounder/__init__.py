"""Grounder training: samples, batch sampling, training modules and validation."""
