"""Validate the camera, and estimate an object's 3D box from depth."""

from ros_refexp.core.pose.box_fitting import Solid
from ros_refexp.core.pose.estimation import NoPose, locate

__all__ = ["NoPose", "Solid", "locate"]
