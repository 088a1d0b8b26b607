"""The configuration of the speaker, and the variants that the paper evaluates."""

from dataclasses import dataclass
from typing import Literal, get_args

from ros_refexp.core.common.errors import InputError

Context = Literal["none", "global", "scale2", "scale3", "scale4"]
"""The region of the context feature `g`: the image, or the box scaled by 2, 3 or 4."""
Comparison = Literal["none", "same", "different", "all"]
"""A comparison set, selected by each object's category relative to the target's."""


@dataclass(frozen=True)
class SpeakerConfig:
    """One variant of the speaker of Yu et al. (2016)."""

    context: Context = "global"
    comparison: Comparison = "same"
    """The comparison set for the visual and location differences."""
    mmi: bool = True
    """Train with the maximum mutual information loss."""
    tie: bool = True
    """Generate the expressions for same-category objects jointly."""
    width: int = 128
    """The LSTM's hidden size."""

    def __post_init__(self) -> None:
        for name, choices in (("context", get_args(Context)), ("comparison", get_args(Comparison))):
            if (value := getattr(self, name)) not in choices:
                raise InputError(f"{name} must be one of {', '.join(choices)}, not {value!r}")


SPEAKER_VARIANTS = {
    "baseline": SpeakerConfig(comparison="none", mmi=False, tie=False),
    "mmi": SpeakerConfig(comparison="none", tie=False),
    "visdif": SpeakerConfig(mmi=False, tie=False),
    "visdif+mmi": SpeakerConfig(tie=False),
    "baseline+tie": SpeakerConfig(comparison="none", mmi=False),
    "visdif+tie": SpeakerConfig(mmi=False),
    "visdif+mmi+tie": SpeakerConfig(),
    "no-context": SpeakerConfig("none", "none", mmi=False, tie=False),
    **{
        scale: SpeakerConfig(scale, "none", mmi=False, tie=False)
        for scale in ("scale2", "scale3", "scale4")
    },
    "visdif-different": SpeakerConfig(comparison="different", mmi=False, tie=False),
    "visdif-all": SpeakerConfig(comparison="all", mmi=False, tie=False),
}
"""The rows of the paper's tables, and its choices of context and of comparison set."""
