"""Decode the image encoder's output into cells and objects."""
