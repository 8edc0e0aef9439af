"""The state of one tracked plant, and its final result."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from leafwatch.capture.source import Frame
from leafwatch.geometry import Box, Point
from leafwatch.tracking.appearance import AppearanceTemplate
from leafwatch.vision.result import PlantResult
from leafwatch.vision.types import Plant

REQUIRED_VIEWS = 3  # without a quality issue
MAX_VIEWS = 6
# The next view is due after this many frames or this distance, whichever comes first.
VIEW_INTERVAL_FRAMES = 5
VIEW_INTERVAL_DISTANCE = 0.1  # as a fraction of the region's width or height
MAX_MISSED_FRAMES = 10
MIN_BOX_GROWTH = 1.03


class Odometry(NamedTuple):
    """The image's accumulated displacement. For a fixed object, `pixel - offset` is constant within one `epoch`."""

    epoch: int = 0
    offset: Point = Point()


class TrackPoint(NamedTuple):
    timestamp_s: float
    center: Point
    odometry: Odometry = Odometry()


@dataclass(frozen=True)
class TrackResult:
    """A plant's final result, the frame that its boxes refer to, and the positions at which it was seen."""

    result: PlantResult
    frame: Frame
    view_count: int = 1
    track_points: Sequence[TrackPoint] = ()
    has_returned: bool = False  # its appearance matches a plant that was already reported


class PartialView(NamedTuple):
    frame: Frame
    plant: Plant
    track_point: TrackPoint


@dataclass(eq=False)
class Track:
    reference_box: Box  # its most complete box, at the odometry offset `reference_offset`
    reference_offset: Point
    first_offset: Point
    last_box: Box
    hit_count: int = 0  # frames in which it was matched
    missed_count: int = 0  # frames since the last match
    max_displacement: Point = field(default_factory=Point)  # from `first_offset`, while in view
    appearance: AppearanceTemplate | None = None  # from the latest frame in which it was not truncated
    needs_identification: bool = False  # it was out of view, so the plant at its position may be another one
    views: list[TrackResult] = field(default_factory=list)
    last_view: tuple[int, Point] | None = None  # `hit_count` and the box's center at the latest view
    track_points: list[TrackPoint] = field(default_factory=list)  # stays short: a whole plant is reported soon
    best_partial_view: PartialView | None = None
    is_reported: bool = False
    has_returned: bool = False

    @classmethod
    def from_plant(cls, plant: Plant, offset: Point) -> Track:
        return cls(reference_box=plant.box, reference_offset=offset, first_offset=offset, last_box=plant.box)

    @property
    def is_lost(self) -> bool:
        return self.missed_count > MAX_MISSED_FRAMES

    @property
    def has_enough_views(self) -> bool:
        usable_count = sum(not view.result.quality_issue for view in self.views)
        return usable_count >= REQUIRED_VIEWS or len(self.views) >= MAX_VIEWS

    def mark_lost(self) -> None:
        self.missed_count = MAX_MISSED_FRAMES + 1

    def predict_box(self, offset: Point) -> Box:
        """Return the expected box at the odometry offset `offset`."""
        return self.reference_box.translate(
            round(offset.x - self.reference_offset.x), round(offset.y - self.reference_offset.y)
        )

    def record_match(self, frame: Frame, plant: Plant, odometry: Odometry, is_whole: bool) -> None:
        # A plant that is leaving keeps its box, so that its last leaf tips do not start new tracks.
        if not plant.is_truncated or plant.box.area > MIN_BOX_GROWTH * self.reference_box.area:
            self.reference_box = plant.box
            self.reference_offset = odometry.offset
        self.last_box = plant.box
        self.hit_count += 1
        self.missed_count = 0
        displacement = odometry.offset - self.first_offset
        if displacement.length > self.max_displacement.length:
            self.max_displacement = displacement
        if not plant.is_truncated:
            self.appearance = AppearanceTemplate.from_image(frame.image, plant.box)
            self.needs_identification = False
        if self.is_reported:
            return
        track_point = TrackPoint(frame.timestamp_s, plant.box.center, odometry)
        if is_whole:
            self.track_points.append(track_point)
        if self.views:
            self.best_partial_view = None
        elif not self.best_partial_view or plant.area_px > self.best_partial_view.plant.area_px:
            self.best_partial_view = PartialView(frame, plant, track_point)

    def is_view_due(self, region: Box) -> bool:
        """Views are spaced apart, so that they differ in glare and occlusion."""
        if self.is_reported:
            return False
        if not self.last_view:
            return self.hit_count > 1
        last_hit_count, last_center = self.last_view
        distance = region.measure_relative_length(self.last_box.center - last_center)
        return self.hit_count - last_hit_count >= VIEW_INTERVAL_FRAMES or distance >= VIEW_INTERVAL_DISTANCE

    def add_view(self, view: TrackResult) -> None:
        self.views.append(view)
        self.last_view = (self.hit_count, self.last_box.center)
