"""The options of `refexp train`, importable without torch."""

from dataclasses import dataclass, fields
from pathlib import Path

from ros_refexp.core.common.errors import InputError
from ros_refexp.core.grounding.checkpoint import HEAD_CONFIGS
from ros_refexp.pipeline import Options

LOSS_NAMES = ("loc", "conf", "att", "attr", "outcome", "kin")
"""The values of `--losses`, which are the fields of `LossWeights`."""

_PREPROCESSING_OPTIONS = (
    "weights",
    "encoder",
    "cache",
    "backend",
    "tagger",
    "vocabulary",
    "facing",
)
"""The fields of `Options` that preprocess images and texts, for every model except the tagger."""


def check_model_options(model: str, options: Options) -> None:
    """Raise InputError if `options` sets a field that has no effect on the training of `model`."""
    used_names = ("threads", *(() if model == "tagger" else _PREPROCESSING_OPTIONS))
    for field in fields(options):
        if field.name not in used_names and getattr(options, field.name) != field.default:
            flag = "--no-closer-look" if field.name == "closer_look" else f"--{field.name}"
            raise InputError(f"{flag} has no effect on training the {model}: remove it")


@dataclass(frozen=True)
class TrainingConfig:
    """The training hyperparameters. Each field except `command` is the CLI flag of its name."""

    out: Path
    """The output directory."""
    head: str | None = None
    """A key of `HEAD_CONFIGS` to train from scratch. None fine-tunes the loaded weights."""
    width: int | None = None
    losses: tuple[str, ...] = LOSS_NAMES
    colours: Path | None = None
    """A JSON Lines file of color labels, to which the color classifier is fitted."""
    tune_encoder: bool = False
    steps: int = 1000
    batch_size: int = 64
    learning_rate: float | None = None
    check_every: int = 250
    """Steps between validations."""
    patience: int = 10
    """Validations without improvement after which training stops early."""
    seed: int = 0
    resume: bool = False
    command: str = ""
    """The command line, recorded in the checkpoint metadata."""

    def __post_init__(self) -> None:
        for name in ("width", "steps", "batch_size", "learning_rate", "check_every", "patience"):
            if (value := getattr(self, name)) is not None and not value > 0:
                raise InputError(f"{name} must be above zero, not {value}")
        if self.seed < 0:
            raise InputError(f"seed must not be negative, but is {self.seed}")
        if self.head not in (None, *HEAD_CONFIGS):
            raise InputError(f"head must be one of {', '.join(HEAD_CONFIGS)}, not {self.head!r}")
        if self.width and (self.head is None or self.width % 4):
            raise InputError(
                f"width must be a multiple of 4 and requires head, but width={self.width} "
                f"and head={self.head!r}"
            )
        if not self.losses or not set(self.losses) <= set(LOSS_NAMES):
            raise InputError(f"losses must be among {', '.join(LOSS_NAMES)}, not {self.losses}")

    @property
    def peak_learning_rate(self) -> float:
        """The head's peak learning rate: by default high for a new head, and low otherwise."""
        return self.learning_rate or (2e-3 if self.head else 2e-4)
