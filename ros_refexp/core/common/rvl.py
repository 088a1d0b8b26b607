"""Decode RVL, the lossless depth codec of Wilson (2017) that `compressedDepth` offers."""

import numpy as np
from numpy.typing import NDArray

from ros_refexp.core.common.errors import InputError

_MAX_NIBBLE_COUNT = 10
"""The longest variable-length integer: 30 bits."""
_CORRUPT_MESSAGE = "the RVL depth image is damaged or truncated: check its publisher"
"""The error message for a stream that cannot be decoded."""


def decode_rvl(data: bytes, width: int, height: int) -> NDArray[np.uint16]:
    """Return the `[height, width]` samples of an RVL stream.

    The stream repeats a zero count, a nonzero count, and that many zigzag-coded deltas.
    """
    values, pixel_count = _decode_integers(data), width * height
    counts, run_starts = values.data, []
    index = decoded_count = 0
    while decoded_count < pixel_count and index + 1 < len(counts):
        run_starts.append(index)
        decoded_count += counts[index] + counts[index + 1]
        index += 2 + counts[index + 1]
    if decoded_count != pixel_count or index > len(values):
        raise InputError(_CORRUPT_MESSAGE)
    count_indices = np.add.outer(run_starts, (0, 1)).ravel()
    is_nonzero = np.repeat(np.tile([False, True], len(run_starts)), values[count_indices])
    deltas = np.delete(values[:index], count_indices)
    samples = np.zeros(pixel_count, np.uint16)
    samples[is_nonzero] = np.cumsum((deltas >> 1) ^ -(deltas & 1), dtype=np.uint16)
    return samples.reshape(height, width)


def _decode_integers(data: bytes) -> NDArray[np.int32]:
    """Read integers of 3 bits a nibble, low bits first, from little-endian 32-bit words."""
    octets = np.frombuffer(data, "<u4", len(data) // 4).astype(">u4").view(np.uint8)
    nibbles = np.stack([octets >> 4, octets & 15], axis=1).ravel()
    end_indices = np.flatnonzero(nibbles < 8)
    values = nibbles[end_indices].astype(np.int32)
    # Index -1 is the stream's last nibble, so append one that continues no integer.
    nibbles, pending_indices = np.append(nibbles, np.uint8(0)), np.arange(len(end_indices))
    for offset in range(1, _MAX_NIBBLE_COUNT + 1):
        previous = nibbles[end_indices[pending_indices] - offset]
        pending_indices, previous = pending_indices[previous >= 8], previous[previous >= 8]
        if not len(pending_indices):
            return values
        values[pending_indices] = values[pending_indices] << 3 | previous & 7
    raise InputError(_CORRUPT_MESSAGE)
