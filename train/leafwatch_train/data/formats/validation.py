"""The checks that all annotation formats share."""

from pathlib import Path

from leafwatch.errors import InputError
from leafwatch.geometry import Box
from leafwatch.simulator.symptoms import LabeledBox

MAX_TEXT_FILE_BYTES = 1_000_000_000
MAX_COORDINATE_PX = 1e9


def read_text(path: Path) -> str:
    """Read a UTF-8 file, with or without a byte order mark."""
    size_bytes = path.stat().st_size
    if size_bytes > MAX_TEXT_FILE_BYTES:
        raise InputError(f"the file has {size_bytes} bytes; the limit is {MAX_TEXT_FILE_BYTES // 10**9} GB")
    return path.read_text(encoding="utf-8-sig")


def validate_declared_size(declared_size: tuple[float, float], bounds: Box, image_path: Path) -> None:
    """Compare an annotation's width and height with the image's `bounds`.

    0x0 is accepted: annotation tools write it when they did not open the image.
    """
    if not any(declared_size) or declared_size == (bounds.width, bounds.height):
        return
    is_rotated = declared_size == (bounds.height, bounds.width)
    cause = "rotated, possibly by its EXIF tag," if is_rotated else "resized or replaced"
    width, height = declared_size
    raise InputError(
        f"made for {width:g}x{height:g} pixels, but {image_path.name} has {bounds.width}x{bounds.height}: "
        f"the image was {cause} after it was annotated"
    )


def create_labeled_box(label: str, corners_xyxy: tuple[float, ...], bounds: Box) -> LabeledBox:
    """The corners may be in either order. The box is clipped to `bounds`, and must overlap them."""
    if not label.strip():
        raise InputError("a box has no label")
    if not all(abs(coordinate) < MAX_COORDINATE_PX for coordinate in corners_xyxy):
        raise InputError(f"a box of '{label}' has the corners {list(corners_xyxy)}; expected pixel coordinates")
    x0, x1 = sorted(map(round, corners_xyxy[0::2]))
    y0, y1 = sorted(map(round, corners_xyxy[1::2]))
    box = Box(x0, y0, max(x1, x0 + 1), max(y1, y0 + 1)).intersect(bounds)
    if not box.area:
        raise InputError(f"the box {[x0, y0, x1, y1]} lies outside the {bounds.width}x{bounds.height} image")
    return LabeledBox(" ".join(label.split()), box)
