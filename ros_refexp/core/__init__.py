"""The algorithms, on NumPy arrays. Imports neither torch nor ROS."""
