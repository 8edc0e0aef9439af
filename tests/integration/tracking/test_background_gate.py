"""The background gate with the starter segmenter."""

from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest

from leafwatch.simulator.plant import Condition, draw_plant
from leafwatch.simulator.scene import Scene, draw_background
from leafwatch.tracking.background_gate import MAX_SKIPPED_FRAMES_ON_LEAF_COLORS, BackgroundGate

FRAME_SIZE = (646, 482)


@pytest.fixture
def stages():
    """The names of the stages that `analyzer` has run. Each frame that passes the gate starts with `quality`."""
    return []


@pytest.fixture
def analyzer(inspector, stages):
    def record_stage(name):
        stages.append(name)
        return nullcontext()

    return replace(inspector.analyzer, time_stage=record_stage)


@pytest.fixture
def raft():
    return draw_background(np.random.default_rng(0), "raft", FRAME_SIZE)


def segment_moving_background(gate, analyzer, background, frame_count):
    return [gate.segment_plants(analyzer, np.roll(background, 11 * index, axis=1)) for index in range(frame_count)]


@pytest.mark.parametrize("seed", range(8))
def test_an_empty_belt_is_rarely_segmented_but_a_plant_is_found_in_its_first_frame(analyzer, stages, seed):
    rng = np.random.default_rng(seed)
    gate = BackgroundGate()
    belt = draw_background(rng, "belt", FRAME_SIZE)
    assert not any(result.plants for result in segment_moving_background(gate, analyzer, belt, 40))
    assert stages.count("quality") < 10
    scene = Scene.from_background(belt)
    scene.add_plant(draw_plant(rng, 30, Condition("red" if seed % 2 else "green")), 300, 200)
    assert len(gate.segment_plants(analyzer, scene.image).plants) == 1


def test_a_leaf_colored_background_is_segmented_often(analyzer, stages, raft):
    raft[100:103] = (70, 130, 40)
    raft[300:303] = (70, 130, 40)
    assert not any(result.plants for result in segment_moving_background(BackgroundGate(), analyzer, raft, 30))
    assert 30 // (MAX_SKIPPED_FRAMES_ON_LEAF_COLORS + 1) <= stages.count("quality") < 30


def test_a_light_failure_over_an_empty_belt_is_detected_immediately(analyzer, raft):
    gate = BackgroundGate()
    assert not any(result.quality_issue for result in segment_moving_background(gate, analyzer, raft, 5))
    assert gate.segment_plants(analyzer, raft // 10).quality_issue == "dark"


def test_new_settings_apply_to_the_next_frame_of_an_empty_belt(analyzer, raft):
    gate = BackgroundGate()
    segment_moving_background(gate, analyzer, raft, 5)
    strict_settings = analyzer.quality_settings.model_copy(update={"min_brightness": 254})
    assert gate.segment_plants(replace(analyzer, quality_settings=strict_settings), raft).quality_issue == "dark"
