"""The starters on real images: the `val` splits and the unlabeled scenes. Limits are looser than the benchmark's."""

import json
from dataclasses import replace

import numpy as np
import pytest

from leafwatch import read_photo
from leafwatch.geometry import Box
from leafwatch.image_io import list_images
from leafwatch.model_card import PlantViews
from leafwatch_train.metrics.rafts import RaftMatches
from leafwatch_train.metrics.segmentation import compute_mask_iou
from support.degradations import DEGRADATIONS

# Model-labelled: the starter segmenter's boxes, checked against the images by a vision-language model.
CRATE_PLANT_BOXES = {
    "crates-00.jpg": Box(845, 486, 1114, 713),
    "crates-02.jpg": Box(902, 324, 1306, 767),
    "crates-04.jpg": Box(806, 410, 1248, 810),
    "crates-05.jpg": Box(864, 432, 1114, 713),
    "crates-07.jpg": Box(864, 475, 1114, 745),
}


@pytest.fixture(scope="module")
def tipburn_images(dataset_root):
    return [read_photo(path) for path in list_images(dataset_root / "lettuce-tipburn/val/images")[::2]]


@pytest.fixture(scope="module")
def sample_images(dataset_root, tipburn_images):
    return [read_photo(path) for path in list_images(dataset_root / "lettuce-scenes")[::3]] + tipburn_images


@pytest.fixture(scope="module")
def rafts(inspector, dataset_root):
    directory = dataset_root / "lettuce-rafts/val"
    matches = RaftMatches()
    for name, labels in json.loads((directory / "plants.json").read_text()).items():
        matches.add_image(labels, inspector.inspect(directory / name).to_dict())
    return matches


def test_raft_plants_are_found_and_holes_are_not(rafts):
    assert rafts.compute_f1() > 0.93
    assert rafts.hole_plant_count == 0


@pytest.mark.parametrize(
    ("condition", "expected", "opposite"), [("symptomatic", "affected", "healthy"), ("healthy", "healthy", "affected")]
)
def test_raft_plants_get_their_verdicts(rafts, condition, expected, opposite):
    verdicts = rafts.list_verdicts(condition)
    assert verdicts.count(expected) >= 0.75 * len(verdicts)
    assert verdicts.count(opposite) <= 0.08 * len(verdicts)


@pytest.mark.parametrize("label", ["yellow", "necrosis", "wilting"])
def test_real_symptoms_are_detected(rafts, label):
    assert rafts.compute_label_recall(label) > 0.4
    assert rafts.compute_label_precision(label) > 0.4


def test_evenly_yellow_plants_are_not_diagnosed_with_a_deficiency(rafts):
    matches = [match for plant, match in rafts.pairs if match and "yellow" in plant["symptoms"]]
    assert matches
    assert not any(match["diagnosis"] for match in matches)


def test_green_and_red_greenhouse_plants_are_segmented_and_healthy(inspector, dataset_root):
    paths = list_images(dataset_root / "lettuce-greenhouse/val/images")
    results = [inspector.inspect(path) for path in paths]
    masks = [read_photo(path.parent.parent / f"masks/{path.stem}.png")[..., 0] > 0 for path in paths]
    assert (
        np.mean([compute_mask_iou(result.mask() > 0, mask) for result, mask in zip(results, masks, strict=True)]) > 0.92
    )
    assert np.mean([result.plants[0].verdict == "healthy" for result in results]) > 0.85


def test_a_raft_is_counted_and_its_touching_plants_are_flagged(inspector, dataset_root):
    young, grown = (inspector.inspect(dataset_root / f"lettuce-scenes/rafts/rafts-0{day}.jpg") for day in (0, 4))
    assert 36 <= sum(not result.plant.is_truncated for result in young.plants) <= 44
    assert not any(result.plant.is_overlapping for result in young.plants)
    assert sum(result.plant.is_overlapping for result in grown.plants) >= 16


def test_the_central_head_of_each_field_image_is_segmented(inspector, dataset_root):
    """These images have no labels. Each head is centered, with soil and weeds around it."""
    box_fractions = []
    for path in list_images(dataset_root / "lettuce-scenes/heads"):
        result = inspector.inspect(path)
        is_head = result.mask() == 1
        central_fifth = Box(2, 2, 3, 3).scale(result.width / 5, result.height / 5)
        assert is_head[central_fifth.slices].mean() > 0.98, path
        assert 0.2 < is_head.mean() < 0.8, path
        box_fractions.append(result.plants[0].box.area / is_head.size)
    assert np.mean(box_fractions) < 0.87


@pytest.mark.parametrize("name", CRATE_PLANT_BOXES)
def test_the_plant_in_a_crate_is_boxed(inspector, dataset_root, name):
    result = inspector.inspect(dataset_root / "lettuce-scenes/crates" / name)
    assert result.plants[0].box.compute_iou(CRATE_PLANT_BOXES[name]) > 0.6


@pytest.mark.parametrize("degradation", DEGRADATIONS)
def test_degraded_images_are_unsure(inspector, sample_images, degradation):
    results = [inspector.inspect(DEGRADATIONS[degradation](image)) for image in sample_images]
    assert {result.verdict for result in results} == {"unsure"}
    assert all(plant.verdict == "unsure" for result in results for plant in result.plants)


def test_specks_on_a_small_plant_need_the_higher_threshold(inspector, tipburn_images):
    high_threshold = 0.8
    models = inspector.analyzer.models
    segmentations = [inspector.analyzer.segment_plants(image) for image in tipburn_images]

    def list_speck_scores(min_plant_px):
        views = PlantViews(
            sides_px=(160,), least_speck_plant_px=min_plant_px, speck_threshold_when_small=high_threshold
        )
        detector = replace(models.detect, card=models.detect.card.model_copy(update={"plant_views": views}))
        analyzer = replace(inspector.analyzer, models=replace(models, detect=detector))
        scores = []
        for image, segmentation in zip(tipburn_images, segmentations, strict=True):
            for result in analyzer.analyze_plants(image, segmentation.plants):
                scores += [defect.score for defect in result.defects if not defect.faint]
        return sorted(scores)

    close_up_scores = list_speck_scores(0)
    small_plant_scores = list_speck_scores(10_000)
    assert len(small_plant_scores) < len(close_up_scores)
    high_scores = [score for score in close_up_scores if score >= high_threshold]
    assert [score for score in small_plant_scores if score >= high_threshold] == high_scores


@pytest.mark.parametrize("directory", ["mango-disease/val", "cotton-disease/val", "colour-cards"])
def test_images_without_lettuce_are_rarely_classified(inspector, dataset_root, directory):
    results = [inspector.inspect(path) for path in list_images(dataset_root / directory)[::3]]
    classified_count = sum(any(plant.verdict != "unsure" for plant in result.plants) for result in results)
    assert classified_count <= 0.06 * len(results)
