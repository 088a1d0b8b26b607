"""Estimate how the camera moved between two frames."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from ros_refexp.core.common import boxes
from ros_refexp.core.common.arrays import Bools, Floats, Image
from ros_refexp.core.tracking.tracker_config import TrackerConfig

_THUMBNAIL_SIZE_PX = 128, 96
"""The width and height at which frames are compared."""
_WINDOW = np.sqrt(cv2.createHanningWindow(_THUMBNAIL_SIZE_PX, cv2.CV_32F))
"""Suppresses the image border in phase correlation."""
_OUTLINE_SCALE = 1.25
"""Enlarges a box so that it includes the object's outline."""


@dataclass(frozen=True, eq=False)
class CameraMotion:
    """The camera's motion from one frame to the next. Lengths are in image widths."""

    view: Floats
    """The corners of the image."""
    shift: Floats
    shift_error: float
    is_interrupted: bool
    """Whether the time between the frames is unknown or too long."""
    is_cut: bool
    """Whether the frames show different views."""
    interval_s: float
    """The time between the frames, at most `max_interval_s`."""
    thumbnails: Floats
    """`[2, height, width]`: the earlier frame, translated by `shift`, and the later one."""

    @property
    def uncertainty(self) -> float:
        """The uncertainty that positions gain. Infinite if those in the frames are unrelated."""
        return np.inf if self.is_cut or self.is_interrupted else self.shift_error

    def ignore_interruption(self) -> "CameraMotion":
        """Return the same motion, as if no frames had been missed."""
        return replace(self, is_interrupted=False)

    def compute_in_view_fractions(self, corners: Floats) -> Floats:
        """Return the fraction of each of `[..., 4]` boxes that is in view."""
        fractions = boxes.compute_containment(corners.reshape(-1, 4), self.view[None])
        return fractions.reshape(corners.shape[:-1])

    def find_truncated(self, corners: Floats, config: TrackerConfig) -> Bools:
        """Return, as `[N, (x, y)]`, which boxes touch the image border."""
        margin = config.edge_margin_widths
        return np.asarray((corners[:, :2] < margin) | (corners[:, 2:] > self.view[2:] - margin))

    def find_unchanged(self, corners: Floats, config: TrackerConfig) -> Bools:
        """Mark the `[..., 4]` boxes that show the same pixels in both frames."""
        enlarged = boxes.scale_boxes(corners.reshape(-1, 4), _OUTLINE_SCALE)
        outlines = enlarged / np.tile(self.view[2:], 2)
        regions = np.rint(outlines.clip(0, 1) * (_THUMBNAIL_SIZE_PX * 2)).astype(int)
        regions, indices = np.unique(regions, axis=0, return_inverse=True)
        correlations = np.array(
            [
                _compute_correlation(*self.thumbnails[:, top:bottom, left:right])
                for left, top, right, bottom in regions
            ]
        )
        is_unchanged = np.asarray(correlations[indices] > config.min_unchanged_correlation)
        return is_unchanged.reshape(corners.shape[:-1])


def create_thumbnail(image: Image) -> Floats:
    """Reduce `image` to the input of `estimate_camera_motion`."""
    samples = cv2.resize(image, (2 * _THUMBNAIL_SIZE_PX[0], 2 * _THUMBNAIL_SIZE_PX[1]))
    gray = cv2.resize(cv2.cvtColor(samples, cv2.COLOR_RGB2GRAY), _THUMBNAIL_SIZE_PX)
    return np.asarray(cv2.GaussianBlur(gray, (3, 3), 0), np.float32)


def estimate_camera_motion(
    before: Floats, after: Floats, size: tuple[int, int], interval_s: float, config: TrackerConfig
) -> CameraMotion:
    """Compare two thumbnails by phase correlation. An infinite `interval_s` is an interruption."""
    windowed = [(frame - frame.mean()) * _WINDOW for frame in (before, after)]
    shift = np.nan_to_num(cv2.phaseCorrelate(windowed[0], windowed[1])[0])
    unshifted = _compute_correlation(before, after)
    translated = _translate_image(before, shift)
    shifted = _compute_correlation(translated, after)
    overlap = np.prod(1 - np.abs(shift) / _THUMBNAIL_SIZE_PX)
    has_moved = 1 - shifted < config.max_shift_residual_ratio * overlap * (1 - unshifted)
    is_cut = (shifted if has_moved else unshifted) < config.min_view_correlation
    contrast = np.abs(np.stack([before, after]) - np.median(before))
    foreground = contrast > config.foreground_contrast_levels
    if np.mean(foreground) < config.min_textured_fraction:
        # Only objects are visible. They may all have moved, or the shift may map one of two
        # similar objects to the other and move the rest out of view.
        retained = max(
            _compute_retained_fraction(foreground[0], shift),
            _compute_retained_fraction(foreground[1], -shift),
        )
        has_moved &= retained > config.min_retained_foreground_fraction
        is_cut = False
    view = np.array([0, 0, 1, size[1] / size[0]])
    shift = has_moved * shift / _THUMBNAIL_SIZE_PX * view[2:]
    return CameraMotion(
        view=view,
        shift=shift,
        shift_error=config.shift_error_fraction * float(np.linalg.norm(shift)),
        is_interrupted=interval_s == np.inf,
        is_cut=is_cut,
        interval_s=min(interval_s, config.max_interval_s),
        thumbnails=np.stack([translated if has_moved else before, after]),
    )


def _translate_image(image: Floats, shift: Floats) -> Floats:
    matrix = np.c_[np.eye(2), shift]
    translated = cv2.warpAffine(image, matrix, _THUMBNAIL_SIZE_PX, borderValue=np.nan)
    return np.asarray(translated, np.float32)


def _compute_retained_fraction(mask: Bools, shift: Floats) -> float:
    return float(np.nansum(_translate_image(mask.astype(np.float32), shift)) / (mask.sum() + 1))


def _compute_correlation(before: Floats, after: Floats) -> float:
    overlap = np.isfinite(before)
    if not overlap.any():
        return 0.0
    a, b = (pixels - pixels.mean() for pixels in (before[overlap], after[overlap]))
    return float(a @ b / (np.sqrt((a @ a) * (b @ b)) + 1))
