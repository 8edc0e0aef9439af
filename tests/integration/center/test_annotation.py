"""The review queue, image retention, and the dataset export."""

import io
import zipfile
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest

from leafwatch import InputError
from leafwatch_center.annotation.export import DatasetExporter
from leafwatch_center.repositories.images import delete_expired_images, find_image_ids
from leafwatch_center.settings import ImageRetentionSettings
from leafwatch_train.data.dataset import AnnotatedDataset
from leafwatch_train.data.groups import read_groups
from support.fake_station import make_jpeg

HOLE = ("hole", [1, 2, 30, 40])
INVALID_LABELS = ["", "../up", ".hidden", "a/b", "Test", "leaf masks", "images", "nul", "a\0", "x" * 61, "é" * 60 + "."]


def ingest_plants(center, station, conditions, **fields):
    """Store one plant event with an image for each condition, and return the image ids."""
    image_names = [station.generate_id() for _ in conditions]
    for condition, image_name in zip(conditions, image_names, strict=True):
        center.ingest_messages(station.make_plant(condition, image_name, **fields), station.make_image(image_name))
    with center.database.connect() as connection:
        return sorted(find_image_ids(connection, image_names).values())


def submit_review(center, image_id, label, *labeled_boxes):
    boxes = [{"label": box_label, "box": box} for box_label, box in labeled_boxes]
    return center.client.put(f"/api/review/{image_id}", json={"label": label, "boxes": boxes})


def test_queue_prioritizes_novel_and_unsure_plants_and_interleaves_healthy_ones(center, station):
    center.ingest_messages(station.make_status())
    conditions = ["novel", "healthy", "blurred", "ambiguous", "tipburn", "healthy", "magnesium"]
    image_ids = ingest_plants(center, station, conditions)
    image_ids += ingest_plants(center, station, ["novel", "novel"], plant_id="seen twice")
    items = center.get_json("review/queue")
    assert [image_ids.index(item["picture_id"]) for item in items] == [8, 0, 7, 5, 3, 6, 4, 1, 2]
    assert [item["proposal"]["label"] for item in items[2:7]] == [None, "healthy", None, "magnesium", "healthy"]
    assert items[6]["proposal"]["boxes"] == [{"label": "tipburn", "box": [100, 70, 140, 100]}]

    submit_review(center, image_ids[8], " Downy  Mildew")
    items = center.get_json("review/queue", most=2, skip=image_ids[:1])
    assert [item["picture_id"] for item in items] == [image_ids[7], image_ids[3]]

    submit_review(center, image_ids[7], "downy mildew", ("tipburn", [0, 0, 9, 9]), ("tipburn", [9, 9, 20, 20]))
    progress = center.get_json("review/progress")
    assert progress["waiting"] == 7
    progress_by_label = {entry["label"]: entry for entry in progress["labels"]}
    for label, image_count, missing_plant_count in [("downy mildew", 2, 9), ("tipburn", 1, 9), ("calcium", 0, 10)]:
        assert progress_by_label[label]["pictures"] == image_count, label
        assert progress_by_label[label]["needs"] == missing_plant_count, label


def test_invalid_review_is_rejected_and_the_previous_review_is_kept(center, station):
    ingest_plants(center, station, ["novel"])
    submit_review(center, 1, "rust", HOLE)
    for label in INVALID_LABELS:
        assert submit_review(center, 1, label).status_code == 422, label
    for box in ([0, 0, 217, 9], [5, 5, 5, 9], [-1, 0, 5, 5]):
        assert "not within" in submit_review(center, 1, "healthy", ("hole", box)).json()["detail"]
    assert submit_review(center, 2, "rust").status_code == 404
    expected_review = {"label": "rust", "boxes": [{"label": "hole", "box": [1, 2, 30, 40]}]}
    assert center.get_json("review/1")["proposal"] == expected_review


def test_retention_deletes_the_oldest_images_first_and_never_reviewed_ones(center, station):
    image_ids = ingest_plants(center, station, ["novel"] * 5, plant_id="p")

    def apply_retention(elapsed_days, **settings):
        """Return the indices in `image_ids` of the images that remain."""
        now = datetime.now(UTC) + timedelta(days=elapsed_days)
        with center.database.begin_write() as connection:
            delete_expired_images(connection, ImageRetentionSettings(**settings), now)
        responses = [center.client.get(f"/api/pictures/{image_id}?small=1") for image_id in image_ids]
        return [index for index, response in enumerate(responses) if response.is_success]

    submit_review(center, image_ids[1], "healthy")
    assert apply_retention(elapsed_days=29) == [0, 1, 2, 3, 4]
    assert apply_retention(elapsed_days=0, quota_mb=2.5 * len(make_jpeg()) / 1e6) == [1, 3, 4]
    assert apply_retention(elapsed_days=10_000, quota_mb=1e-9) == [1]

    image_ids += ingest_plants(center, station, ["novel"])
    assert apply_retention(elapsed_days=0) == [1, 5]
    assert len(center.get_json("plants/p")["views"]) == 5


def test_training_reads_the_exported_dataset(center, station, tmp_path):
    with pytest.raises(InputError, match="no image has been reviewed"):
        DatasetExporter(center.database)

    image_ids = []
    for plant_index in range(26):
        image_ids += ingest_plants(center, station, ["novel", "novel"], plant_id=f"=plant {plant_index}")
    for image_id in image_ids[:24]:
        submit_review(center, image_id, "healthy", HOLE)
    for image_id in image_ids[24:48]:
        submit_review(center, image_id, "downy mildew")
    submit_review(center, image_ids[48], "rare", HOLE)
    submit_review(center, image_ids[49], "healthy", ("slug", [1, 2, 30, 40]), HOLE)
    submit_review(center, image_ids[50], None)
    export_directory = tmp_path / "export"
    with zipfile.ZipFile(io.BytesIO(center.client.get("/api/export/reviewed.zip").content)) as archive:
        archive.extractall(export_directory)

    classification = AnnotatedDataset.from_directory("classify", export_directory)
    assert Counter(sample.label for sample in classification.samples) == {"healthy": 25, "downy mildew": 24}
    image_paths = [sample.image_path for sample in classification.samples]
    assert {path.read_bytes() for path in image_paths} == {make_jpeg()}

    detection = AnnotatedDataset.from_directory("detect", export_directory)
    box_lists = [
        tuple((annotation.label, annotation.box) for annotation in sample.labeled_boxes) for sample in detection.samples
    ]
    assert Counter(box_lists) == {(("hole", (1, 2, 30, 40)),): 25, (): 24}

    groups = read_groups(export_directory, image_paths)
    group_splits = {(groups[path], split) for path, split in zip(image_paths, classification.splits, strict=True)}
    assert len(group_splits) == 25, "each of the 25 plants must be in exactly one split"
    assert {split for _, split in group_splits} == {"train", "test"}
    assert "excluded, with fewer than 10 plants: rare" in (export_directory / "README.md").read_text()

    with pytest.raises(InputError, match="not empty"):
        DatasetExporter(center.database).write_directory(export_directory)
