"""The label set for cells and objects. Requests are not limited to these names."""

from collections.abc import Sequence
from configparser import ConfigParser
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from ros_refexp.core.common.arrays import Bools, Ints
from ros_refexp.core.common.paths import MODELS_DIRECTORY
from ros_refexp.core.common.text import compose_accents


class NameKind(IntEnum):
    """The category of a name. Each member is a section of `vocabulary.txt`."""

    THING = 0
    PERSON = 1
    BODY = 2
    CLOTHING = 3
    PART = 4
    BACKGROUND = 5


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """Names and their kinds. `Cells.labels` index both."""

    names: tuple[str, ...]
    kinds: Ints

    @classmethod
    def load(cls, extra_names: Sequence[str] = ()) -> "Vocabulary":
        """Read the shipped names, and add `extra_names` as `NameKind.THING`."""
        sections = ConfigParser(allow_no_value=True)
        sections.read_string((MODELS_DIRECTORY / "vocabulary.txt").read_text(encoding="utf-8"))
        kinds = {name: kind for kind in NameKind for name in sections[kind.name.lower()]}
        normalized_names = (" ".join(compose_accents(name).lower().split()) for name in extra_names)
        for name in filter(None, normalized_names):
            kinds.setdefault(name, NameKind.THING)
        return cls(tuple(kinds), np.array(list(kinds.values())))

    def has_kind(self, labels: Ints, *kinds: NameKind) -> Bools:
        """Return a mask of the `labels` that have any of `kinds`."""
        return np.isin(self.kinds[labels], kinds)
