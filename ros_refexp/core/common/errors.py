"""User-facing exceptions. Each message names the cause and the remedy."""


class RefexpError(Exception):
    """The base class of errors that the user can correct."""


class InputError(RefexpError):
    """An image, text, box, option or data row is invalid."""


class ModelError(RefexpError):
    """Weights or engines are missing, damaged or cannot run on this machine."""
