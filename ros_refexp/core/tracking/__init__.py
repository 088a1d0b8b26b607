"""Assign ids to objects, and track the target."""

from ros_refexp.core.tracking.tracker import Tracker

__all__ = ["Tracker"]
