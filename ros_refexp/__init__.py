"""Referring expressions for ROS 2. The Python API is in `ros_refexp.pipeline`.

rosidl generates `msg` and `srv` into a package of this name, so `__path__` spans both directories.
"""

from pkgutil import extend_path

__path__ = extend_path(__path__, __name__)
