"""Control when glibc's allocator returns freed memory to the system."""

import ctypes

_M_TRIM_THRESHOLD = -1
"""The `mallopt` parameter for the free heap size above which the heap is trimmed."""
_M_MMAP_THRESHOLD = -3
"""The `mallopt` parameter for the allocation size above which `mmap` is used."""
_MAX_FRAME_BYTES = 32 << 20
"""The largest image buffer whose memory is reused."""

_libc = ctypes.CDLL(None)


def configure_allocator() -> None:
    """Reuse freed image buffers. Page faults are otherwise a third of the cost of receiving one."""
    _libc.mallopt(_M_MMAP_THRESHOLD, _MAX_FRAME_BYTES)
    _libc.mallopt(_M_TRIM_THRESHOLD, 2 * _MAX_FRAME_BYTES)


def trim_heap() -> None:
    """Return all free memory to the system."""
    _libc.malloc_trim(0)
