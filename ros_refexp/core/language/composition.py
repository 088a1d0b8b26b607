"""Build the `Command` for a phrase that the robot composes, with the parser's role conventions."""

from ros_refexp.core.command import Command, Intent, Role
from ros_refexp.core.language.tokenization import is_word, tokenize

TaggedWords = tuple[tuple[str, Role], ...]
"""Consecutive words of a description, each with its role."""

_PLACEHOLDER_NOUNS = frozenset(("one", "object"))
"""Nouns that name no category. Their role is OTHER."""
_MATERIALS = frozenset(("paper", "cardboard", "plastic"))
"""As the first word of a two-word name ("paper cup"), these are modifiers."""


def tag_subject(modifiers: str, noun: str) -> TaggedWords:
    """Tag a noun phrase, such as "red" and "cereal box". `modifiers` may be empty."""
    material, _, head = noun.rpartition(" ")
    if material in _MATERIALS:
        modifiers, noun = f"{modifiers} {material}", head
    noun_role = Role.OTHER if noun in _PLACEHOLDER_NOUNS else Role.NOUN
    return _tag_words(modifiers, Role.MODIFIER) + _tag_words(noun, noun_role)


def compose_command(template: str, subject: TaggedWords) -> Command:
    """Fill `{subject}` in `template`. Its other words are OTHER."""
    tagged_words: TaggedWords = ()
    for word in template.split():
        tagged_words += subject if word == "{subject}" else ((word, Role.OTHER),)
    return build_command(tagged_words)


def build_command(tagged_words: TaggedWords) -> Command:
    """Return the FIND command whose description is the non-empty `tagged_words`."""
    words, roles = zip(*tagged_words, strict=True)
    return Command(Intent.FIND, words, roles)


def _tag_words(text: str, role: Role) -> TaggedWords:
    return tuple((token, role) for token in tokenize(text) if is_word(token))
