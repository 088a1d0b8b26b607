"""Buffer and synchronize the color and depth streams."""
