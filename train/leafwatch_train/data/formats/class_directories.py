"""Classification datasets: one directory of images for each label."""

import logging
from collections.abc import Collection, Sequence

from leafwatch.dataset_layout import IMAGE_DIRECTORY_NAME
from leafwatch.errors import InputError
from leafwatch_train.data.directory import DataDirectory, parse_split_name
from leafwatch_train.data.sample import Sample

log = logging.getLogger(__name__)


def read_class_directories(directory: DataDirectory) -> list[Sample]:
    """The label is the first directory name in which the images' paths differ. Deeper names are ignored."""
    parent_names = {
        image_path: [name for name in directory.list_parent_names(image_path) if not parse_split_name(name)]
        for image_path in directory.image_files
    }
    depth = _find_label_depth(parent_names.values())
    labels = {image_path: names[depth] for image_path, names in parent_names.items() if len(names) > depth}
    has_masks = len(directory.masks) > len(directory.images) / 2
    if not labels or has_masks or IMAGE_DIRECTORY_NAME in labels.values():
        raise InputError(
            f"{directory.root}: expected a directory of images for each label, such as healthy/ and calcium/"
        )
    skipped = [image_path for image_path in parent_names if image_path not in labels]
    if skipped:
        log.warning("skipping %d images that are in no label's directory, such as %s", len(skipped), skipped[0])
    return [Sample(image_path, label.strip()) for image_path, label in labels.items()]


def _find_label_depth(parent_names: Collection[Sequence[str]]) -> int:
    """Descend while all paths have the same name at the depth, and some path is longer."""
    depth = 0
    while True:
        distinct_names = {names[depth] for names in parent_names if len(names) > depth}
        if len(distinct_names) != 1 or all(len(names) <= depth + 1 for names in parent_names):
            return depth
        depth += 1
