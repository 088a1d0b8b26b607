"""Referring expression generation: compose, rank and verify phrases for an object."""
