"""Unicode normalization of user text."""

import unicodedata


def compose_accents(text: str) -> str:
    """Return `text` in Unicode NFC, so that a decomposed accent equals the composed one."""
    return unicodedata.normalize("NFC", text)
