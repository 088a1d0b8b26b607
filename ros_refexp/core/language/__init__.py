"""Parse an utterance into a `Command`."""

from ros_refexp.core.language.parser import Parser

__all__ = ["Parser"]
