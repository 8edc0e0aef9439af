import json
from collections import Counter

import cv2
import numpy as np
import PIL.Image
import pytest
from faster_coco_eval.core import mask as coco_mask
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import ExifTags

from leafwatch import InputError
from leafwatch.geometry import Box
from leafwatch.simulator.symptoms import LabeledBox
from leafwatch_train.data.dataset import AnnotatedDataset
from support.datasets import (
    create_texture,
    format_voc,
    write_classification_dataset,
    write_detection_dataset,
    write_text_file,
)
from support.scenes import save_image

BOX_FORMATS = ["voc", "yolo", "coco"]
SPOT = LabeledBox("spot", Box(10, 20, 30, 40))
SPOT_XML = format_voc([SPOT], 96, 64)
EXIF_ROTATE_90 = 6


def load_boxes_by_stem(directory):
    dataset = AnnotatedDataset.from_directory("detect", directory)
    return {sample.image_path.stem: sample.labeled_boxes for sample in dataset.samples}


def load_class_labels(directory):
    return [sample.label for sample in AnnotatedDataset.from_directory("classify", directory).samples]


@st.composite
def draw_labeled_box(draw):
    x0 = draw(st.integers(0, 95))
    y0 = draw(st.integers(0, 63))
    box = Box(x0, y0, draw(st.integers(x0 + 1, 96)), draw(st.integers(y0 + 1, 64)))
    return LabeledBox(draw(st.sampled_from(["tip burn", "no", "7", "葉焼け"])), box)


@pytest.mark.parametrize("box_format", BOX_FORMATS)
@settings(max_examples=20)
@given(boxes=st.lists(draw_labeled_box(), min_size=1, max_size=4), encoding=st.sampled_from(["utf-8", "utf-8-sig"]))
def test_boxes_round_trip_and_unrelated_files_are_ignored(tmp_path_factory, box_format, boxes, encoding):
    images = {"leaf.1 (2)": (create_texture(0), boxes), "empty": (create_texture(1), [])}
    directory = write_detection_dataset(tmp_path_factory.mktemp(box_format), images, box_format, encoding)
    for name in ("Thumbs.db", "notes.txt", "images/._leaf.png", "__MACOSX/images/empty.png", "export.json"):
        write_text_file(directory / name, "{}")
    assert load_boxes_by_stem(directory) == {"leaf.1 (2)": tuple(boxes), "empty": ()}


@pytest.mark.parametrize("box_format", BOX_FORMATS)
def test_images_with_the_same_name_in_two_splits_keep_their_own_labels(tmp_path, box_format):
    val_spot = LabeledBox("spot", Box(1, 2, 3, 4))
    write_detection_dataset(tmp_path / "train", {"a": (create_texture(0), [SPOT])}, box_format)
    write_detection_dataset(tmp_path / "valid", {"a": (create_texture(0), [val_spot])}, box_format)
    dataset = AnnotatedDataset.from_directory("detect", tmp_path)
    assert dataset.list_samples("train")[0].labeled_boxes == (SPOT,)
    assert dataset.list_samples("val")[0].labeled_boxes == (val_spot,)


def test_split_directories_may_be_inside_images_and_labels(tmp_path):
    for split, row in {"train": "0 0.5 0.5 0.5 0.5", "val": "0 0.25 0.25 0.5 0.5"}.items():
        save_image(create_texture(0), tmp_path / "images" / split / "a.jpg")
        write_text_file(tmp_path / "labels" / split / "a.txt", row)
    write_text_file(tmp_path / "classes.txt", "spot\n")
    (sample,) = AnnotatedDataset.from_directory("detect", tmp_path).list_samples("val")
    assert sample.labeled_boxes == (LabeledBox("spot", Box(0, 0, 48, 32)),)


def test_label_file_without_an_image_is_not_paired_across_splits(tmp_path):
    train_images = {"a": (create_texture(0), [SPOT]), "b": (create_texture(1), [SPOT])}
    val_images = {"c": (create_texture(2), [LabeledBox("Spot", SPOT.box)]), "d": (create_texture(3), [SPOT])}
    write_detection_dataset(tmp_path / "train", train_images, "voc")
    write_detection_dataset(tmp_path / "val", val_images, "voc")
    (tmp_path / "train/images/b.png").rename(tmp_path / "val/images/b.png")
    assert load_boxes_by_stem(tmp_path) == {"a": (SPOT,), "b": (), "c": (SPOT,), "d": (SPOT,)}


def test_splits_are_read_from_list_files(tmp_path):
    write_detection_dataset(tmp_path, {name: (create_texture(0), [SPOT]) for name in "abc"}, "voc")
    for name, text in {"train": "a\n", "val": "b\n", "trainval": "a\nb\n", "test": "/stale/path/c.png\n"}.items():
        write_text_file(tmp_path / f"ImageSets/Main/{name}.txt", text)
    assert AnnotatedDataset.from_directory("detect", tmp_path).splits == ["train", "val", "test"]


def test_split_is_read_from_the_coco_file_name(tmp_path):
    write_detection_dataset(tmp_path, {"a": (create_texture(0), [SPOT])}, "coco")
    (tmp_path / "annotations.json").rename(tmp_path / "instances_val.json")
    assert AnnotatedDataset.from_directory("detect", tmp_path).splits == ["val"]


def test_image_without_a_label_file_is_a_negative_unless_its_directory_is_unlabeled(tmp_path):
    write_detection_dataset(tmp_path, {"a": (create_texture(0), [SPOT])}, "voc")
    save_image(create_texture(1), tmp_path / "images/b.jpg")
    save_image(create_texture(2), tmp_path / "to do/c.jpg")
    assert load_boxes_by_stem(tmp_path) == {"a": (SPOT,), "b": ()}


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
def test_boxes_refer_to_the_image_after_exif_rotation(tmp_path, suffix):
    exif = PIL.Image.Exif()
    exif[ExifTags.Base.Orientation] = EXIF_ROTATE_90
    save_image(create_texture(0), tmp_path / f"a.{suffix}", exif=exif)
    write_text_file(tmp_path / "a.xml", format_voc([SPOT], 64, 96))
    assert AnnotatedDataset.from_directory("detect", tmp_path).samples[0].load_image().shape == (96, 64, 3)
    write_text_file(tmp_path / "a.xml", SPOT_XML)
    with pytest.raises(InputError, match=r"a\.xml: made for 96x64 pixels, .* EXIF"):
        AnnotatedDataset.from_directory("detect", tmp_path)


@pytest.mark.parametrize(
    ("box_format", "relative_path", "text", "expected_message"),
    [
        (
            "voc",
            "annotations/a.xml",
            format_voc([SPOT], 640, 480),
            r"a\.xml: made for 640x480 pixels, but a\.png has 96x64",
        ),
        ("voc", "annotations/a.xml", "<annotation><object>", r"a\.xml: no element found"),
        ("voc", "annotations/a.xml", SPOT_XML.replace("30.2", "30,2"), "not '30,2'"),
        ("voc", "annotations/a.xml", SPOT_XML.replace("30.2", "nan"), "has the corners"),
        ("voc", "annotations/a.xml", format_voc([LabeledBox("x", Box(200, 0, 210, 9))], 96, 64), "lies outside"),
        ("voc", "images/a.png", "not an image", r"a\.png: not a JPEG"),
        ("yolo", "labels/a.txt", "\n3 0.5 0.5 0.1 0.1", r"a\.txt: line 2: class 3 has no name"),
        ("yolo", "labels/a.txt", "0 48 32 10 10", "not pixels"),
        ("yolo", "labels/a.txt", "0 0.5 0.5", "line 1: expected a class index"),
        ("yolo", "data.yaml", "nc: 1", "add data.yaml with 'names'"),
        ("coco", "annotations.json", '{"images": [], "annotations": []}', "'categories' is missing"),
        ("coco", "annotations.json", '{"images": [', r"annotations\.json: Expecting value"),
    ],
)
def test_error_names_the_invalid_file_and_the_cause(tmp_path, box_format, relative_path, text, expected_message):
    write_detection_dataset(tmp_path, {"a": (create_texture(0), [SPOT])}, box_format)
    write_text_file(tmp_path / relative_path, text)
    with pytest.raises(InputError, match=expected_message):
        AnnotatedDataset.from_directory("detect", tmp_path)


def test_error_lists_ten_invalid_files_and_counts_the_rest(tmp_path):
    for index in range(12):
        save_image(create_texture(index), tmp_path / f"{index}.png")
        write_text_file(tmp_path / f"{index}.xml", "<html/>")
    with pytest.raises(InputError, match=r"^(.*\.xml: not Pascal VOC.*\n){10}and 2 more$"):
        AnnotatedDataset.from_directory("detect", tmp_path)


@pytest.mark.parametrize("layout", ["{label}", "export/{label}/monday", "train/{label}", "{label}/train"])
def test_class_labels_are_read_from_directory_names(tmp_path, layout):
    for label in ("healthy", "tip burn"):
        write_classification_dataset(tmp_path, {layout.format(label=label): 2})
    save_image(create_texture(0), tmp_path / "overview.png")
    assert Counter(load_class_labels(tmp_path)) == {"healthy": 2, "tip burn": 2}


def test_symlinked_class_directories_are_followed_once(tmp_path):
    write_classification_dataset(tmp_path, {"set/healthy": 1, "external": 1})
    (tmp_path / "set/calcium").symlink_to(tmp_path / "external")
    (tmp_path / "set/healthy/loop").symlink_to(tmp_path / "set")
    assert load_class_labels(tmp_path / "set") == ["calcium", "healthy"]


def create_two_instances():
    instances = np.zeros((64, 96), np.uint8)
    instances[30:60, 50:90] = 1
    instances[10:30, 10:30] = 2
    return instances


INSTANCES = create_two_instances()
FOLIAGE = INSTANCES > 0
BLACK = np.zeros_like(INSTANCES)


def create_mask(foliage_level, lesion_level=None):
    levels = np.where(FOLIAGE, foliage_level, 0).astype(np.uint8)
    if lesion_level:
        levels[40:45, 60:65] = lesion_level
    return levels


@pytest.mark.parametrize(
    ("relative_path", "mask"),
    [
        pytest.param("masks/a.png", INSTANCES, id="8-bit instances"),
        pytest.param("masks/a.png", INSTANCES.astype(np.uint16), id="16-bit instances"),
        pytest.param("masks/a.png", FOLIAGE, id="1-bit"),
        pytest.param("masks/a.jpg", create_mask(255), id="JPEG"),
        pytest.param("a_mask.png", np.dstack([BLACK, create_mask(128), BLACK]), id="color"),
        pytest.param("masks/a.png", np.dstack([BLACK, BLACK, BLACK, create_mask(255)]), id="alpha"),
        pytest.param("SegmentationClass/a.png", create_mask(128, lesion_level=255), id="class levels"),
        pytest.param("labels/a.png", create_mask(1, lesion_level=2), id="class indices"),
    ],
)
def test_mask_encodings_give_the_same_instances(tmp_path, relative_path, mask):
    save_image(create_texture(0), tmp_path / "images/a.jpg")
    save_image(mask, tmp_path / relative_path)
    (sample,) = AnnotatedDataset.from_directory("segment", tmp_path).samples
    instances = sample.draw_instances()
    assert np.array_equal(instances > 0, FOLIAGE)
    assert sorted(np.bincount(instances.ravel())[1:]) == [400, 1200]


def format_coco(segmentation):
    document = {
        "images": [{"id": 1, "file_name": "a.jpg"}],
        "categories": [{"id": 1, "name": "lettuce"}],
        "annotations": [{"image_id": 1, "category_id": 1, "segmentation": segmentation}],
    }
    return json.dumps(document)


def encode_run_lengths(mask):
    encoded = coco_mask.encode(np.asfortranarray(mask).astype(np.uint8))
    return encoded | {"counts": encoded["counts"].decode()}


POLYGON_XY = np.array([[50, 30], [90, 30], [90, 60], [50, 60]])


@pytest.mark.parametrize(
    ("file_name", "text"),
    [
        pytest.param("coco.json", format_coco([POLYGON_XY.ravel().tolist()]), id="COCO polygon"),
        pytest.param("coco.json", format_coco(encode_run_lengths(INSTANCES == 1)), id="COCO run lengths"),
        pytest.param("a.txt", "0 " + " ".join(map(str, (POLYGON_XY / [96, 64]).ravel())), id="YOLO polygon"),
    ],
)
def test_segmentations_are_rasterized_exactly(tmp_path, file_name, text):
    save_image(create_texture(0), tmp_path / "a.jpg")
    write_text_file(tmp_path / file_name, text)
    (sample,) = AnnotatedDataset.from_directory("segment", tmp_path).samples
    assert np.array_equal(sample.draw_instances() > 0, INSTANCES == 1)


def test_mask_of_a_different_size_is_rejected(tmp_path):
    save_image(create_texture(0), tmp_path / "images/a.jpg")
    save_image(cv2.resize(INSTANCES, (48, 32)), tmp_path / "masks/a.png")
    with pytest.raises(InputError, match=r"masks/a\.png: made for 48x32"):
        AnnotatedDataset.from_directory("segment", tmp_path)
