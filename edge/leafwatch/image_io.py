"""Lists image files and decodes them to upright 8-bit RGB. Training and the station share this decoder."""

import io
import os
import re
import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import PIL.Image
from PIL import ExifTags, ImageCms, ImageOps

from leafwatch.errors import InputError
from leafwatch.geometry import Box, Image

SUPPORTED_FORMATS = ("JPEG", "PNG", "TIFF", "BMP")
SUPPORTED_SUFFIXES = frozenset({".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".tif", ".tiff", ".bmp"})
# These are listed too, so that each such file causes an error instead of being skipped silently.
UNSUPPORTED_SUFFIXES = frozenset({".heic", ".heif", ".webp", ".avif", ".dng"})
IMAGE_SUFFIXES = SUPPORTED_SUFFIXES | UNSUPPORTED_SUFFIXES
MAX_MEGAPIXELS = 100
MAX_PIXEL_COUNT = MAX_MEGAPIXELS * 1_000_000
COPY_CHUNK_ROWS = 64
CACHED_BLOCKS_PER_READER = 4  # a Pillow memory block holds 4 megapixels
TRANSPOSING_EXIF_ORIENTATIONS = (5, 6, 7, 8)

# Pillow warns about malformed metadata, which is not used, and about images over 89 megapixels, which are allowed.
warnings.filterwarnings("ignore", module=r"PIL\.")


def read_photo(path: str | Path) -> Image:
    """Decode an image file to 8-bit RGB, with its EXIF orientation applied.

    Raises:
        InputError: The file cannot be decoded. The message gives the cause but not the path.
    """
    with open_image(path) as pil_image:
        ImageOps.exif_transpose(pil_image, in_place=True)
        return _convert_to_rgb(pil_image)


def enable_block_cache(reader_count: int) -> None:
    """Make Pillow reuse its memory blocks: reallocating them takes a sixth of a large image's inspection time."""
    PIL.Image.core.set_blocks_max(CACHED_BLOCKS_PER_READER * reader_count)  # type: ignore[attr-defined]


def read_image_bounds(path: Path) -> Box:
    """Return the bounds of `read_photo(path)` from the file's header, without decoding it."""
    with open_image(path) as pil_image:
        width, height = pil_image.size
        # Pillow has already applied the orientation to the size of a TIFF.
        if pil_image.format != "TIFF":
            orientation = pil_image.getexif().get(ExifTags.Base.Orientation)
            if orientation in TRANSPOSING_EXIF_ORIENTATIONS:
                return Box(0, 0, height, width)
        return Box(0, 0, width, height)


def check_pixel_count(width: int, height: int) -> None:
    """Raise `InputError` if an image of this size exceeds `MAX_PIXEL_COUNT`."""
    if width * height > MAX_PIXEL_COUNT:
        raise InputError(f"{width}x{height} is over the limit of {MAX_MEGAPIXELS} megapixels")


@contextmanager
def open_image(path: str | Path) -> Iterator[PIL.Image.Image]:
    """Open an image lazily. Any exception, including one from the `with` block, is raised as `InputError`."""
    try:
        if Path(path).stat().st_size == 0:
            raise InputError("the file is empty")
        with Path(path).open("rb") as file, PIL.Image.open(file, formats=SUPPORTED_FORMATS) as pil_image:
            check_pixel_count(pil_image.width, pil_image.height)
            yield pil_image
    except PIL.Image.DecompressionBombError as error:
        raise InputError(f"the image is over the limit of {MAX_MEGAPIXELS} megapixels") from error
    except PIL.UnidentifiedImageError as error:
        raise InputError("not a JPEG, PNG, TIFF or BMP image, or its header is truncated") from error
    except InputError:
        raise
    except Exception as error:  # Pillow's parsers raise many exception types on corrupt files
        raise InputError(getattr(error, "strerror", None) or f"the file is truncated or damaged: {error}") from error


def _convert_to_rgb(pil_image: PIL.Image.Image) -> Image:
    icc_profile = pil_image.info.get("icc_profile")
    if pil_image.mode.startswith("I;16"):  # Pillow would clip 16-bit samples instead of scaling them
        pil_image = PIL.Image.fromarray((np.asarray(pil_image) >> 8).astype(np.uint8))
    elif pil_image.mode in ("I", "F"):
        raise InputError("32-bit samples have no defined white level; save the image with 8 or 16 bits per sample")
    elif pil_image.mode == "CMYK" and icc_profile:
        srgb_profile = ImageCms.createProfile("sRGB")
        pil_image = ImageCms.profileToProfile(pil_image, io.BytesIO(icc_profile), srgb_profile, outputMode="RGB")  # type: ignore[assignment]
    pil_image.info.pop("transparency", None)
    if pil_image.mode != "RGB":
        pil_image = pil_image.convert("RGB")
    width, height = pil_image.size
    image = np.empty((height, width, 3), np.uint8)
    for top in range(0, height, COPY_CHUNK_ROWS):  # converting in one call would copy the whole image twice
        bottom = min(height, top + COPY_CHUNK_ROWS)
        image[top:bottom] = np.asarray(pil_image.crop((0, top, width, bottom)))
    return image


def list_images(directory: Path) -> list[Path]:
    return list_files(directory, IMAGE_SUFFIXES)


def list_files(directory: Path, suffixes: Collection[str]) -> list[Path]:
    """List files recursively in natural sort order, skipping hidden entries such as macOS's `._` files."""
    matching_paths = []
    visited_directories = set()
    for parent, subdirectories, file_names in os.walk(directory, followlinks=True):
        real_path = os.path.realpath(parent)
        if real_path in visited_directories:  # a symlink cycle would recurse forever
            subdirectories.clear()
            continue
        visited_directories.add(real_path)
        subdirectories[:] = sorted(name for name in subdirectories if not name.startswith("."))
        paths = (Path(parent, name) for name in file_names if not name.startswith("."))
        matching_paths += [path for path in paths if path.suffix.lower() in suffixes]
    return sorted(matching_paths, key=_make_natural_sort_key)


def _make_natural_sort_key(path: Path) -> tuple[str, Path]:
    zero_padded = re.sub(r"\d+", lambda match: match[0].zfill(20), str(path))
    return zero_padded, path
