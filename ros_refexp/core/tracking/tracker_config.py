"""The tracker's thresholds, costs and time constants."""

from dataclasses import dataclass


@dataclass(frozen=True)
class TrackerConfig:
    """Every tunable value of the tracker.

    A suffix gives the unit: `_s` is seconds, `_widths` image widths, `_sizes` object sizes (the
    square root of a box's area) and `_levels` 8-bit intensity levels. A `cost` is a negative log
    likelihood in nats. An appearance `distance` is 0 for identical objects and about 1 for
    unrelated ones. A distractor is an object that may be mistaken for the target.
    """

    # Frame timing

    default_interval_s: float = 1 / 30
    """The frame interval if the caller passes no stamps."""
    min_interval_s: float = 0.001
    """Stamps that differ by less than this, such as all-zero ones, give no interval."""
    unknown_interval_s: float = 0.5
    """The interval assumed for such stamps: that of the slowest supported camera."""
    max_interval_s: float = 2.0
    """A longer interval, or a negative one, is an interruption."""
    min_still_duration_s: float = 0.09
    """After the scene is unchanged for this long, all velocities are zero."""

    # Camera motion

    min_view_correlation: float = 0.3
    """Two frames that correlate less than this show different views."""
    max_shift_residual_ratio: float = 0.7
    """A shift is accepted if it leaves less than this fraction of the unshifted mismatch."""
    foreground_contrast_levels: float = 8.0
    """A pixel that differs from the frame's median by more than this is foreground."""
    min_textured_fraction: float = 0.25
    """A frame with less foreground than this shows objects on a plain background."""
    min_retained_foreground_fraction: float = 0.85
    """On a plain background, a shift must keep this much of the foreground in view."""
    shift_error_fraction: float = 0.05
    """The uncertainty that parallax and roll add, as a fraction of the camera's shift."""
    edge_margin_widths: float = 0.005
    """A box this near to the image border is truncated."""
    min_in_view_fraction: float = 0.8
    """A stationary object with less of its box in view after a pan is out of view."""
    position_uncertainty_widths: float = 0.002
    """The uncertainty of a detection's position."""
    uncertainty_multiple: float = 3.0
    """How many position uncertainties are added to a distance threshold."""

    # Object motion

    min_motion_interval_s: float = 1 / 30
    """Motion spreads do not shrink below this interval, as box noise then dominates."""
    jitter_sizes: float = 0.03
    """The spread of a stationary object's box."""
    drift_sizes_per_s: float = 1.5
    """The spread of a constant-velocity prediction."""
    drift_speed_fraction: float = 0.2
    """What that spread gains, as a fraction of the predicted displacement."""
    maneuver_sizes_per_s: float = 9.0
    """The spread of a maneuver: a movement that neither rest nor velocity predicts."""
    maneuver_probability: float = 0.1
    """The probability of a maneuver between two frames, at a motion residual of 0."""
    min_rest_probability: float = 0.05
    """The probability that a fast object stops."""
    max_rest_probability: float = 0.85
    """The probability that a stationary object stays so."""
    slow_speed_sizes_per_s: float = 1.8
    """The speed at which the rest probability is halfway between those two."""
    max_stationary_speed_sizes_per_s: float = 4.5
    """An object that leaves the view more slowly than this was left behind by the camera."""
    residual_drift_gain: float = 0.6
    """What the drift spread gains for each object size of motion residual."""
    residual_maneuver_gain: float = 3.0
    """The same for the maneuver spread."""
    residual_probability_gain: float = 0.5
    """The same for `maneuver_probability`."""
    residual_half_life_s: float = 0.142
    """The decay of the motion residual: the worst recent prediction error."""
    max_coast_s: float = 5 / 30
    """How long an undetected object is predicted to keep its velocity."""
    max_diffusion_s: float = 0.3
    """How long the spread of an undetected object's position grows."""

    # Appearance

    embedding_cosine_span: float = 0.4
    """The fall in the embeddings' cosine that alone gives a distance of 1."""
    color_cosine_span: float = 0.2
    """The same for the color histograms."""
    max_distractor_distance: float = 0.8
    """Objects within this distance may be mistaken for each other."""
    max_detection_distance: float = 2.0
    """A box within this distance may show the target or a distractor, partly occluded."""
    max_cell_count: int = 16
    """How many encoder cells, and how many template matches, are compared with the target."""
    max_detection_count: int = 8
    """How many of them are kept in a frame."""
    search_radius_sizes: float = 4.0
    """Up to this radius, nearer boxes are preferred."""
    duplicate_containment: float = 0.8
    """Boxes are duplicates if more than this fraction of one is inside the other."""
    duplicate_iou: float = 0.45
    """Boxes are also duplicates above this IoU."""
    min_template_correlation: float = 0.8
    """The correlation from which a patch matches the target's template."""
    template_match_distance: float = 0.15
    """The distance by which a template match must beat an encoder box at the same position."""
    min_skipped_match_score: float = 0.65
    """The score of a match in a skipped frame: 1 if exact, 0.5 for a blank of the mean color."""
    skipped_search_radius_sizes: float = 3.0
    """How far from its position in an encoded frame an object is sought in a skipped one."""
    pixel_noise_levels: float = 2.0
    """Added to a patch's contrast, so that a plain object matches itself."""

    # Association

    jump_probability: float = 0.002
    """The probability that a visible object is next detected anywhere in the view."""
    return_probability: float = 0.05
    """The same for an undetected object."""
    max_jump_distance: float = 0.4
    """The distance up to which appearance alone explains such a jump."""
    jump_distance_cost: float = 14.0
    """The cost of each further unit of distance."""
    max_absence_s: float = 8 / 30
    """Up to this absence, the cost of reappearing in one given frame grows."""
    noise_distance: float = 0.3
    """The distance between two consecutive detections of one object that costs nothing."""
    distance_spread: float = 0.4
    """The spread of any excess over `noise_distance`."""
    log_size_spread: float = 0.12
    """The spread of a box's log width and log height."""
    velocity_gain: float = 0.9
    """The weight of a detection in its track's velocity."""
    velocity_gain_log_size: float = 0.4
    """The change in log size that halves `velocity_gain`."""
    size_gain: float = 0.25
    """The weight of a detection in its track's size."""
    size_gain_log_size: float = 0.25
    """The growth in log size that halves `size_gain`."""
    appearance_gain: float = 0.3
    """The weight of a detection in its track's appearance."""

    # Identity limits

    max_reappearance_sizes: float = 1.0
    """An object that reappears further than this from its prediction may be another one."""
    changed_contrast_levels: float = 16.0
    """A pixel has changed between two frames if it differs by more than this."""
    max_changed_view_fraction: float = 0.15
    """If more of the view has changed, the frames are too different to show an occlusion."""
    min_occluded_fraction: float = 0.6
    """The target is occluded if this fraction of the pixels around its last box has changed."""
    min_exchange_interval_s: float = 0.11
    """From this interval, similar objects can exchange positions between two frames."""
    max_speed_sizes_per_s: float = 12.0
    """The speed of a fast hand, which limits how far apart those objects can be."""
    predicted_residual_sizes: float = 0.025
    """Over such an interval, an object within this error is at its predicted position."""
    min_unchanged_correlation: float = 0.985
    """An object whose pixels correlate this well between two frames has no prediction error."""
    max_swap_residual_sizes: float = 0.75
    """Up to this error, the box may be a similar object that swapped positions with it."""
    max_exchange_distance: float = 0.6
    """Objects within this distance cannot be distinguished after an unobserved exchange."""

    # Ids of listed objects

    new_id_cost: float = 13.0
    """The cost of a new object."""
    min_id_margin_cost: float = 2.0
    """An association keeps its id if the best assignment without it costs this much more."""
    max_id_distance: float = 1.2
    """From this distance, an object is another one, even at the same position."""
    max_hidden_id_count: int = 64
    """How many undetected objects keep their ids."""

    # Hypotheses about the target

    max_hypothesis_count: int = 32
    """How many hypotheses are kept."""
    max_track_count: int = 14
    """How many tracks a hypothesis holds."""
    max_hypothesis_cost: float = 12.0
    """A hypothesis that costs this much more than the best is dropped."""
    merge_position_sizes: float = 1 / 3
    """Hypotheses are merged if their positions agree at this resolution."""
    merge_speed_sizes_per_s: float = 3.75
    """The same for their velocities."""
    new_detection_cost: float = 2.0
    """The cost of a detection that belongs to no track."""
    new_distractor_cost: float = 15.0
    """What it adds if the detection is a distractor."""
    revealed_distractor_cost: float = 8.0
    """The same, in a region that the previous frame did not show."""
    max_revealed_overlap_fraction: float = 0.7
    """A box is in such a region if the previous frame showed less of it than this."""
    crowd_distractor_cost: float = 1.0
    """The same cost in a crowd."""
    min_crowd_count: int = 6
    """From this many similar detections, some distractors are assumed to be undetected."""
    full_distractor_distance: float = 0.5
    """Up to this distance, a new detection has the full cost of a distractor."""
    clutter_distance: float = 2.2
    """From this distance, it has none of that cost."""
    log_size_tolerance: float = 0.25
    """The difference from the target's log size that adds no distance."""
    log_size_distance: float = 3.0
    """The distance that each further unit of log size adds."""
    min_overlap_fraction: float = 0.3
    """A box overlaps another if this fraction of it is inside."""
    overlap_distance: float = 0.2
    """The distance that overlapping another detection adds."""
    occlusion_cost: float = 0.5
    """The cost of a missed detection behind another detection."""
    disappearance_cost: float = 4.5
    """The cost of a missed detection in the open."""
    fully_exposed_fraction: float = 2 / 3
    """A box is in the open if this fraction of it is uncovered and in view."""
    max_uncovered_fraction: float = 0.05
    """A box that detections cover less than this has disappeared."""
    skipped_miss_cost_fraction: float = 0.2
    """The fraction of those costs in a skipped frame, where partly covered objects are missed."""
    occupied_position_cost: float = 4.0
    """The cost of reappearing exactly where a visible distractor is predicted."""
    distant_reappearance_cost: float = 7.0
    """The cost of the target reappearing beyond `max_reappearance_sizes`."""
    near_residual_sizes: float = 0.4
    """A detection within this error is at its predicted position."""
    neighbor_radius_sizes: float = 3.5
    """A distractor within this radius of the target affects the cost temperature."""
    calm_residual_sizes: float = 0.15
    """If both exceed this prediction error, the excess becomes the cost temperature."""
    temperature_gain: float = 7.0
    """All costs are divided by 1 plus this multiple of the temperature."""
    temperature_half_life_s: float = 1 / 30
    """The decay of the temperature."""

    # Reporting the target

    max_error_probability: float = 0.07
    """The target is reported if the probability that it is another object is below this."""
    error_probability_decay: float = 12.0
    """How strongly the temperature and the accumulated ambiguity lower that limit."""
    max_accumulated_ambiguity_s: float = 1 / 30
    """Above this time integral of the distractors' probability, the target stays lost."""
    max_acquire_distance: float = 0.6
    """The distance up to which a lost target is reported again."""
    max_hold_distance: float = 1.2
    """The distance up to which a target at its predicted position stays reported."""
    max_distance_increase: float = 0.5
    """How much its distance may rise from one frame to the next."""
    min_absence_s: float = 0.08
    """After this absence, the target is also compared with its first appearance."""
    min_truncated_area_ratio: float = 0.4
    """A truncated box below this fraction of the target's area is not reported."""
    merged_area_ratio: float = 1.4
    """A box above this multiple of the target's area may include a missing distractor."""
    max_merge_s: float = 0.19
    """How long a missing distractor may share the target's box."""
    target_average_gain: float = 0.2
    """The weight of a reported detection in the target's average size and appearance."""
