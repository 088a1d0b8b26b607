"""The limits on requests, and the error for one that cannot be served."""

from ros_refexp.core.common.errors import RefexpError

QUEUE_DEPTH = 128
"""The capacity of each request queue."""
REQUEST_TIMEOUT_S = 30.0
"""A request that waits longer in the queue, for the engines or for a frame returns NO_IMAGE."""


class NoImageError(RefexpError):
    """There is no fresh frame to answer from, or no engine to encode it with."""
