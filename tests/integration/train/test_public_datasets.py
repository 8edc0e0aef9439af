"""The dataset readers and the duplicate search, on unmodified public datasets."""

import pytest

from leafwatch import InputError
from leafwatch_train.data.dataset import AnnotatedDataset
from leafwatch_train.data.sample import SPLITS
from leafwatch_train.data.split import split_dataset


def list_leaked_file_names(directory):
    dataset = split_dataset(AnnotatedDataset.from_directory("classify", directory), seed=0)
    return [(first.name, second.name) for first, second in dataset.leaks]


@pytest.mark.parametrize(
    ("task", "name", "split_sizes", "label_count"),
    [
        ("classify", "banana-deficiency", [1651, 295, 447], 4),
        ("classify", "cotton-disease", [577, 107, 156], 3),
        ("classify", "mango-disease", [823, 149, 225], 3),
        ("detect", "lettuce-tipburn", [99, 20, 29], 1),
        ("detect", "coffee-lesions", [275, 50, 75], 1),
        ("detect", "basil-leaves", [46, 6, 6], 4),
        ("segment", "coffee-lesions", [275, 50, 75], 1),
        ("segment", "komatsuna-masks", [180, 0, 60], 1),
    ],
)
def test_dataset_loads_with_its_splits_and_labels(dataset_root, task, name, split_sizes, label_count):
    dataset = AnnotatedDataset.from_directory(task, dataset_root / name)
    assert [len(dataset.list_samples(split)) for split in SPLITS] == split_sizes
    assert len(dataset.labels) == label_count


def test_one_error_lists_all_label_files_with_a_wrong_size(dataset_root):
    with pytest.raises(InputError, match=r"(?s)chunk_00\.xml: made for 640x360.*chunk_04\.xml: made for"):
        AnnotatedDataset.from_directory("detect", dataset_root / "odd-labels")


def test_real_duplicates_are_found(dataset_root):
    assert ("ca_693.jpg", "mg_213.jpg") in list_leaked_file_names(dataset_root / "banana-deficiency")


def test_similar_leaves_are_not_duplicates(dataset_root):
    assert list_leaked_file_names(dataset_root / "mango-disease") == []
