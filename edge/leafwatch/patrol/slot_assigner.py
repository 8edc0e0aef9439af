"""Buffers plants and views until their pose or marker is available, then assigns them to slots and records them."""

import time
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from leafwatch.capture.source import Frame, SlotAddress
from leafwatch.codes import SceneVerdict, Verdict, select_worst_verdict
from leafwatch.geometry import Box, Point
from leafwatch.inspector import Inspector
from leafwatch.messages.events import LocationFields, UnlocatedReason
from leafwatch.patrol.empty_slots import EmptySlotDetector
from leafwatch.patrol.locator import PlantLocation, SlotLocator
from leafwatch.patrol.session import PatrolSession
from leafwatch.patrol.slot_map import Slot, SlotMap
from leafwatch.pipeline.event_builders import build_scene
from leafwatch.pipeline.hysteresis import HysteresisCounter
from leafwatch.pipeline.recorder import EventRecorder
from leafwatch.tracking.track import Odometry, TrackPoint, TrackResult
from leafwatch.vision.result import PlantResult
from leafwatch.vision.types import Provenance, SegmentationResult

MAX_PENDING_FRAMES = 40
MAX_PENDING_VIEWS = 1000
MAX_RECENT_ASSIGNMENTS = 1000
FLUSH_POLL_INTERVAL_S = 0.02
UNLOCATED_PLANTS_TO_ALERT = 10
MIN_CANOPY_WIDTH = 1.9  # in pitches; foliage this wide belongs to more than one slot
MAX_TARGET_OFFSET = 0.2  # of the region's size: how far from its center the plant that a trigger names may be


@dataclass(frozen=True)
class FrameView:
    """A segmented frame, as the input of empty slot detection."""

    frame: Frame
    segmentation: SegmentationResult
    odometry: Odometry

    def create_track_point(self, center: Point | None = None) -> TrackPoint:
        return TrackPoint(self.frame.timestamp_s, center or Point(), self.odometry)


@dataclass(frozen=True)
class InspectedStill:
    view: FrameView
    results: Sequence[PlantResult]
    provenance: Provenance

    @property
    def frame(self) -> Frame:
        return self.view.frame


class RecordedPlant(NamedTuple):
    plant_id: str
    verdict: Verdict


class SlotAssigner:
    def __init__(
        self,
        slot_map: SlotMap,
        locator: SlotLocator,
        session: PatrolSession,
        inspector: Inspector,
        recorder: EventRecorder,
    ) -> None:
        self.inspector = inspector
        self.last_unlocated_reason: UnlocatedReason | None = None
        self._slot_map = slot_map
        self._locator = locator
        self._session = session
        self._recorder = recorder
        self._pending_results: deque[TrackResult | InspectedStill] = deque()
        self._pending_views: deque[FrameView] = deque()
        self._empty_slot_detector = EmptySlotDetector()
        # By slot, the first and last timestamp at which its most recently assigned plant was in view.
        self._visible_intervals: dict[Slot, tuple[float, float]] = {}
        self._region = Box(0, 0, 1, 1)
        self._unlocated_hysteresis = HysteresisCounter("position" in recorder.active_faults)

    @property
    def has_position_fault(self) -> bool | None:
        """Whether most recent plants are unlocated, or None while that is between the two thresholds."""
        return self._unlocated_hysteresis.state

    def enqueue_results(self, results: Iterable[TrackResult | InspectedStill]) -> None:
        self._pending_results.extend(results)

    def enqueue_view(self, view: FrameView) -> None:
        self._region = view.segmentation.region
        self._pending_views.append(replace(view, frame=view.frame.without_image()))

    def process_pending(self, odometry: Odometry | None) -> None:
        """Record, in order, the items that no longer wait for a pose or a marker.

        `odometry` is the stream's current one. With None, no item waits for a marker.
        """
        while self._pending_results:
            is_full = len({id(item.frame) for item in self._pending_results}) > MAX_PENDING_FRAMES
            if not is_full and self._must_wait(self._pending_results[0], odometry):
                break
            item = self._pending_results.popleft()
            if isinstance(item, InspectedStill):
                self._record_still(item)
            elif not self._is_marker(item):
                self._locate_and_record(item, self._region)
        while self._pending_views:
            is_full = len(self._pending_views) > MAX_PENDING_VIEWS
            if not is_full and self._must_wait(self._pending_views[0], odometry):
                break
            self._vote_on_empty_slots(self._pending_views.popleft())
        is_flushed = odometry is None and not self._pending_views
        for slot, first_seen in self._empty_slot_detector.pop_empty_slots(include_visible=is_flushed):
            self._session.record_empty_slot(slot, first_seen)

    def flush(self) -> None:
        """Record every pending item. It blocks for late poses, up to `late_s`, but does not wait for markers."""
        self.process_pending(None)
        while self._pending_results or self._pending_views:
            time.sleep(FLUSH_POLL_INTERVAL_S)
            self.process_pending(None)

    def _must_wait(self, item: TrackResult | InspectedStill | FrameView, odometry: Odometry | None) -> bool:
        now_s = time.monotonic()
        locator = self._locator
        if isinstance(item, InspectedStill):
            return not _get_slot_address(item.frame) and locator.is_pose_pending(item.frame.timestamp_s, now_s)
        last_point = item.track_points[-1] if isinstance(item, TrackResult) else item.create_track_point()
        if locator.is_pose_pending(last_point.timestamp_s, now_s):
            return True
        if odometry is None:
            return False
        if not locator.is_marker_pending(last_point, Box.from_image(item.frame.image), odometry, now_s):
            return False
        return isinstance(item, FrameView) or not locator.find_tray_slot(item.track_points)

    def _is_marker(self, track_result: TrackResult) -> bool:
        markers = self._locator.markers
        return markers is not None and markers.is_marker(track_result.track_points[-1], track_result.result.box)

    def _vote_on_empty_slots(self, view: FrameView) -> None:
        transforms = self._locator.compute_transforms(view.create_track_point(), Box.from_image(view.frame.image))
        self._empty_slot_detector.add_view(transforms, view.segmentation, view.frame.time)

    def _record_still(self, still: InspectedStill) -> None:
        view = still.view
        quality_issue = view.segmentation.quality_issue
        candidates = [
            TrackResult(result, view.frame, track_points=[view.create_track_point(result.box.center)])
            for result in still.results
        ]
        plants = [candidate for candidate in candidates if not self._is_marker(candidate)]
        address = _get_slot_address(view.frame)
        slot = self._resolve_slot_address(address) if address else None
        if slot:
            recorded = [] if quality_issue else self._record_addressed_slot(plants, slot, view)
            location_fields = self._session.build_location_fields(PlantLocation(slot))
        elif address:
            location = PlantLocation(unlocated_reason="not_in_layout")
            recorded = [self._record_plant(plant, location) for plant in plants]
            location_fields = self._session.build_location_fields(location)
        else:
            recorded = self._record_unaddressed_still(plants, view)
            location_fields = LocationFields(patrol_id=self._session.patrol.id)
        verdicts = [plant.verdict for plant in recorded]
        verdict: SceneVerdict = "unsure" if quality_issue else select_worst_verdict(verdicts)
        plant_ids = [plant.plant_id for plant in recorded]
        scene = build_scene(view.frame, verdict, quality_issue, plant_ids, location_fields)
        self._recorder.record_scene(scene.with_provenance(still.provenance))

    def _resolve_slot_address(self, address: SlotAddress) -> Slot | None:
        """The address may omit the rack if the layout has only one, and the level if the rack has only one."""
        racks = self._slot_map.racks
        default_rack_name = next(iter(racks)) if len(racks) == 1 else ""
        rack = racks.get(address.rack or default_rack_name)
        if not rack or not str(address.slot).isdecimal():
            return None
        if address.level is None and rack.levels > 1:
            return None
        slot = Slot(rack.name, 1 if address.level is None else address.level, int(address.slot))
        return slot if slot in self._slot_map.zone_by_slot else None

    def _record_addressed_slot(self, plants: Sequence[TrackResult], slot: Slot, view: FrameView) -> list[RecordedPlant]:
        """Record only the plant at the image center, since its neighbors get their own triggers."""
        region = view.segmentation.region
        candidates = [plant for plant in plants if plant.result.plant.contains_point(region.center)]
        if not candidates:
            candidates = [
                plant
                for plant in plants
                if region.measure_relative_length(plant.result.box.center - region.center) <= MAX_TARGET_OFFSET
            ]
        if not candidates:
            self._session.record_empty_slot(slot, view.frame.time, is_requested=True)
            return []
        target = min(candidates, key=lambda plant: plant.result.box.center.measure_distance(region.center))
        location = PlantLocation(slot, self._locator.find_tray_slot(target.track_points))
        return [self._record_plant(target, location, is_requested=True)]

    def _record_unaddressed_still(self, plants: Sequence[TrackResult], view: FrameView) -> list[RecordedPlant]:
        recorded = [self._locate_and_record(plant, view.segmentation.region) for plant in plants]
        if not view.segmentation.quality_issue:
            self._vote_on_empty_slots(view)
            for slot, first_seen in self._empty_slot_detector.pop_empty_slots(include_visible=True, min_votes=1):
                self._session.record_empty_slot(slot, first_seen)
        return [plant for plant in recorded if plant]

    def _locate_and_record(self, track_result: TrackResult, region: Box) -> RecordedPlant | None:
        """Skip a truncated plant whose slot is out of view, and an unlocated plant that was reported before."""
        plant = track_result.result.plant
        frame = track_result.frame
        frame_box = Box.from_image(frame.image)
        frame_point = next(point for point in track_result.track_points if point.timestamp_s == frame.timestamp_s)
        transforms = self._locator.compute_transforms(frame_point, frame_box)
        is_canopy = any(plant.box.long_side >= MIN_CANOPY_WIDTH * transform.pitch_px for transform in transforms)
        covered_slots: dict[Slot, Point] = {}
        if plant.is_truncated or is_canopy:  # the center of its box is unreliable, so use the slots under its mask
            for transform in transforms:
                visible_slots = transform.find_visible_slots(region)
                covered_slots |= {slot: pixel for slot, pixel in visible_slots if plant.contains_point(pixel)}
        if covered_slots:
            location, canopy_slots = self._select_nearest_slots(covered_slots, frame_point.center, is_canopy)
        elif plant.is_truncated and transforms:
            return None
        else:
            location = self._locator.locate_plant(track_result.track_points, frame_box)
            location = self._reserve_slot(location, track_result.track_points)
            canopy_slots = []
        if track_result.has_returned and not location.home_slot:
            return None
        self._unlocated_hysteresis.record_sample(not location.home_slot, UNLOCATED_PLANTS_TO_ALERT)
        self.last_unlocated_reason = location.unlocated_reason or self.last_unlocated_reason
        return self._record_plant(track_result, location, canopy_slots)

    def _select_nearest_slots(
        self, slot_pixels: Mapping[Slot, Point], plant_center: Point, is_canopy: bool
    ) -> tuple[PlantLocation, list[Slot]]:
        """Return the location nearest to `plant_center`, and the other zone slots under a closed canopy."""
        slots = sorted(slot_pixels, key=lambda slot: slot_pixels[slot].measure_distance(plant_center))
        rack_slot = next((slot for slot in slots if slot.rack), None)
        tray_slot = next((slot for slot in slots if not slot.rack), None)
        location = PlantLocation(rack_slot, tray_slot)
        # With trays on racks, only the nearest tray slot can be paired with its rack slot.
        if not is_canopy or (rack_slot and tray_slot):
            return location, []
        return location, [slot for slot in slots if slot != location.home_slot and slot in self._slot_map.zone_by_slot]

    def _reserve_slot(self, location: PlantLocation, track_points: Sequence[TrackPoint]) -> PlantLocation:
        """Two plants that were in view at the same time are distinct, so only the first one gets the slot."""
        home = location.home_slot
        if not home:
            return location
        first_s = track_points[0].timestamp_s
        last_s = track_points[-1].timestamp_s
        if home in self._visible_intervals:
            other_first_s, other_last_s = self._visible_intervals[home]
            if other_first_s <= last_s and first_s <= other_last_s:
                return PlantLocation(unlocated_reason="slot_taken")
        if len(self._visible_intervals) > MAX_RECENT_ASSIGNMENTS:
            del self._visible_intervals[next(iter(self._visible_intervals))]
        self._visible_intervals[home] = (first_s, last_s)
        return location

    def _record_plant(
        self,
        track_result: TrackResult,
        location: PlantLocation,
        canopy_slots: Sequence[Slot] = (),
        is_requested: bool = False,
    ) -> RecordedPlant:
        track_result = self._apply_slot_baseline(track_result, location)
        plant_id = self._session.record_plant(track_result, location, canopy_slots, is_requested)
        return RecordedPlant(plant_id, track_result.result.verdict)

    def _apply_slot_baseline(self, track_result: TrackResult, location: PlantLocation) -> TrackResult:
        """The first analysis used the most similar baseline. Repeat it if the layout assigns another one."""
        baseline = self._slot_map.get_baseline(location.rack_slot, location.tray_slot)
        if not baseline or track_result.result.baseline in (baseline, None):
            return track_result
        analyzer = self.inspector.create_analyzer(baseline)
        (result,) = analyzer.analyze_plants(track_result.frame.image, [track_result.result.plant])
        return replace(track_result, result=result, view_count=1)


def _get_slot_address(frame: Frame) -> SlotAddress | None:
    return frame.trigger.slot_address if frame.trigger else None
