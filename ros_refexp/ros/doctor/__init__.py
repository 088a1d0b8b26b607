"""`refexp doctor`: checks of the installation and the running ROS graph."""
