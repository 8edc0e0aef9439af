from collections import Counter

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from leafwatch import InputError
from leafwatch_train.data.dataset import AnnotatedDataset
from leafwatch_train.data.split import split_dataset
from leafwatch_train.data.stratification import assign_splits
from support.datasets import create_texture, write_classification_dataset, write_text_file
from support.scenes import save_image


def split_directory(directory, seed=0):
    return split_dataset(AnnotatedDataset.from_directory("classify", directory), seed)


def get_splits_by_file(dataset):
    return {
        str(sample.image_path.relative_to(dataset.root)): split
        for split, samples in dataset.samples_by_split.items()
        for sample in samples
    }


@pytest.fixture
def two_class_directory(tmp_path):
    return write_classification_dataset(tmp_path, {"healthy": 20, "calcium": 20})


@settings(max_examples=15)
@given(st.lists(st.lists(st.integers(1, 6), min_size=12, max_size=30), min_size=2, max_size=4), st.integers(0, 9))
def test_held_out_splits_are_stratified_by_class(group_sizes_by_class, seed):
    images = [
        (100 * class_index + group_index, str(class_index))
        for class_index, group_sizes in enumerate(group_sizes_by_class)
        for group_index, group_size in enumerate(group_sizes)
        for _ in range(group_size)
    ]
    group_ids = [group_id for group_id, _ in images]
    splits_by_group = assign_splits(group_ids, [[label] for _, label in images], ["val", "test"], seed)
    counts = Counter((label, splits_by_group[group_id]) for group_id, label in images)
    for class_index, group_sizes in enumerate(group_sizes_by_class):
        for split in ("val", "test"):
            assert counts[str(class_index), split] > 0
            assert abs(counts[str(class_index), split] - 0.15 * sum(group_sizes)) <= 6


def test_seed_determines_the_split(two_class_directory):
    splits = get_splits_by_file(split_directory(two_class_directory))
    assert splits == get_splits_by_file(split_directory(two_class_directory))
    assert splits != get_splits_by_file(split_directory(two_class_directory, seed=1))
    assert Counter(splits.values()) == {"train": 34, "val": 6}


@pytest.mark.parametrize(
    ("header", "row_template"),
    [("file,group", "{file},{group}"), ("\ufeffGroup;Note;File\r", "{group};;C:\\old\\{windows_file}\r")],
)
def test_group_stays_in_one_split_even_across_classes(two_class_directory, header, row_template):
    groups = {f"{label}/{index}.png": f"plant {index % 7}" for label in ("healthy", "calcium") for index in range(20)}
    rows = [
        row_template.format(file=file, windows_file=file.replace("/", "\\"), group=group)
        for file, group in groups.items()
    ]
    write_text_file(two_class_directory / "groups.csv", "\n".join([header, *rows]))
    dataset = split_directory(two_class_directory)
    splits = get_splits_by_file(dataset)
    assert len({(group, splits[file]) for file, group in groups.items()}) == 7
    assert "groups.csv" in dataset.split_note


@pytest.mark.parametrize("seed", range(3))
def test_near_duplicates_and_bursts_stay_in_one_split(tmp_path, seed):
    write_classification_dataset(tmp_path, {"healthy": 20})
    file_pairs = []
    for index in range(12):
        original = create_texture(5000 + index, 300, 200)
        copy = cv2.convertScaleAbs(cv2.resize(np.rot90(original[:, ::-1]), (120, 180)), alpha=1.15)
        duplicates = (f"calcium/a{index}.png", f"calcium/z{index}.jpg")
        save_image(original, tmp_path / duplicates[0])
        save_image(copy, tmp_path / duplicates[1], quality=70)
        minute = f"20250102_10{10 + index}"
        burst = (f"calcium/IMG_{minute}10.png", f"calcium/PXL_{minute}13.png")
        save_image(create_texture(7000 + index), tmp_path / burst[0])
        save_image(create_texture(7300 + index), tmp_path / burst[1])
        file_pairs += [duplicates, burst]
    splits = get_splits_by_file(split_directory(tmp_path, seed))
    for first, second in file_pairs:
        assert splits[first] == splits[second]


def test_one_continuous_burst_can_be_split(tmp_path):
    for index in range(120):
        minute, second = divmod(index, 60)
        label = ("healthy", "calcium")[minute]
        save_image(create_texture(index), tmp_path / label / f"20250102-10{minute:02}{second:02}.png")
    dataset = split_directory(tmp_path)
    assert len(dataset.samples_by_split["val"]) >= 10
    assert len(dataset.samples_by_split["test"]) >= 10


def test_user_split_is_kept_and_its_leaks_are_reported(tmp_path, caplog):
    write_classification_dataset(tmp_path / "train", {"healthy": 12, "calcium": 12})
    write_classification_dataset(tmp_path / "test", {"healthy": 2, "calcium": 2}, first_seed=11)
    dataset = split_directory(tmp_path)
    assert {sample.image_path for sample in dataset.samples_by_split["test"]} == set(tmp_path.glob("test/*/*.png"))
    assert [(first.name, second.name) for first, second in dataset.leaks] == [("0.png", "11.png")] * 2
    assert "2 pairs of near-duplicates cross your split" in caplog.text


def test_class_with_too_few_images_is_rejected(two_class_directory):
    write_classification_dataset(two_class_directory, {"mildew": 3})
    with pytest.raises(InputError, match="mildew: too few images of 'mildew': 3; a label requires at least 10"):
        split_directory(two_class_directory)


def test_class_with_a_single_group_is_rejected(two_class_directory):
    rows = [f"calcium/{index}.png,one\n" for index in range(20)]
    write_text_file(two_class_directory / "groups.csv", "file,group\n" + "".join(rows))
    with pytest.raises(InputError, match=r"`val` has no image of 'calcium'.*other plants"):
        split_directory(two_class_directory)
