"""Predicates that a description can state of an object, with their probabilities."""
