"""Reads a data directory into a dataset, and validates its size before any training."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from leafwatch.errors import InputError
from leafwatch.model_card import Task
from leafwatch_train.data.annotations import (
    Annotations,
    read_classification_annotations,
    read_detection_annotations,
    read_segmentation_annotations,
)
from leafwatch_train.data.directory import DataDirectory, ImageIndex, find_split_name, parse_split_name
from leafwatch_train.data.formats.validation import read_text
from leafwatch_train.data.input_errors import ErrorCollector, attribute_errors
from leafwatch_train.data.sample import Sample, Split

MIN_IMAGE_COUNT = 10
MIN_IMAGES_PER_CLASS = 10
MIN_IMAGES_PER_BOX_LABEL = 3
MAX_LABEL_COUNT = 100


@dataclass(frozen=True)
class AnnotationKind:
    """The properties of a task's annotations on which reading, validation and splitting depend."""

    read_annotations: Callable[[DataDirectory], Annotations]
    has_image_labels: bool = False  # each image has exactly one label, which is its directory's name
    fixed_labels: tuple[str, ...] = ()  # for annotations that name no labels


ANNOTATION_KINDS: Mapping[Task, AnnotationKind] = {
    "classify": AnnotationKind(read_classification_annotations, has_image_labels=True),
    "detect": AnnotationKind(read_detection_annotations),
    "segment": AnnotationKind(read_segmentation_annotations, fixed_labels=("plant",)),
}


@dataclass(frozen=True)
class AnnotatedDataset:
    annotation_kind: AnnotationKind
    root: Path
    samples: Sequence[Sample]
    splits: Sequence[Split | None]  # for each sample, the split that the user assigned, if any

    @classmethod
    def from_directory(cls, task: Task, root: Path) -> AnnotatedDataset:
        annotation_kind = ANNOTATION_KINDS[task]
        directory = DataDirectory.from_root(root)
        samples, label_files = annotation_kind.read_annotations(directory)
        listed_splits = _read_split_lists(directory)
        splits = [
            directory.get_split(sample.image_path)
            or listed_splits.get(sample.image_path)
            or _parse_coco_split(label_files.get(sample.image_path))
            for sample in samples
        ]
        return cls(annotation_kind, root, _unify_label_case(samples), splits)

    @property
    def labels(self) -> tuple[str, ...]:
        sample_labels = {label for sample in self.samples for label in sample.labels}
        return self.annotation_kind.fixed_labels or tuple(sorted(sample_labels))

    def list_samples(self, split: Split) -> list[Sample]:
        return [sample for sample, assigned in zip(self.samples, self.splits, strict=True) if assigned == split]

    def validate_counts(self) -> None:
        """Raise `InputError` unless the numbers of labels and images allow training."""
        labels = self.labels
        if len(labels) > MAX_LABEL_COUNT:
            raise InputError(f"{self.root}: {len(labels)} labels exceed the limit of {MAX_LABEL_COUNT}")
        if self.annotation_kind.has_image_labels and len(labels) < 2:
            raise InputError(f"{self.root}: a classifier requires at least 2 classes, but there is only '{labels[0]}'")
        if not labels:
            raise InputError(f"{self.root}: no image has a box")
        self._validate_images_per_label()
        if len(self.samples) < MIN_IMAGE_COUNT:
            raise InputError(
                f"{self.root}: too few images: {len(self.samples)}; training requires at least {MIN_IMAGE_COUNT}"
            )

    def _validate_images_per_label(self) -> None:
        has_image_labels = self.annotation_kind.has_image_labels
        min_count = MIN_IMAGES_PER_CLASS if has_image_labels else MIN_IMAGES_PER_BOX_LABEL
        image_counts = Counter(label for sample in self.samples for label in set(sample.labels))
        errors = ErrorCollector()
        for label, count in image_counts.items():
            if count < min_count:
                image_path = next(sample.image_path for sample in self.samples if label in sample.labels)
                location = image_path.parent if has_image_labels else image_path
                errors.add_error(
                    f"{location}: too few images of '{label}': {count}; a label requires at least {min_count}"
                )
        errors.raise_collected()


def _unify_label_case(samples: Sequence[Sample]) -> list[Sample]:
    """Give labels that differ only in case, such as `Tipburn` and `tipburn`, their most frequent spelling."""
    label_counts = Counter(label for sample in samples for label in sample.labels)
    spellings = {label.casefold(): label for label, _ in reversed(label_counts.most_common())}
    return [sample.with_label_spelling(spellings) for sample in samples]


def _parse_coco_split(label_file: Path | None) -> Split | None:
    """Return the split in a file name such as `instances_val.json`."""
    if not label_file or label_file.suffix != ".json":
        return None
    return find_split_name(re.split("[ _.-]", label_file.stem))


def _read_split_lists(directory: DataDirectory) -> dict[Path, Split]:
    """Read lists such as `train.txt`, which VOC and Darknet datasets use instead of split directories."""
    split_lists = {}
    for path in directory.list_files([".txt"]):
        split = parse_split_name(path.stem)
        if split:
            split_lists[path] = split
    if not split_lists:
        return {}
    index = ImageIndex(directory.images)
    splits: dict[Path, Split] = {}
    for path, split in split_lists.items():
        with attribute_errors(path):
            for line in read_text(path).splitlines():
                image_path = index.find_image(line, path)
                if image_path and splits.setdefault(image_path, split) != split:
                    raise InputError(f"{image_path.name} is also listed for {splits[image_path]}")
    return splits
