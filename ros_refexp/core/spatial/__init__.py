"""Spatial relations, ordinal positions, depths and pairwise differences of boxes."""
