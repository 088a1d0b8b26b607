# One detected object.

uint32 id                         # From 1, stable while it is tracked. 0 in a request's image.
string label                      # The class name.
float32 score                     # From 0 to 1.
sensor_msgs/RegionOfInterest box  # In the pixels of the source image.

# The center of its volume in the camera's optical frame: z along the normal of its support plane,
# x along its long horizontal axis. `size` is its full extent on those axes, in meters.
bool has_pose
geometry_msgs/Pose pose
geometry_msgs/Vector3 size
