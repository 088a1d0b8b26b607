"""Fixtures that all tests share."""

import os
from pathlib import Path

import pytest
from hypothesis import settings
from skimage.data import stereo_motorcycle

settings.register_profile("repeatable", derandomize=True, deadline=None, database=None)
settings.load_profile("repeatable")


@pytest.fixture(scope="session")
def data_directory():
    """The directory of images, RGB-D scenes and labels that `REFEXP_DATA` names."""
    directory = os.environ.get("REFEXP_DATA")
    if not directory:
        pytest.skip("set REFEXP_DATA to the directory of evaluation data")
    return Path(directory)


@pytest.fixture(scope="session")
def garage_image():
    """A real RGB image, 741x500: a motorcycle, shelves, boxes and a bench. Read-only."""
    image = stereo_motorcycle()[0]
    image.setflags(write=False)
    return image


@pytest.fixture(scope="session")
def pipeline():
    """The shipped weights on the default engine."""
    from ros_refexp.pipeline import Pipeline

    with Pipeline() as shared_pipeline:
        yield shared_pipeline
