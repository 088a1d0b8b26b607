"""The frame thread: camera input, encoding and the tracked target."""
