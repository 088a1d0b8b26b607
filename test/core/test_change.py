"""`ChangeDetector` ignores sensor noise, and detects one small moved object."""

import cv2
import numpy as np
import pytest
import skimage.data

from ros_refexp.core.change import ChangeDetector

SIZES = [(320, 240), (640, 480), (1920, 1080), (480, 848)]


def load_sample_image(size=(640, 480)):
    return cv2.resize(skimage.data.coffee(), size)


def add_noise(image, sigma, seed):
    cv2.setRNGSeed(seed)
    noise = cv2.randn(np.zeros(image.shape, np.int16), (0,) * 3, (sigma,) * 3)
    return cv2.add(image, noise, dtype=cv2.CV_8U)


@pytest.mark.parametrize("sigma", [0, 3, 10])
@pytest.mark.parametrize("size", SIZES)
def test_is_new_with_only_noise_returns_false(size, sigma):
    detector, image = ChangeDetector(), load_sample_image(size)
    assert [detector.is_new(add_noise(image, sigma, seed)) for seed in range(6)] == [True] + [
        False
    ] * 5


@pytest.mark.parametrize("size", SIZES)
def test_is_new_after_small_object_moves_half_its_width_returns_true(size):
    detector, side = ChangeDetector(), max(size) // 60
    for seed, left in enumerate((50, 50 + side // 2)):
        image = load_sample_image(size)
        image[101 : 101 + side, left : left + side] = (60, 120, 90)
        assert detector.is_new(add_noise(image, 3, seed))


def test_is_new_with_slow_drift_accumulates_to_true():
    detector, image = ChangeDetector(), load_sample_image()
    results = [detector.is_new(cv2.add(image, (level,) * 3 + (0,))) for level in range(40)]
    assert results[:3] == [True, False, False]
    assert any(results[3:])


def test_is_new_after_size_change_or_reset_returns_true():
    detector, black = ChangeDetector(), np.zeros((48, 64, 3), np.uint8)
    assert detector.is_new(black)
    assert detector.is_new(black[:1, :1])
    detector.reset()
    assert detector.is_new(black[:1, :1])
