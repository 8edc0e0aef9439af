"""Writes the overlays and masks of `leafwatch inspect`. Each has a signature, and only signed files are replaced."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import PIL.Image
from PIL.PngImagePlugin import PngInfo

from leafwatch.errors import InputError, SettingsError
from leafwatch.geometry import Image
from leafwatch.inspector import Result
from leafwatch.overlay import draw_overlay

SIGNATURE = "made by leafwatch inspect"
SIGNATURE_SEARCH_BYTES = 200


@dataclass(frozen=True)
class OutputImageWriter:
    overlay_directory: Path | None
    mask_directory: Path | None

    def is_own_output(self, path: Path) -> bool:
        """Return whether an earlier run wrote `path`, in which case it is not an input."""
        directories = [directory.resolve() for directory in (self.overlay_directory, self.mask_directory) if directory]
        return bool(directories) and path.parent.resolve() in directories and _has_signature(path)

    def prepare_directories(self, stems: Sequence[str]) -> None:
        """Create the directories, and raise `SettingsError` if an output would replace a user's file."""
        for directory, suffix in ((self.overlay_directory, ".jpg"), (self.mask_directory, ".png")):
            if not directory:
                continue
            try:
                directory.mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise SettingsError(f"cannot create the directory {directory}: {error.strerror}") from error
            for stem in stems:
                _require_replaceable(directory / f"{stem}{suffix}")

    def write_images(self, stem: str, image: Image, result: Result) -> None:
        if self.overlay_directory:
            overlay = draw_overlay(image, result.plants, result.quality.reason)
            _save_image(self.overlay_directory / f"{stem}.jpg", overlay, quality=90, comment=SIGNATURE)
        if self.mask_directory:
            metadata = PngInfo()
            metadata.add_text("Comment", SIGNATURE)
            _save_image(self.mask_directory / f"{stem}.png", result.mask(), compress_level=1, pnginfo=metadata)


def generate_unique_stems(inputs: Sequence[Path]) -> Iterator[str]:
    """Yield one output stem per input. Of `a.jpg` and `a.png`, the later one gets `a-2`."""
    used_stems = {path.stem.casefold() for path in inputs}
    last_numbers: dict[str, int] = {}
    for path in inputs:
        stem = path.stem
        key = stem.casefold()
        if key in last_numbers:
            while stem.casefold() in used_stems:
                last_numbers[key] += 1
                stem = f"{path.stem}-{last_numbers[key]}"
            used_stems.add(stem.casefold())
        last_numbers.setdefault(key, 1)
        yield stem


def _has_signature(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return SIGNATURE.encode() in file.read(SIGNATURE_SEARCH_BYTES)
    except OSError:
        return False


def _require_replaceable(path: Path) -> None:
    if path.exists() and not _has_signature(path):
        raise SettingsError(f"{path} would be overwritten; choose another output directory")


def _save_image(path: Path, image: Image, **options: object) -> None:
    _require_replaceable(path)
    try:
        PIL.Image.fromarray(image).save(path, None, **options)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from error
