"""Camera motion is distinguished from object motion, on a plain background too."""

import cv2
import numpy as np
import pytest
import skimage.data

from ros_refexp.core.tracking.camera_motion import create_thumbnail, estimate_camera_motion
from ros_refexp.core.tracking.tracker_config import TrackerConfig

SIZE_PX = 640, 480


def render_plain_table(*positions):
    image = np.full((480, 640, 3), 200, np.uint8)
    for position in np.rint(positions).astype(int):
        cv2.circle(image, position, 60, (150, 20, 20), -1)
    return image


def estimate_motion(before, after):
    return estimate_camera_motion(
        create_thumbnail(before), create_thumbnail(after), SIZE_PX, 1 / 30, TrackerConfig()
    )


@pytest.mark.parametrize("turn", [0.1, 0.3, 0.5, 0.9])
@pytest.mark.parametrize("start", [0, 0.5, 1, 2, 3])
def test_orbiting_objects_on_plain_background_give_no_large_shift(start, turn):
    def render_orbit(angle):
        offset = np.array([150 * np.cos(angle), 120 * np.sin(angle)])
        return render_plain_table(*np.add((320, 240), [-offset, offset]))

    motion = estimate_motion(render_orbit(start), render_orbit(start + turn))
    assert motion.uncertainty < np.inf
    assert np.linalg.norm(motion.shift) < 0.22, "no further than one of them moved"


@pytest.mark.parametrize("pan", [30, 200])
def test_pan_over_plain_background_is_measured(pan):
    positions = np.array([(100, 300), (300, 300), (500, 130)])
    motion = estimate_motion(
        render_plain_table(*positions), render_plain_table(*(positions - (pan, 0)))
    )
    assert motion.shift * 640 == pytest.approx((-pan, 0), abs=5)


@pytest.mark.parametrize("after", [skimage.data.coffee(), np.zeros((480, 640, 3), np.uint8)])
@pytest.mark.parametrize("before", [skimage.data.chelsea(), render_plain_table((100, 300))])
def test_unrelated_views_give_infinite_uncertainty(before, after):
    assert estimate_motion(before, after).uncertainty == np.inf
