"""The files of a data directory: the split of each, and the annotation file of each image."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PureWindowsPath
from typing import cast

from leafwatch.dataset_layout import MASK_DIRECTORY_PATTERN, SPLIT_DIRECTORY_PATTERN
from leafwatch.errors import InputError
from leafwatch.image_io import IMAGE_SUFFIXES, list_files
from leafwatch_train.data.sample import Split

MAX_IMAGE_COUNT = 200_000
LABEL_SUFFIXES = frozenset({".xml", ".txt", ".json", ".yaml", ".yml", ".names"})
MASK_STEM_PATTERN = re.compile(r"[ _.-](?:mask|label|seg|gt)$", re.IGNORECASE)
METADATA_DIRECTORY_NAMES = frozenset({"__MACOSX", "@eaDir"})


@dataclass(frozen=True)
class DataDirectory:
    root: Path
    files: Sequence[Path]

    @classmethod
    def from_root(cls, root: Path) -> DataDirectory:
        paths = list_files(root, IMAGE_SUFFIXES | LABEL_SUFFIXES)
        directory = cls(root, [path for path in paths if METADATA_DIRECTORY_NAMES.isdisjoint(path.parts)])
        if not directory.image_files:
            raise InputError(f"{root}: no images in this directory")
        if len(directory.images) > MAX_IMAGE_COUNT:
            raise InputError(f"{root}: {len(directory.images)} images exceed the limit of {MAX_IMAGE_COUNT}")
        return directory

    @cached_property
    def image_files(self) -> list[Path]:
        """Both `images` and `masks`."""
        return self.list_files(IMAGE_SUFFIXES)

    @cached_property
    def images(self) -> list[Path]:
        """If every image file has a mask's path, they are images that are stored beside their label files."""
        return [path for path in self.image_files if not self._is_mask(path)] or self.image_files

    @cached_property
    def masks(self) -> list[Path]:
        images = set(self.images)
        return [path for path in self.image_files if path not in images]

    def list_files(self, suffixes: Iterable[str]) -> list[Path]:
        suffix_set = set(suffixes)
        return [path for path in self.files if path.suffix.lower() in suffix_set]

    def list_parent_names(self, path: Path) -> tuple[str, ...]:
        """Return the names of the directories between `root` and `path`."""
        return path.parts[len(self.root.parts) : -1]

    def get_split(self, path: Path) -> Split | None:
        return _find_split_below(self.root, path)

    def _is_mask(self, path: Path) -> bool:
        if MASK_STEM_PATTERN.search(path.stem):
            return True
        return any(MASK_DIRECTORY_PATTERN.fullmatch(name) for name in self.list_parent_names(path))


def parse_split_name(name: str) -> Split | None:
    match = SPLIT_DIRECTORY_PATTERN.fullmatch(name)
    return cast("Split", match[1].lower()) if match else None


def find_split_name(names: Iterable[str]) -> Split | None:
    """Return the split of the first of `names` that denotes one."""
    return next(filter(None, map(parse_split_name, names)), None)


def _find_split_below(directory: Path, path: Path) -> Split | None:
    return find_split_name(path.parts[len(directory.parts) : -1])


class ImageIndex:
    """Resolves references to images by file stem, since the paths in label files and lists are often stale."""

    def __init__(self, image_paths: Iterable[Path]) -> None:
        self._by_stem_and_ancestor: dict[tuple[str, Path], list[Path]] = defaultdict(list)
        for image_path in image_paths:
            for ancestor in image_path.parents:
                self._by_stem_and_ancestor[image_path.stem.casefold(), ancestor].append(image_path)

    def find_image(self, reference: str, referring_file: Path) -> Path | None:
        """Return the image with the stem of `reference` that is nearest to `referring_file` in the directory tree.

        Among equally near images, the one that shares the most path components with both arguments is returned.
        """
        reference_path = PureWindowsPath(reference.strip().casefold())  # accepts both path separators
        stem = reference_path.stem if reference_path.suffix in IMAGE_SUFFIXES else reference_path.name
        candidates = self._list_nearest_images(stem, referring_file)
        if len(candidates) < 2:
            return candidates[0] if candidates else None
        tokens = {
            *reference_path.parts,
            *str(referring_file).casefold().split("/"),
            *re.split("[ _-]", referring_file.stem.casefold()),
        }
        match_counts = {path: len(tokens.intersection(str(path).casefold().split("/"))) for path in candidates}
        best, second_best, *_ = sorted(candidates, key=lambda path: -match_counts[path])
        if match_counts[best] == match_counts[second_best]:
            raise InputError(f"'{reference}' is ambiguous: it matches {best} and {second_best}; rename one")
        return best

    def pair_label_files(self, label_files: Iterable[Path]) -> tuple[dict[Path, Path], list[Path]]:
        """Return the label file of each image by matching stems, and the label files without an image."""
        files_by_image: dict[Path, Path] = {}
        unmatched_files = []
        for file in label_files:
            image_path = self.find_image(file.stem, file) or self.find_image(MASK_STEM_PATTERN.sub("", file.stem), file)
            if not image_path:
                unmatched_files.append(file)
            elif files_by_image.setdefault(image_path, file) != file:
                raise InputError(f"{image_path} has two label files, {files_by_image[image_path]} and {file}; keep one")
        return files_by_image, unmatched_files

    def _list_nearest_images(self, stem: str, referring_file: Path) -> list[Path]:
        """Excludes the images in another split's directory."""
        for ancestor in referring_file.parents:
            image_paths = self._by_stem_and_ancestor.get((stem, ancestor))
            if image_paths:
                split = _find_split_below(ancestor, referring_file)
                return [path for path in image_paths if not split or _find_split_below(ancestor, path) in (split, None)]
        return []
