"""The parsed form of an utterance: its intent, and the role of each word."""

from dataclasses import dataclass
from enum import Enum, IntEnum


class Intent(Enum):
    """The type of an utterance."""

    FIND = "find"
    """A bare description, or a command that acts on an object."""
    STOP = "stop"
    FORBID = "forbid"
    """A negated command: "don't touch the knife"."""
    NO_OBJECT = "no object"
    """A command that acts on nothing: "go to the kitchen"."""
    TALK = "talk"
    """Conversation, or spurious text that a speech recognizer emits for silence."""


class Role(IntEnum):
    """The semantic role of a word in a referring expression."""

    OTHER = 0
    """Function and spatial words: articles, positions, sizes, ordinals and relations."""
    MODIFIER = 1
    """An attribute of the target: color, material, pattern or state."""
    NOUN = 2
    """The target's name, compounds included: "cereal box"."""
    LANDMARK = 3
    """The name and attributes of another object, or of a part or garment of the target."""
    SECOND_LANDMARK = 4
    """The same, for a second reference object."""
    EXCLUDED = 5
    """A negated attribute or name: "red" in "not the red one"."""


@dataclass(frozen=True)
class Command:
    """A parsed utterance. `words` is the referring expression, without the verb or the goal."""

    intent: Intent
    words: tuple[str, ...] = ()
    roles: tuple[Role, ...] = ()
    goal_text: str = ""
    """The target's destination, verbatim: "on the plate"."""

    def phrase(self, *roles: Role) -> str:
        """Join the words that have any of `roles`."""
        tagged_words = zip(self.words, self.roles, strict=True)
        return " ".join(word for word, role in tagged_words if role in roles)

    @property
    def expression(self) -> str:
        """The referring expression as one string."""
        return " ".join(self.words)
