"""Splits a dataset into `train`, `val` and `test`, and reports leakage between the splits."""

import hashlib
import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from leafwatch.errors import InputError
from leafwatch_train.data.dataset import AnnotatedDataset, AnnotationKind
from leafwatch_train.data.duplicates import Fingerprint, find_bursts, find_near_duplicates
from leafwatch_train.data.groups import read_groups
from leafwatch_train.data.input_errors import attribute_errors
from leafwatch_train.data.sample import SPLITS, Sample, Split, map_samples
from leafwatch_train.data.stratification import assign_splits, group_images

MIN_IMAGE_COUNT_FOR_TEST = (
    100  # with fewer, a test split is too small to measure with, and costs too much training data
)
NO_LABEL = ""  # stratifies the images without labels

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SplitDataset:
    root: Path
    labels: tuple[str, ...]
    samples_by_split: Mapping[Split, Sequence[Sample]]
    digests: Mapping[Path, str]  # the SHA-256 of each image file
    split_note: str  # describes how the splits were made
    leaks: Sequence[tuple[Path, Path]]  # near-duplicates that the user assigned to different splits


def split_dataset(annotated: AnnotatedDataset, seed: int) -> SplitDataset:
    """Keep the user's splits. A missing `val` is held out from `train`, and so is `test` if both are missing."""
    annotated.validate_counts()
    samples = annotated.samples
    image_paths = [sample.image_path for sample in samples]
    groups_by_path = read_groups(annotated.root, image_paths)
    user_groups = [groups_by_path.get(path) for path in image_paths]
    fingerprints, digests = zip(*map_samples(samples, _compute_signatures, "checking images"), strict=True)
    duplicates = find_near_duplicates(image_paths, fingerprints)

    splits: list[Split] = [split or "train" for split in annotated.splits]
    held_out_splits = _list_missing_splits(splits)
    split_note = "as given"
    if held_out_splits:
        if "train" not in splits:
            raise InputError(f"{annotated.root}: all images are in `test`, so there are none to train on")
        class_labels = [sample.label or NO_LABEL for sample in samples]
        group_ids = group_images(user_groups, class_labels, duplicates, find_bursts(fingerprints))
        splits = _hold_out_groups(samples, splits, group_ids, held_out_splits, seed)
        grouping = "groups.csv" if groups_by_path else "bursts, near-duplicates and runs of file names"
        split_note = f"{' and '.join(held_out_splits)} held out by {grouping}"

    samples_by_split: dict[Split, list[Sample]] = {split: [] for split in SPLITS}
    for sample, split in zip(samples, splits, strict=True):
        samples_by_split[split].append(sample)
    leaks = [
        (image_paths[first], image_paths[second]) for first, second in duplicates if splits[first] != splits[second]
    ]
    digests_by_path = dict(zip(image_paths, digests, strict=True))
    dataset = SplitDataset(annotated.root, annotated.labels, samples_by_split, digests_by_path, split_note, leaks)
    _validate_splits(dataset, annotated.annotation_kind)
    _log_leakage(leaks, _find_cross_split_groups(user_groups, splits))
    return dataset


def compute_file_digest(path: Path) -> str:
    with attribute_errors(path), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _compute_signatures(sample: Sample) -> tuple[Fingerprint, str]:
    return Fingerprint.from_file(sample.image_path), compute_file_digest(sample.image_path)


def _list_missing_splits(splits: Sequence[Split]) -> list[Split]:
    if "val" in splits:
        return []
    if "test" in splits or len(splits) < MIN_IMAGE_COUNT_FOR_TEST:
        return ["val"]
    return ["val", "test"]


def _hold_out_groups(
    samples: Sequence[Sample],
    splits: Sequence[Split],
    group_ids: Sequence[int],
    held_out_splits: Sequence[Split],
    seed: int,
) -> list[Split]:
    """Return `splits` with some groups of `train` moved to `held_out_splits`."""
    train_indices = [index for index, split in enumerate(splits) if split == "train"]
    train_group_ids = [group_ids[index] for index in train_indices]
    train_labels = [samples[index].labels or [NO_LABEL] for index in train_indices]
    splits_by_group = assign_splits(train_group_ids, train_labels, held_out_splits, seed)
    new_splits = list(splits)
    for index in train_indices:
        new_splits[index] = splits_by_group[group_ids[index]]
    return new_splits


def _validate_splits(dataset: SplitDataset, annotation_kind: AnnotationKind) -> None:
    """`train` must have every label. `val` must have every class, or at least one box label."""
    advice = f"(split: {dataset.split_note}); add images of other plants or days"
    for split, samples in dataset.samples_by_split.items():
        present_labels = {label for sample in samples for label in sample.labels}
        missing_labels = sorted(set(dataset.labels) - present_labels - set(annotation_kind.fixed_labels))
        requires_all_labels = split == "train" or annotation_kind.has_image_labels
        lacks_all_labels = len(missing_labels) == len(dataset.labels)
        if split != "test" and (not samples or lacks_all_labels or (missing_labels and requires_all_labels)):
            subject = f"image of '{missing_labels[0]}'" if missing_labels else "image"
            raise InputError(f"{dataset.root}: `{split}` has no {subject} {advice}")
        if samples and missing_labels:
            log.warning("`%s` has no image of %s %s", split, ", ".join(missing_labels), advice)


def _find_cross_split_groups(user_groups: Sequence[str | None], splits: Sequence[Split]) -> list[str]:
    splits_by_group = defaultdict(set)
    for group, split in zip(user_groups, splits, strict=True):
        if group:
            splits_by_group[group].add(split)
    return sorted(group for group, group_splits in splits_by_group.items() if len(group_splits) > 1)


def _log_leakage(leaks: Sequence[tuple[Path, Path]], cross_split_groups: Sequence[str]) -> None:
    if leaks:
        log.warning(
            "%d pairs of near-duplicates cross your split, such as %s and %s, so the scores may be optimistic",
            len(leaks),
            *leaks[0],
        )
    if cross_split_groups:
        log.warning(
            "%d groups of groups.csv cross your split, such as '%s', so the scores may be optimistic",
            len(cross_split_groups),
            cross_split_groups[0],
        )
