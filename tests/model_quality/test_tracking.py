"""The tracker on the starter models' segmentation of moving scenes."""

from threading import Event

import numpy as np
import pytest

from leafwatch import read_photo
from leafwatch.capture.simulated import STEP_PX, SimulatedSource
from leafwatch.capture.source import Frame
from leafwatch.image_io import list_images
from leafwatch.resizing import resize
from leafwatch.settings.schema import SimulatorSettings
from leafwatch.simulator.scene import draw_scene
from leafwatch.tracking.stream_inspector import StreamInspector
from support.scenes import DECAYED, HEALTHY, render_scene

FRAME_WIDTH = 1292


def track_images(inspector, images):
    stream = StreamInspector(inspector.analyzer, inspector.correction)
    tracks = []
    for index, image in enumerate(images):
        tracks += stream.process_frame(Frame(image, str(index), is_still=False)).results
    return tracks + stream.finish()


def simulate_images(layout, scene_count):
    settings = SimulatorSettings(layout=layout, seed=5, scenes=scene_count, frame_rate=1e6)
    return (frame.image for frame in SimulatedSource(settings).read_captures(Event()))


def crop_frames(strip, pans):
    return (strip[:, pan : pan + FRAME_WIDTH].copy() for pan in pans)


@pytest.mark.parametrize(("layout", "plant_count"), [("belt", 4), ("raft", 24)])
def test_each_passing_plant_is_reported_once_from_whole_views(inspector, layout, plant_count):
    tracks = track_images(inspector, simulate_images(layout, 2))
    # Scene n starts n + 1 frame widths along the belt.
    expected_boxes = [
        plant.box.translate(FRAME_WIDTH * (index + 1), 0)
        for index in range(2)
        for plant in draw_scene(5, layout, index, 0.4).plants
    ]
    boxes = [track.result.box.translate(STEP_PX * int(track.frame.source), 0) for track in tracks]
    assert len(tracks) == plant_count
    assert [sum(box.compute_iou(expected) > 0.8 for box in boxes) for expected in expected_boxes] == [1] * plant_count
    assert {track.view_count for track in tracks} == {3}
    assert not any(track.result.plant.is_truncated for track in tracks)


def test_dropped_and_dark_frames_cause_no_duplicate(inspector):
    rng = np.random.default_rng(0)
    delivered = (image for image in simulate_images("raft", 1) if rng.random() > 0.3)
    images = (image // 10 if rng.random() < 0.1 else image for image in delivered)
    assert len(track_images(inspector, images)) == 12


@pytest.mark.parametrize("step_px", [60, 150, 300])
def test_a_fast_belt_loses_no_head(inspector, step_px):
    empty = render_scene().image
    belt = np.hstack([empty, render_scene(HEALTHY, DECAYED).image, empty])
    tracks = track_images(inspector, crop_frames(belt, range(0, 2 * FRAME_WIDTH, step_px)))
    assert sorted(track.result.verdict for track in tracks) == ["affected", "healthy"]


def test_a_scene_change_starts_a_new_track_at_the_same_position(inspector, head_images):
    tracks = track_images(inspector, [image for image in head_images for _ in range(2)])
    assert [track.result.verdict for track in tracks] == ["healthy", "affected", "affected"]


def test_closed_canopy_is_reported_once_per_frame_width(inspector, dataset_root):
    paths = list_images(dataset_root / "lettuce-tipburn/train/images")
    paths = [path for path in paths if path.name.startswith("19days")][:7]
    canopy = np.hstack([resize(read_photo(path), 720, 964) for path in paths])
    tracks = track_images(inspector, crop_frames(canopy, range(0, 3700, 40)))
    assert sum(track.result.box.width > 1200 for track in tracks) in (3, 4)
