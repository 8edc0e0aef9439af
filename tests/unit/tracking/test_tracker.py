"""The tracker on scripted detections. A pan is the belt's x coordinate at the left edge of the frame."""

import itertools

import numpy as np
import pytest

from leafwatch.capture.source import Frame
from leafwatch.tracking.tracker import Tracker
from support.scripted_vision import ScriptedAnalyzer

FRAME_WIDTH = 320


def track_images(images, finish=True, **tracker_options):
    analyzer = ScriptedAnalyzer()
    tracker = Tracker(analyzer.analyze_plants, **tracker_options)
    tracks = []
    for index, image in enumerate(images):
        tracks += tracker.update(Frame(image, str(index), is_still=False), analyzer.segment_plants(image))
    if finish:
        tracks += tracker.finish()
    return tracks


def crop_frames(strip, pans):
    return [strip[:, pan : pan + FRAME_WIDTH].copy() for pan in pans]


def list_verdicts(tracks):
    return [track.result.verdict for track in tracks]


def test_each_passing_plant_is_reported_once_from_three_whole_views(belt):
    tracks = track_images(crop_frames(belt, range(0, 1280, 20)))
    assert list_verdicts(tracks) == ["healthy", "affected"]
    assert [track.view_count for track in tracks] == [3, 3]
    assert not any(track.result.plant.is_truncated for track in tracks)


def test_a_stationary_plant_is_reported_once_while_in_view(affected_segment):
    assert list_verdicts(track_images([affected_segment] * 60, finish=False)) == ["affected"]


def test_a_stationary_plant_at_the_edge_is_reported_as_truncated(healthy_segment):
    (track,) = track_images([healthy_segment[:, 140:].copy()] * 60, finish=False)
    assert track.result.plant.is_truncated


def test_waits_for_motion_defers_a_stationary_plant_at_the_edge(healthy_segment):
    assert track_images([healthy_segment[:, 140:].copy()] * 60, finish=False, waits_for_motion=True) == []


@pytest.mark.parametrize(
    "waypoints",
    [
        pytest.param([0, 700, 250, 1280], id="first plant leaves and returns"),
        pytest.param([0, 1280, 0], id="there and back"),
        pytest.param([0, 120, 0, 0, 0, 1280], id="first plant appears only partly at first"),
        pytest.param([0, *[160] * 10, 1280], id="belt stops with half a plant in view"),
    ],
)
def test_stops_and_reversals_cause_no_duplicate(belt, waypoints):
    pans = []
    for start, end in itertools.pairwise(waypoints):
        pans += range(start, end, 20 if end > start else -20) or [start] * 6
    tracks = track_images(crop_frames(belt, pans))
    assert list_verdicts(tracks) == ["healthy", "affected"]
    assert not any(track.result.plant.is_truncated for track in tracks)


def test_reports_returns_reports_a_returning_plant_again(belt):
    pans = [*range(0, 640, 20), *[640] * 12, *range(640, 200, -20)]
    tracks = track_images(crop_frames(belt, pans), reports_returns=True)
    assert [track.has_returned for track in tracks] == [False, True]


def test_a_partly_seen_plant_is_awaited_while_the_belt_runs_far_back(empty_segment, healthy_segment, affected_segment):
    strip = np.hstack([affected_segment, affected_segment[::-1], healthy_segment[::-1], healthy_segment, empty_segment])
    tracks = track_images(crop_frames(strip, [*range(770, 100, -30), *range(110, 1280, 30)]))
    healthy_tracks = [track for track in tracks if track.result.verdict == "healthy"]
    assert [track.result.plant.is_truncated for track in healthy_tracks] == [False, False]


def test_another_plant_that_enters_where_one_left_is_reported(belt):
    pans = [*range(320, 640, 20), *[640] * 12, *range(1280, 950, -20)]
    assert list_verdicts(track_images(crop_frames(belt, pans))) == ["healthy", "affected"]


def test_a_plant_is_reidentified_after_many_dark_frames(belt):
    pans = [*[280] * 14, *range(280, 365, 3)]
    images = crop_frames(belt, pans)
    images = [image // 10 if 295 < pan < 350 else image for pan, image in zip(pans, images, strict=True)]
    assert len(track_images(images)) == 1


def test_a_scene_change_starts_a_new_track_at_the_same_position(healthy_segment, affected_segment):
    images = [healthy_segment] * 2 + [affected_segment] * 2 + [affected_segment[::-1].copy()] * 2
    assert list_verdicts(track_images(images)) == ["healthy", "affected", "affected"]
