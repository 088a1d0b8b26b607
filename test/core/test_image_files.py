"""Image files: the size limit, orientation metadata and bit depth."""

import struct
import zlib

import cv2
import numpy as np
import PIL.features
import PIL.Image
import PIL.ImageOps
import pytest
import skimage.data

from ros_refexp.core.common.errors import InputError
from ros_refexp.core.common.images import read_image

RGB_IMAGE = cv2.GaussianBlur(cv2.resize(skimage.data.coffee(), (96, 64)), (0, 0), 2)


@pytest.mark.parametrize("side", [6000, 10_000, 30_000])
def test_read_image_with_oversized_png_header_raises_input_error(tmp_path, side):
    """The pixel data is that of a small image, so only the header can give this message."""
    data = bytearray(cv2.imencode(".png", RGB_IMAGE)[1])
    struct.pack_into(">II", data, 16, side, side)
    struct.pack_into(">I", data, 29, zlib.crc32(data[12:29]))
    (tmp_path / "huge.png").write_bytes(data)
    with pytest.raises(InputError, match=r"huge\.png.*over the limit"):
        read_image(tmp_path / "huge.png")


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tiff", "avif"])
def test_read_image_with_exif_orientation_returns_upright_image(tmp_path, suffix, orientation):
    if suffix == "avif" and "avif" not in PIL.features.get_supported_modules():
        pytest.skip("this Pillow has no AVIF codec")
    stored_image, path = PIL.Image.fromarray(RGB_IMAGE), tmp_path / f"image.{suffix}"
    stored_image.getexif()[0x0112] = orientation
    expected = np.array(PIL.ImageOps.exif_transpose(stored_image))  # Saving may remove the tag.
    stored_image.save(path, exif=stored_image.getexif())
    image = read_image(path)
    assert image.shape == expected.shape
    assert np.abs(image.astype(int) - expected).mean() < 4


@pytest.mark.parametrize("bit_depth", [12, 16])
def test_read_image_with_16_bit_png_returns_full_brightness(tmp_path, bit_depth):
    cv2.imwrite(
        str(tmp_path / "deep.png"), RGB_IMAGE[..., ::-1].astype(np.uint16) << (bit_depth - 8)
    )
    assert np.abs(read_image(tmp_path / "deep.png").astype(int) - RGB_IMAGE).max() <= 1
