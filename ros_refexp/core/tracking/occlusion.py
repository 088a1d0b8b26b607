"""Distinguish an object that was covered from one that was moved away."""

import cv2
import numpy as np

from ros_refexp.core.common import boxes
from ros_refexp.core.common.arrays import Floats, Image
from ros_refexp.core.common.boxes import Box
from ros_refexp.core.common.images import crop_image
from ros_refexp.core.tracking.camera_motion import CameraMotion
from ros_refexp.core.tracking.tracker_config import TrackerConfig

_BORDER_MASK = np.pad(np.zeros((8, 8), bool), 1, constant_values=True)
"""A grid whose inner cells cover a box, and whose marked cells surround it."""


def detect_occlusion(
    before: Image, after: Image, corners: Floats, motion: CameraMotion, config: TrackerConfig
) -> bool:
    """Return whether the position `corners`, in image widths in `before`, is hidden in `after`.

    The surroundings of a box stay the same when the object is moved away, and change when
    something covers it. That is no evidence if `motion` leaves much of the view unexplained, and
    after a cut to another view every position is hidden.
    """
    if motion.is_cut:
        return True
    earlier, later = motion.thumbnails
    exposure_gain = np.nanmedian((later + 1) / (earlier + 1))
    view_change = np.abs(exposure_gain * earlier - later)[np.isfinite(earlier)]
    if np.mean(view_change > config.changed_contrast_levels) > config.max_changed_view_fraction:
        return False
    outer = boxes.scale_boxes(corners, len(_BORDER_MASK) / (len(_BORDER_MASK) - 2))
    shifted = outer + np.tile(motion.shift, 2)
    change = np.abs(exposure_gain * _sample_border(before, outer) - _sample_border(after, shifted))
    has_changed = change.max(axis=1) > config.changed_contrast_levels
    return bool(has_changed.mean() > config.min_occluded_fraction)


def _sample_border(image: Image, corners: Floats) -> Image:
    crop = crop_image(image, Box.from_corners(corners * image.shape[1]))
    cells = cv2.resize(crop, _BORDER_MASK.shape, interpolation=cv2.INTER_AREA)
    return np.asarray(cells[_BORDER_MASK], np.uint8)
