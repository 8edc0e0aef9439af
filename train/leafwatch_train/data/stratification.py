"""Groups correlated images, and assigns whole groups to stratified splits."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain, pairwise

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from leafwatch.geometry import Floats
from leafwatch_train.data.duplicates import IndexPair
from leafwatch_train.data.sample import Split

HELD_OUT_FRACTION = 0.15  # for each held-out split
# Limits on a group's size, as fractions of the ungrouped images of its class.
MAX_BURST_FRACTION = 0.1
MAX_NAME_SEQUENCE_FRACTION = 0.05
ATTEMPT_COUNT = 30


def group_images(
    user_groups: Sequence[str | None],
    class_labels: Sequence[str | None],
    duplicates: Iterable[IndexPair],
    bursts: Iterable[IndexPair],
) -> list[int]:
    """Return a group ID for each image.

    An image without a user group joins its burst, and its neighbors in file name order, which were mostly captured
    consecutively.
    """
    groups: DisjointSet[int] = DisjointSet(range(len(user_groups)))
    by_user_group: dict[str, list[int]] = defaultdict(list)
    ungrouped_by_class: dict[str | None, list[int]] = defaultdict(list)
    for index, (user_group, class_label) in enumerate(zip(user_groups, class_labels, strict=True)):
        if user_group:
            by_user_group[user_group].append(index)
        else:
            ungrouped_by_class[class_label].append(index)
    for first, second in chain(_pair_neighbors(by_user_group.values()), duplicates):
        groups.merge(first, second)

    def merge_ungrouped(pairs: Iterable[IndexPair], max_fraction: float) -> None:
        for first, second in pairs:
            if user_groups[first] or user_groups[second]:
                continue
            merged_size = groups.subset_size(first) + groups.subset_size(second)
            if merged_size <= max_fraction * len(ungrouped_by_class[class_labels[first]]):
                groups.merge(first, second)

    # Continuous capture is one unbounded burst. The size limit splits it at its longest gaps.
    merge_ungrouped(bursts, MAX_BURST_FRACTION)
    merge_ungrouped(_pair_neighbors(ungrouped_by_class.values()), MAX_NAME_SEQUENCE_FRACTION)
    return [groups[index] for index in range(len(user_groups))]


def assign_splits(
    group_ids: Sequence[int], image_labels: Sequence[Iterable[str]], held_out_splits: Sequence[Split], seed: int
) -> dict[int, Split]:
    """Return each group's split, such that every held-out split has about `HELD_OUT_FRACTION` of each label's images.

    `group_ids` and `image_labels` have one entry for each image. The result is the best of `ATTEMPT_COUNT` randomized
    greedy assignments.
    """
    counts_by_group: dict[int, Counter[str]] = defaultdict(Counter)
    for group_id, labels in zip(group_ids, image_labels, strict=True):
        counts_by_group[group_id].update(set(labels))
    all_labels = sorted({label for counts in counts_by_group.values() for label in counts})
    group_fractions = np.array([[counts[label] for label in all_labels] for counts in counts_by_group.values()], float)
    group_fractions /= group_fractions.sum(0)

    splits: list[Split] = ["train", *held_out_splits]
    target_fractions = np.full((len(splits), 1), HELD_OUT_FRACTION)
    target_fractions[0] = 1 - HELD_OUT_FRACTION * len(held_out_splits)
    rng = np.random.default_rng(seed)
    _, split_indices = min(_assign_greedily(rng, group_fractions, target_fractions) for _ in range(ATTEMPT_COUNT))
    return {group_id: splits[index] for group_id, index in zip(counts_by_group, split_indices, strict=True)}


def _pair_neighbors(index_lists: Iterable[Sequence[int]]) -> Iterable[IndexPair]:
    return chain.from_iterable(map(pairwise, index_lists))


def _assign_greedily(
    rng: np.random.Generator, group_fractions: Floats, target_fractions: Floats
) -> tuple[float, list[int]]:
    """Return the total cost, and each group's split index. `group_fractions` has the shape (groups, labels)."""
    group_count, label_count = group_fractions.shape
    split_fractions = np.zeros((len(target_fractions), label_count))
    split_indices = np.zeros(group_count, int)
    priorities = group_fractions.max(1) * rng.uniform(0.3, 1, group_count)  # large groups tend to come first
    for group_index in np.argsort(-priorities):
        current_costs = _compute_split_costs(split_fractions, target_fractions)
        new_costs = _compute_split_costs(split_fractions + group_fractions[group_index], target_fractions)
        split_index = np.argmin(new_costs - current_costs)
        split_indices[group_index] = split_index
        split_fractions[split_index] += group_fractions[group_index]
    return float(_compute_split_costs(split_fractions, target_fractions).sum()), split_indices.tolist()


def _compute_split_costs(split_fractions: Floats, target_fractions: Floats) -> Floats:
    """Return each split's chi-squared distance from its target, plus 1 for each label that it lacks."""
    distances = (split_fractions - target_fractions) ** 2 / target_fractions
    costs: Floats = np.where(split_fractions == 0, distances + 1, distances).sum(1)
    return costs
