# The objects in one frame, without parts or duplicates, by descending score.

std_msgs/Header header  # The header of the source image.
Object[] objects
