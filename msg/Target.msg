# The answer to an utterance, or a tracking update of the object that it refers to.

uint8 NOT_FOUND=0    # No object matches, or the target was cleared. There is now no target.
uint8 FOUND=1        # `object` is the target.
uint8 AMBIGUOUS=2    # Several `candidates` match, and `message` asks which.
uint8 LOST=3         # The target is occluded or out of view. It is FOUND again if it reappears.
uint8 NO_IMAGE=4     # There is no fresh frame, or the engines cannot process it.
uint8 BAD_REQUEST=5  # Not a request, or over a limit. The current target is unchanged.

std_msgs/Header header  # The header of the source image.
uint32 request_id       # From 1, one for each utterance or selection. 0 from ground_expression.
bool is_update          # False on the answer, true while tracking.
string text             # The utterance, verbatim.
string goal_text        # The object's destination ("on the plate"), for the planner to ground.

uint8 status
string message          # The reason or the question. When FOUND without a pose, the cause.
float32 confidence      # The probability that the best candidate is the referent.
Object object           # Empty unless FOUND.
Object[] candidates     # Ranked, best first.
