"""Score a reply against every object that may match the request, not only the candidates.

The user chooses among the objects that they see. If they see one more or one fewer than the
candidates, "the left one" and "the bigger one" can denote a different object.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ros_refexp.core.command import Command
from ros_refexp.core.common.arrays import Floats
from ros_refexp.core.common.boxes import SAME_OBJECT_IOU, Box, compute_iou, stack_corners
from ros_refexp.core.common.results import Answer
from ros_refexp.core.language.composition import TaggedWords, compose_command
from ros_refexp.core.language.mirroring import swap_left_right
from ros_refexp.core.spatial.ordinals import (
    OrdinalPosition,
    assign_positions,
    compute_position_probabilities,
)

GroundCallback = Callable[[Command, Sequence[Box] | None], Answer]
"""Grounds a command, restricted to the given boxes unless they are None."""


@dataclass(frozen=True, eq=False)
class CandidateSet:
    """The objects that a reply selects from. Positions are from the user's viewpoint."""

    ground: GroundCallback
    subject: TaggedWords
    """The request's modifiers and noun: "red mug"."""
    candidate_boxes: tuple[Box, ...]
    match_probabilities: Floats
    """`Answer.match_probabilities`, which includes objects too improbable to be candidates."""
    facing: bool
    has_exclusions: bool = False

    def exclude_candidates(self, boxes: Sequence[Box]) -> "CandidateSet":
        """Remove `boxes`: after the reply "a red one", positions count only the red objects."""
        if not boxes:
            return self
        return replace(
            self,
            candidate_boxes=tuple(box for box in self.candidate_boxes if box not in boxes),
            match_probabilities=np.delete(self.match_probabilities, self._find_rows(boxes), axis=0),
            has_exclusions=True,
        )

    def get_position(self, box: Box) -> OrdinalPosition:
        """Return the position of the candidate `box` among `candidate_boxes`."""
        positions = assign_positions(stack_corners(self.candidate_boxes))
        return self._mirror_if_facing(positions[self.candidate_boxes.index(box)])

    def score_description(self, command: Command, boxes: Sequence[Box]) -> Floats:
        """Return the probability that each box is the target of `command` as a new request."""
        allowed_boxes = None
        if self.has_exclusions:
            allowed_boxes = [Box.from_corners(row) for row in self.match_probabilities[:, :4]]
        attention = self.ground(command, allowed_boxes).attention
        if attention is None:
            return np.zeros(len(boxes))
        is_same_object = compute_iou(stack_corners(boxes), attention[:, :4]) >= SAME_OBJECT_IOU
        return is_same_object @ attention[:, 4]

    def score_position(self, position: OrdinalPosition, boxes: Sequence[Box]) -> Floats:
        """Score each box from 0 to 1 for `position`: the geometric mean of count and grounder."""
        count_probabilities = compute_position_probabilities(
            self._mirror_if_facing(position),
            self.match_probabilities[:, :4],
            self.match_probabilities[:, 4],
        )
        command = compose_command(position.format_phrase("{subject}"), self.subject)
        grounder_probabilities = self.score_description(command, boxes)
        return np.sqrt(count_probabilities[self._find_rows(boxes)] * grounder_probabilities)

    def _find_rows(self, boxes: Sequence[Box]) -> list[int]:
        """Return the row of `match_probabilities` with the highest IoU for each box."""
        overlaps = compute_iou(stack_corners(boxes), self.match_probabilities[:, :4])
        return list(overlaps.argmax(axis=1))

    def _mirror_if_facing(self, position: OrdinalPosition) -> OrdinalPosition:
        """Convert between the camera's viewpoint and the user's."""
        return position._replace(side=swap_left_right(position.side)) if self.facing else position
