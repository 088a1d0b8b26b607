"""The `debug_image` and `markers` topics."""

from copy import deepcopy

from rclpy.node import Node
from sensor_msgs.msg import Image
from std_msgs.msg import ColorRGBA, Header
from visualization_msgs.msg import Marker, MarkerArray

from ros_refexp.core.perception.scene import Scene
from ros_refexp.core.visualization import GRAY, GREEN, BoxAnnotation, Color, draw_annotations
from ros_refexp.msg import Object
from ros_refexp.ros.common.conversions import to_box
from ros_refexp.ros.common.publisher import LazyPublisher
from ros_refexp.ros.images import from_rgb

_MARKER_LIFETIME_S = 2
"""Markers expire after this time, so that they disappear when the camera stops."""


class VisualizationPublisher:
    """Draws the objects in gray and the target in green."""

    def __init__(self, node: Node) -> None:
        self.debug_image = LazyPublisher(node, Image, "debug_image", depth=1)
        self.markers = LazyPublisher(node, MarkerArray, "markers", depth=1)

    def publish(
        self, header: Header, scene: Scene, objects: list[Object], target: Object | None
    ) -> None:
        """Publish the debug image and the markers of one frame."""
        colored_objects = [(obj, GRAY) for obj in objects if target is None or obj.id != target.id]
        colored_objects += [(target, GREEN)] if target else []
        self.debug_image.publish(lambda: _build_debug_image(header, scene, colored_objects))
        self.markers.publish(lambda: _build_markers(header, colored_objects))


def _format_caption(obj: Object) -> str:
    return f"{obj.id} {obj.label}"


def _build_debug_image(
    header: Header, scene: Scene, colored_objects: list[tuple[Object, Color]]
) -> Image:
    annotations = [
        BoxAnnotation(to_box(obj.box), _format_caption(obj), color)
        for obj, color in colored_objects
    ]
    return from_rgb(draw_annotations(scene.image, annotations), header)


def _build_markers(header: Header, colored_objects: list[tuple[Object, Color]]) -> MarkerArray:
    markers = [Marker(header=header, action=Marker.DELETEALL)]
    for obj, (red, green, blue) in colored_objects:
        if not obj.has_pose:
            continue
        cube = Marker(header=header, ns="boxes", id=obj.id, type=Marker.CUBE, pose=obj.pose)
        cube.color = ColorRGBA(r=red / 255, g=green / 255, b=blue / 255, a=0.4)
        cube.scale, cube.lifetime.sec = obj.size, _MARKER_LIFETIME_S
        label = deepcopy(cube)
        label.ns, label.type, label.text = "names", Marker.TEXT_VIEW_FACING, _format_caption(obj)
        label.scale.x, label.scale.y, label.scale.z, label.color.a = 0.0, 0.0, 0.03, 1.0
        markers += [cube, label]
    return MarkerArray(markers=markers)
