"""The result of one `refexp doctor` check."""

from typing import TypeAlias

OK = "ok"
"""The level of a check that passed."""
NOTE = "note"
"""The level of a limitation that does not affect the exit status."""
FAIL = "FAIL"
"""The level of a check that failed."""

Finding: TypeAlias = tuple[str, str]
"""A level and a message."""
