"""Tracks plants through a stream, analyzes a few views of each, and reports each plant once."""

from collections.abc import Callable, Sequence

import numpy as np

from leafwatch.capture.source import Frame
from leafwatch.geometry import Box, Image, Point
from leafwatch.tracking.appearance import AppearanceTemplate
from leafwatch.tracking.matching import compute_match_scores, fills_region, match_greedily
from leafwatch.tracking.motion import MotionEstimate, MotionEstimator, refine_motion
from leafwatch.tracking.track import Odometry, Track, TrackResult
from leafwatch.vision.result import PlantResult, select_representative_view
from leafwatch.vision.types import Plant, SegmentationResult

MIN_CONFIRMATION_FRAMES = 3
STATIONARY_TIMEOUT_FRAMES = 45  # if the camera has never moved, a truncated plant will not come into full view
UNUSABLE_FRAMES_TO_RESET = 5  # after this many in a row, any plant may have moved
MAX_TRACKS = 500
# Distances are fractions of the region's width or height.
FAST_DISTANCE_PER_FRAME = 0.15  # a faster plant may leave before its third frame
MIN_MOTION_DISTANCE = 0.03
MIN_CROSSING_DISTANCE = 0.8
MAX_CROSSED_WAIT_DISTANCE = 1.5  # from the region's center; beyond it, a partly seen plant that crossed is reported
MAX_WAIT_DISTANCE = 9  # likewise for a plant that did not cross
MAX_RETAINED_DISTANCE = 10
MAX_ODOMETRY_DRIFT = 1  # the odometry does not advance on an empty belt

AnalyzePlants = Callable[[Image, Sequence[Plant]], list[PlantResult]]


class Tracker:
    def __init__(
        self, analyze_plants: AnalyzePlants, waits_for_motion: bool = False, reports_returns: bool = False
    ) -> None:
        """
        Args:
            analyze_plants: Called with the plants of a frame that are due for a view.
            waits_for_motion: Keep waiting for a whole view of a truncated plant, even if the image has never moved.
            reports_returns: Report a returning plant again, with `has_returned`. For callers that identify plants
                more reliably than by appearance.
        """
        self._analyze_plants = analyze_plants
        self._waits_for_motion = waits_for_motion
        self._reports_returns = reports_returns
        self._motion_estimator = MotionEstimator()
        self._tracks: list[Track] = []
        self._previous_scene_tracks: list[Track] = []
        self._scene_frame_count = 0
        self._unusable_frame_count = 0
        self._last_displacement = Point()
        self._has_moved = False
        self._region = Box(0, 0, 1, 1)
        self.odometry = Odometry()
        self.is_parked = False  # while True, no plant is tracked; cleared when the image moves

    def update(self, frame: Frame, segmentation: SegmentationResult) -> list[TrackResult]:
        """Return the plants whose verdict becomes final in `frame`."""
        if segmentation.quality_issue:  # not an empty scene, so no track counts a miss
            self._unusable_frame_count += 1
            return []
        self._region = segmentation.region
        results = []
        motion = self._motion_estimator.estimate_motion(frame.image[self._region.slices])
        if motion is None:
            results = self._change_scene()
            motion = MotionEstimate(Point(), is_measured=True)
        self._advance_tracks()
        matches = self._match_plants(() if self.is_parked else segmentation.plants, motion)
        self._record_matches(frame, matches)

        if self._region.measure_relative_length(self.odometry.offset) > MIN_MOTION_DISTANCE:
            self._has_moved = True
        if self._has_moved:
            self.is_parked = False
        results += [self._report_track(track) for track in self._tracks if self._is_ready_to_report(track)]
        self._tracks = [track for track in self._tracks if self._should_retain(track)][-MAX_TRACKS:]
        return results

    def finish(self) -> list[TrackResult]:
        """End the scene: report the waiting plants from the views that they have, and discard all tracks."""
        waiting = [track for track in self._tracks if self._is_confirmed(track) and not track.is_reported]
        results = [self._report_track(track) for track in waiting]
        self._tracks = []
        self._previous_scene_tracks = []
        self._scene_frame_count = 0
        self._has_moved = False
        self.odometry = Odometry(self.odometry.epoch + 1)
        return results

    def _change_scene(self) -> list[TrackResult]:
        visible_tracks = [track for track in self._tracks if not track.is_lost]
        results = self.finish()
        self._previous_scene_tracks = visible_tracks
        self.is_parked = False
        return results

    def _advance_tracks(self) -> None:
        was_interrupted = self._unusable_frame_count >= UNUSABLE_FRAMES_TO_RESET
        if was_interrupted:
            self.odometry = Odometry(self.odometry.epoch + 1, self.odometry.offset)
        for track in self._tracks:
            track.missed_count += 1
            if track.is_lost or was_interrupted:
                track.needs_identification = True
        self._scene_frame_count += 1
        self._unusable_frame_count = 0

    def _match_plants(self, plants: Sequence[Plant], motion: MotionEstimate) -> list[tuple[Track, Plant]]:
        """Pair `plants` with tracks, and advance the odometry. A plant that matches no track starts a new one."""
        boxes = [plant.box for plant in plants]
        active_tracks = [track for track in self._tracks if not track.is_lost]
        # Phase correlation follows the surroundings if they have more texture than the belt, so the previous
        # displacement and no displacement are tried too.
        hypothesis_scores = []
        for weight, displacement in ((1, motion.displacement), (0.9, self._last_displacement), (0.8, Point())):
            offset = self.odometry.offset + displacement
            predicted_boxes = [track.predict_box(offset) for track in active_tracks]
            hypothesis_scores.append(weight * compute_match_scores(predicted_boxes, boxes, self._region))
        scores = np.max(hypothesis_scores, axis=0)
        tracks_by_index = {index: active_tracks[row] for index, row in match_greedily(scores).items()}

        box_pairs = [
            (track.last_box, boxes[index]) for index, track in tracks_by_index.items() if track.missed_count == 1
        ]
        self._advance_odometry(refine_motion(motion, box_pairs, self._region))

        # At the frame's edge, one plant's leaf tips are segmented separately. They merge as it enters, which leaves
        # unmatched tracks, and split as it leaves, which leaves unmatched plants.
        merged_tracks = [
            track
            for track, track_scores in zip(active_tracks, scores, strict=True)
            if track_scores.any() and track not in tracks_by_index.values()
        ]
        self._tracks = [
            track for track in self._tracks if track not in merged_tracks or track.is_reported or track.views
        ]
        unmatched_plants = [
            plant
            for index, plant in enumerate(plants)
            if index not in tracks_by_index and not (plant.is_truncated and scores[:, index].any())
        ]
        matches = [(track, plants[index]) for index, track in tracks_by_index.items()]
        return matches + self._resume_or_start_tracks(unmatched_plants)

    def _advance_odometry(self, motion: MotionEstimate) -> None:
        self._last_displacement = motion.displacement
        epoch = self.odometry.epoch if motion.is_measured else self.odometry.epoch + 1
        self.odometry = Odometry(epoch, self.odometry.offset + motion.displacement)

    def _resume_or_start_tracks(self, plants: Sequence[Plant]) -> list[tuple[Track, Plant]]:
        if not plants:
            return []
        lost_tracks = [track for track in self._tracks if track.is_lost]
        predicted_boxes = [track.predict_box(self.odometry.offset) for track in lost_tracks]
        rows = match_greedily(compute_match_scores(predicted_boxes, [plant.box for plant in plants], self._region))
        return [
            (lost_tracks[rows[index]] if index in rows else self._start_track(plant), plant)
            for index, plant in enumerate(plants)
        ]

    def _start_track(self, plant: Plant) -> Track:
        track = Track.from_plant(plant, self.odometry.offset)
        self._tracks.append(track)
        return track

    def _record_matches(self, frame: Frame, matches: Sequence[tuple[Track, Plant]]) -> None:
        """Update each track, and analyze the plants that are due for a view."""
        due_tracks = []
        due_plants = []
        for track, plant in matches:
            if not plant.is_truncated and (track.needs_identification or not track.appearance):
                track = self._identify_plant(track, frame, plant)
                if track.is_reported and self._reports_returns:
                    track.is_reported = False
                    track.has_returned = True
                    track.last_view = None
            is_whole = not plant.is_truncated or fills_region(plant.box, self._region)
            track.record_match(frame, plant, self.odometry, is_whole)
            if is_whole and track.is_view_due(self._region):
                due_tracks.append(track)
                due_plants.append(plant)
        for track, result in zip(due_tracks, self._analyze_plants(frame.image, due_plants), strict=True):
            track.add_view(TrackResult(result, frame))

    def _identify_plant(self, track: Track, frame: Frame, plant: Plant) -> Track:
        """Verify by appearance the `track` that motion predicts for `plant`, and return the track to use."""
        appearance = AppearanceTemplate.from_image(frame.image, plant.box)
        if track.appearance:
            if track.appearance.is_same_plant(appearance):
                return track
            track.mark_lost()
            track = self._start_track(plant)
        nearby_tracks = [
            other
            for other in self._tracks
            if other.missed_count > 1 and self._measure_distance(other, plant.box.center) < MAX_ODOMETRY_DRIFT
        ]
        for other in (*nearby_tracks, *self._previous_scene_tracks):
            is_candidate = other is not track and other.is_reported
            if is_candidate and other.appearance and other.appearance.is_same_plant(appearance):
                other.appearance = None
                self._tracks = [kept for kept in self._tracks if kept is not other]
                track.is_reported = True
                track.best_partial_view = None
                break
        return track

    def _is_confirmed(self, track: Track) -> bool:
        if track.hit_count >= min(MIN_CONFIRMATION_FRAMES, self._scene_frame_count):
            return True
        distance = self._region.measure_relative_length(self.odometry.offset - track.first_offset)
        frame_count = max(1, track.hit_count + track.missed_count)
        return track.hit_count > 1 and distance / frame_count > FAST_DISTANCE_PER_FRAME

    def _is_ready_to_report(self, track: Track) -> bool:
        if track.is_reported or not self._is_confirmed(track):
            return False
        if track.views:
            return track.has_enough_views or track.is_lost
        if not track.is_lost:
            return track.hit_count >= STATIONARY_TIMEOUT_FRAMES and not (self._has_moved or self._waits_for_motion)
        if not self._has_moved:
            return True
        # A plant that only appeared at the frame's edge may still return and be seen whole.
        has_crossed = self._region.measure_relative_length(track.max_displacement) > MIN_CROSSING_DISTANCE
        max_distance = MAX_CROSSED_WAIT_DISTANCE if has_crossed else MAX_WAIT_DISTANCE
        return self._measure_distance(track, self._region.center) > max_distance

    def _should_retain(self, track: Track) -> bool:
        if not track.is_lost:
            return True
        is_plant = track.is_reported or self._is_confirmed(track)
        return is_plant and self._measure_distance(track, self._region.center) < MAX_RETAINED_DISTANCE

    def _measure_distance(self, track: Track, point: Point) -> float:
        """Return the distance from the track's predicted center to `point`, as a fraction of the region."""
        return self._region.measure_relative_length(track.predict_box(self.odometry.offset).center - point)

    def _report_track(self, track: Track) -> TrackResult:
        views = track.views
        track_points = tuple(track.track_points)
        if not views:
            assert track.best_partial_view
            frame, plant, track_point = track.best_partial_view
            views = [TrackResult(self._analyze_plants(frame.image, [plant])[0], frame)]
            track_points = (track_point,)
        track.is_reported = True
        track.views = []
        track.best_partial_view = None
        track.track_points.clear()
        views = [view for view in views if not view.result.quality_issue] or views
        best = views[select_representative_view([view.result for view in views], self._region.center)]
        return TrackResult(best.result, best.frame, len(views), track_points, track.has_returned)
