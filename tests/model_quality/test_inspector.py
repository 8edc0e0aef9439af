"""The Python API with the starter models, on simulated scenes."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from leafwatch import InputError, Inspector
from leafwatch.geometry import Box
from leafwatch.settings.schema import ModelSettings, Settings
from leafwatch.simulator.plant import Condition
from leafwatch.simulator.scene import draw_scene
from support.degradations import DEGRADATIONS
from support.scenes import DECAYED, HEALTHY, MAGNESIUM, add_stain, render_farm_images, render_scene


def inspect_left_to_right(inspector, scene):
    return sorted(inspector.inspect(scene.image).plants, key=lambda plant: plant.box)


def test_each_head_gets_its_own_verdict(inspector):
    scene = render_scene(HEALTHY, MAGNESIUM, DECAYED, Condition("red"), size=(1600, 500))
    plants = inspect_left_to_right(inspector, scene)
    assert [plant.verdict for plant in plants] == ["healthy", "affected", "affected", "healthy"]
    _, deficient, decayed, _ = plants
    assert deficient.diagnosis.kind == "deficiency"
    assert deficient.diagnosis.label == "magnesium"
    assert not deficient.diagnosis.tested_on_real
    assert [defect.label for defect in decayed.defects] == ["decayed"]
    assert decayed.defects[0].box.compute_iou(scene.plants[2].labeled_boxes[0].box) > 0.5


def test_a_symptom_is_not_assigned_to_a_neighbor(inspector):
    plants = inspect_left_to_right(inspector, render_scene(HEALTHY, DECAYED, HEALTHY, size=(900, 300)))
    assert [plant.verdict for plant in plants] == ["healthy", "affected", "healthy"]


@pytest.mark.parametrize(
    ("nutrient", "symptom"), [("magnesium", "yellow"), ("potassium", "necrosis"), ("calcium", "tipburn")]
)
def test_a_deficient_plant_is_reported_with_its_visible_symptom(inspector, nutrient, symptom):
    (plant,) = inspector.inspect(render_scene(Condition(deficiency=nutrient), size=(400, 400)).image).plants
    assert symptom in {defect.label for defect in plant.defects}


@pytest.mark.parametrize("color", [(235, 235, 230), (150, 60, 170), (40, 80, 220), (170, 165, 160)])
def test_tissue_that_matches_no_label_is_not_healthy(inspector, color):
    scene = render_scene(HEALTHY, seed=0)
    assert inspector.inspect(add_stain(scene.image, scene.plants[0].box, color)).verdict in ("unsure", "affected")


@pytest.mark.parametrize("size", [(1292, 964), (700, 1100), (4000, 3000), (643, 481)])
def test_boxes_and_masks_are_in_image_pixels(inspector, size):
    scene = render_scene(DECAYED, size=size)
    result = inspector.inspect(scene.image)
    (plant,) = result.plants
    expected_mask = scene.instances > 0
    mask = result.mask() > 0
    assert (result.width, result.height) == size
    assert (mask & expected_mask).sum() / (mask | expected_mask).sum() > 0.93
    assert plant.box.compute_iou(scene.plants[0].box) > 0.9
    assert plant.area_px == pytest.approx(expected_mask.sum(), rel=0.05)
    assert plant.defects[0].box.compute_iou(scene.plants[0].labeled_boxes[0].box) > 0.5


def test_a_raft_gives_one_instance_per_plant(inspector):
    scene = draw_scene(3, "raft")
    plants = inspector.inspect(scene.image).plants
    assert len(plants) == 12
    for expected in scene.plants:
        assert max(expected.box.compute_iou(plant.box) for plant in plants) > 0.8


@pytest.mark.parametrize("seed", range(6))
def test_an_empty_belt_is_empty(inspector, seed):
    assert inspector.inspect(render_scene(seed=seed).image).verdict == "empty"


@pytest.mark.parametrize("degradation", DEGRADATIONS)
def test_an_unusable_frame_has_a_reason_and_is_not_an_empty_scene(inspector, head_images, degradation):
    result = inspector.inspect(DEGRADATIONS[degradation](head_images[0]))
    assert result.verdict == "unsure"
    assert not result.quality.ok
    assert result.quality.reason == ("blurred" if degradation == "motion_blur" else degradation)
    assert result.plants == ()


@pytest.mark.parametrize("gains", [(1, 0.45, 1), (1, 0.3, 0.65), (0.7, 0.3, 1)])
def test_magenta_light_is_detected_on_a_dark_belt(inspector, gains):
    image = cv2.transform(render_farm_images(5, 300)[0], np.diag(gains))
    assert inspector.inspect(image).quality.reason == "colour_cast"


def test_a_grayscale_image_with_a_colored_banner_is_not_classified(inspector, head_images):
    image = DEGRADATIONS["no_colour"](head_images[0])
    image[:60, :300] = (255, 0, 0)
    assert inspector.inspect(image).verdict not in ("healthy", "affected")


def test_a_plant_below_the_minimum_size_is_unsure(inspector):
    (plant,) = inspector.inspect(render_scene(HEALTHY, size=(200, 44)).image).plants
    assert plant.verdict == "unsure"
    assert plant.reason == "too_small"


def test_the_visible_symptoms_are_checked_on_a_plant_of_80_pixels(inspector):
    (plant,) = inspector.inspect(render_scene(HEALTHY, seed=0, size=(100, 100)).image).plants
    assert plant.traits.diameter_px < 90
    assert not {"yellow", "necrosis", "wilting", "tipburn", "decayed"} & set(plant.not_checked)


def test_yellowing_changes_the_traits(inspector, head_images):
    healthy, deficient = (inspector.inspect(image).plants[0].traits for image in head_images[:2])
    assert deficient.yellow_share > 0.2
    assert healthy.yellow_share < 0.02
    assert healthy.greenness > deficient.greenness


def test_traits_in_millimeters_require_mm_per_px(inspector, head_images):
    unscaled = inspector.inspect(head_images[0]).plants[0].traits
    scaled = Inspector(Settings(mm_per_px=0.25)).inspect(head_images[0]).plants[0].traits
    assert unscaled.diameter_mm is None
    assert unscaled.area_mm2 is None
    assert scaled.diameter_mm == pytest.approx(unscaled.diameter_px / 4, abs=0.2)


def test_the_roi_limits_the_search_but_keeps_frame_coordinates():
    scene = render_scene(HEALTHY, DECAYED)
    (plant,) = Inspector(Settings(roi=(646, 100, 5000, 900))).inspect(scene.image).plants
    assert plant.box.compute_iou(scene.plants[1].box) > 0.9
    assert plant.defects[0].box.compute_iou(scene.plants[1].labeled_boxes[0].box) > 0.5


def test_a_disabled_model_reports_no_finding(head_images):
    without_classifier = Inspector(Settings(models=ModelSettings(classify=False)))
    without_detector = Inspector(Settings(models=ModelSettings(detect=False)))
    assert without_classifier.inspect(head_images[1]).plants[0].diagnosis is None
    assert without_detector.inspect(head_images[2]).plants[0].defects == ()


def test_a_box_with_a_healthy_label_is_no_defect(inspector, head_images):
    analyzer = inspector.analyzer
    detector = analyzer.models.detect
    card = detector.card.model_copy(update={"healthy_labels": ("decayed",)})
    lenient_analyzer = replace(analyzer, models=replace(analyzer.models, detect=replace(detector, card=card)))
    plants = analyzer.segment_plants(head_images[2]).plants
    assert analyzer.analyze_plants(head_images[2], plants)[0].defects
    assert not lenient_analyzer.analyze_plants(head_images[2], plants)[0].defects


@given(width=st.integers(1, 700), height=st.integers(1, 700), left=st.integers(0, 590), top=st.integers(0, 260))
def test_any_crop_gives_boxes_inside_it(inspector, head_images, width, height, left, top):
    crop = head_images[2][top : top + height, left : left + width]
    result = inspector.inspect(crop)
    for plant in result.plants:
        for box in (plant.box, *(defect.box for defect in plant.defects)):
            assert box.area > 0
            assert box.intersect(Box.from_image(crop)) == box
    assert result.mask().shape == (height, width)


@pytest.mark.parametrize(
    "image", [np.zeros((50, 50), np.uint8), np.zeros((50, 50, 3)), np.zeros((0, 5, 3), np.uint8), None]
)
def test_an_invalid_array_is_rejected(inspector, image):
    with pytest.raises(InputError, match="expected an RGB array"):
        inspector.inspect(image)
