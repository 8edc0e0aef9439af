"""Array aliases, points, boxes and plane transforms. Images are 8-bit RGB in row-major order.

The center imports this module, so it must not import OpenCV.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

# OpenCV's type stubs lose the element type, so these aliases only document it.
Image = NDArray[Any]
Mask = NDArray[Any]
Floats = NDArray[Any]


class Point(NamedTuple):
    """A point or a displacement in the plane. The operators do vector arithmetic, not tuple concatenation."""

    x: float = 0.0
    y: float = 0.0

    def __add__(self, other: Point) -> Point:  # type: ignore[override]
        return Point(self.x + other.x, self.y + other.y)

    def __sub__(self, other: Point) -> Point:
        return Point(self.x - other.x, self.y - other.y)

    def __neg__(self) -> Point:
        return Point(-self.x, -self.y)

    def __mul__(self, factor: float) -> Point:  # type: ignore[override]
        return Point(self.x * factor, self.y * factor)

    def __rmul__(self, factor: float) -> Point:  # type: ignore[override]
        return self * factor

    def __truediv__(self, divisor: float) -> Point:
        return Point(self.x / divisor, self.y / divisor)

    @property
    def length(self) -> float:
        return math.hypot(self.x, self.y)

    @property
    def angle_rad(self) -> float:
        """The direction, measured from the x axis toward the y axis."""
        return math.atan2(self.y, self.x)

    def measure_distance(self, other: Point) -> float:
        return math.hypot(self.x - other.x, self.y - other.y)


ORIGIN = Point(0.0, 0.0)
X_AXIS = Point(1.0, 0.0)
Y_AXIS = Point(0.0, 1.0)


@dataclass(frozen=True, slots=True)
class Transform2D:
    """An affine transform, by default the identity. `second @ first` applies `first`, then `second`."""

    x_axis: Point = X_AXIS  # where the unit vectors and the origin are mapped to
    y_axis: Point = Y_AXIS
    translation: Point = ORIGIN

    @classmethod
    def from_translation(cls, translation: Point) -> Transform2D:
        return cls(translation=translation)

    @classmethod
    def from_rotation(cls, angle_rad: float) -> Transform2D:
        """A positive `angle_rad` turns the x axis toward the y axis."""
        cosine = math.cos(angle_rad)
        sine = math.sin(angle_rad)
        return cls(Point(cosine, sine), Point(-sine, cosine))

    @classmethod
    def from_scale(cls, scale_x: float, scale_y: float) -> Transform2D:
        """A negative scale mirrors its axis."""
        return cls(Point(scale_x, 0.0), Point(0.0, scale_y))

    @property
    def determinant(self) -> float:
        return self.x_axis.x * self.y_axis.y - self.y_axis.x * self.x_axis.y

    @property
    def scale(self) -> float:
        """The factor by which lengths change; the geometric mean if the axes scale differently."""
        return math.sqrt(abs(self.determinant))

    def transform_vector(self, vector: Point) -> Point:
        """Transform a displacement, which `translation` does not affect."""
        return Point(
            self.x_axis.x * vector.x + self.y_axis.x * vector.y,
            self.x_axis.y * vector.x + self.y_axis.y * vector.y,
        )

    def transform_point(self, point: Point) -> Point:
        return self.transform_vector(point) + self.translation

    def invert(self) -> Transform2D:
        """Raises `ZeroDivisionError` if the transform is singular."""
        x_axis = Point(self.y_axis.y, -self.x_axis.y) / self.determinant
        y_axis = Point(-self.y_axis.x, self.x_axis.x) / self.determinant
        return Transform2D(x_axis, y_axis, -Transform2D(x_axis, y_axis).transform_vector(self.translation))

    def __matmul__(self, first: Transform2D) -> Transform2D:
        return Transform2D(
            self.transform_vector(first.x_axis),
            self.transform_vector(first.y_axis),
            self.transform_point(first.translation),
        )


class Box(NamedTuple):
    """The pixels x0 <= x < x1 and y0 <= y < y1, indexed from 0."""

    x0: int
    y0: int
    x1: int
    y1: int

    @classmethod
    def from_image(cls, image: Image) -> Box:
        return cls(0, 0, image.shape[1], image.shape[0])

    @classmethod
    def from_mask(cls, mask: Mask) -> Box:
        """Return the bounding box of the nonzero pixels, or an empty box at the origin if there are none."""
        rows = np.flatnonzero(mask.max(axis=1, initial=0))
        if not rows.size:
            return cls(0, 0, 0, 0)
        y0 = int(rows[0])
        y1 = int(rows[-1]) + 1
        columns = np.flatnonzero(mask[y0:y1].max(axis=0))
        return cls(int(columns[0]), y0, int(columns[-1]) + 1, y1)

    @classmethod
    def union(cls, boxes: Iterable[Box]) -> Box:
        x0, y0, x1, y1 = zip(*boxes, strict=True)
        return cls(min(x0), min(y0), max(x1), max(y1))

    @property
    def width(self) -> int:
        return max(0, self.x1 - self.x0)

    @property
    def height(self) -> int:
        return max(0, self.y1 - self.y0)

    @property
    def long_side(self) -> int:
        return max(self.width, self.height)

    @property
    def short_side(self) -> int:
        return min(self.width, self.height)

    @property
    def area(self) -> int:
        return self.width * self.height

    @property
    def center(self) -> Point:
        return Point((self.x0 + self.x1) / 2, (self.y0 + self.y1) / 2)

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.y0, self.y0 + self.height), slice(self.x0, self.x0 + self.width)

    def measure_relative_length(self, displacement: Point) -> float:
        """Return the larger of |x| as a fraction of the box's width and |y| as a fraction of its height."""
        return max(abs(displacement.x) / self.width, abs(displacement.y) / self.height)

    def contains_point(self, point: Point) -> bool:
        return self.x0 <= point.x < self.x1 and self.y0 <= point.y < self.y1

    def translate(self, dx: int, dy: int) -> Box:
        return Box(self.x0 + dx, self.y0 + dy, self.x1 + dx, self.y1 + dy)

    def pad(self, margin: int) -> Box:
        return Box(self.x0 - margin, self.y0 - margin, self.x1 + margin, self.y1 + margin)

    def scale(self, sx: float, sy: float) -> Box:
        return Box(round(self.x0 * sx), round(self.y0 * sy), round(self.x1 * sx), round(self.y1 * sy))

    def intersect(self, other: Box) -> Box:
        return Box(max(self.x0, other.x0), max(self.y0, other.y0), min(self.x1, other.x1), min(self.y1, other.y1))

    def compute_iou(self, other: Box) -> float:
        intersection = self.intersect(other).area
        return intersection / (self.area + other.area - intersection) if intersection else 0.0
