"""Read, validate, write, resize and crop images."""

import warnings
from io import BytesIO
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import PIL.Image
import PIL.ImageOps
from numpy.typing import NDArray

from ros_refexp.core.common.arrays import Image
from ros_refexp.core.common.boxes import Box
from ros_refexp.core.common.errors import InputError

MAX_PIXELS = 8192 * 4096
"""The largest accepted width times height."""
_BIT_DEPTHS = (10, 12, 14, 16)
"""The bit depths that cameras store in the low bits of 16-bit samples."""
_OVER_LIMIT_MESSAGE = f"over the limit of {MAX_PIXELS:,} pixels: scale it down"
"""The end of the error message for an oversized image."""


def validate_image(image: Image) -> None:
    """Raise `InputError` unless `image` is a non-empty uint8 RGB array within `MAX_PIXELS`."""
    if not isinstance(image, np.ndarray):
        raise InputError(f"image must be a NumPy array, not {type(image).__name__}: use read_image")
    if image.dtype != np.uint8 or image.ndim != 3 or image.shape[2] != 3 or not image.size:
        raise InputError(f"image must be height x width x 3 uint8, not {image.shape} {image.dtype}")
    validate_pixel_count(image.shape[1], image.shape[0])


def validate_pixel_count(width: int, height: int) -> None:
    """Raise `InputError` if `width` times `height` exceeds `MAX_PIXELS`."""
    if width * height > MAX_PIXELS:
        raise InputError(f"the image is {width}x{height}, {_OVER_LIMIT_MESSAGE}")


def open_image_header(data: bytes) -> PIL.Image.Image:
    """Parse only the header of an image file, and reject a size above `MAX_PIXELS`.

    Raises `OSError` or `ValueError` if `data` is not an image.
    """
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", PIL.Image.DecompressionBombWarning)
            header = PIL.Image.open(BytesIO(data))
    except PIL.Image.DecompressionBombError as error:
        raise InputError(f"the image is {_OVER_LIMIT_MESSAGE}") from error
    validate_pixel_count(*header.size)
    return header


def convert_to_8_bit(pixels: NDArray[Any]) -> Image:
    """Scale 16-bit samples by the smallest bit depth that holds their maximum."""
    if pixels.dtype == np.uint16:
        used_bit_count = int(pixels.max()).bit_length()
        bit_depth = next(bits for bits in _BIT_DEPTHS if bits >= used_bit_count)
        pixels = cv2.convertScaleAbs(pixels, alpha=255 / (2**bit_depth - 1))
    return np.ascontiguousarray(pixels)


def read_image(path: Path | str) -> Image:
    """Read an image file as 8-bit RGB, and apply its orientation metadata."""
    try:
        data = Path(path).read_bytes()
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read the image {path}: {error}") from error
    try:
        return _decode_upright(data)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except (OSError, ValueError, SyntaxError, RuntimeError, cv2.error) as error:
        message = f"{path} is damaged or is not an image: give a JPEG or PNG file"
        raise InputError(message) from error


def _decode_upright(data: bytes) -> Image:
    header = open_image_header(data)
    if header.format in ("AVIF", "WEBP"):  # Some OpenCV releases ignore their orientation.
        return np.array((PIL.ImageOps.exif_transpose(header) or header).convert("RGB"))
    pixels = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH)
    if pixels is None or pixels.dtype not in (np.uint8, np.uint16):
        raise ValueError("OpenCV cannot decode the file to 8-bit or 16-bit samples")
    return convert_to_8_bit(cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB))


def write_image(path: Path, image: Image) -> None:
    """Write an RGB image in the format given by the suffix of `path`."""
    try:
        cv2.imencode(path.suffix, cv2.cvtColor(image, cv2.COLOR_RGB2BGR))[1].tofile(path)
    except cv2.error as error:
        raise InputError(
            f"cannot write {path}: the suffix must be an image format, such as .png or .jpg"
        ) from error
    except OSError as error:
        raise InputError(f"cannot write {path}: {error}") from error


def resize_image(image: Image, width: int, height: int) -> Image:
    """Resize without aliasing. Halving is several times faster than a general area filter."""
    while image.shape[1] >= 2 * width and image.shape[0] >= 2 * height:
        image = np.asarray(cv2.resize(image, (image.shape[1] // 2, image.shape[0] // 2)), np.uint8)
    is_upscaling = image.shape[1] < width
    interpolation = cv2.INTER_CUBIC if is_upscaling else cv2.INTER_LINEAR
    return np.asarray(cv2.resize(image, (width, height), interpolation=interpolation), np.uint8)


def crop_image(image: Image, box: Box) -> Image:
    """Return the region of `image` in `box`, which is at least one pixel."""
    left, top = min(box.x, image.shape[1] - 1), min(box.y, image.shape[0] - 1)
    return image[top : top + box.height, left : left + box.width]
