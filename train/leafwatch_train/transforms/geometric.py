"""Geometric augmentation of images and their labeled boxes: zoom, rotation, mirroring and mosaics."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.random import Generator

from leafwatch.geometry import Box, Floats, Image
from leafwatch.resizing import resize
from leafwatch.simulator.symptoms import LabeledBox
from leafwatch_train.data.sample import BoxedImage

MIN_VISIBLE_FRACTION = 0.4  # of a box's area; a box with less in view is dropped


def compute_view_matrix(
    source: Image, zoom: float, angle_deg: float, size: tuple[int, int], center_xy: Floats | None = None
) -> Floats:
    """Return the affine matrix that zooms and rotates about `center_xy`, and moves it to the center of `size`."""
    if center_xy is None:
        center_xy = np.array(source.shape[1::-1]) / 2
    matrix = cv2.getRotationMatrix2D(center_xy.tolist(), angle_deg, zoom)
    matrix[:, 2] += np.array(size) / 2 - center_xy
    return matrix


def mirror_randomly(rng: Generator, matrix: Floats, width: int) -> Floats:
    """With probability 0.5, append a horizontal flip to `matrix`."""
    if rng.random() < 0.5:
        return np.array([[0, 0, width - 1] - matrix[0], matrix[1]])
    return matrix


def warp_image(source: Image, matrix: Floats, size: tuple[int, int], border_mode: int = cv2.BORDER_REFLECT) -> Image:
    return cv2.warpAffine(source, matrix, size, borderMode=border_mode)


def sample_crop_matrix(
    rng: Generator, image: Image, target: Box | None, zoom: float, angle_deg: float, side_px: int
) -> Floats:
    """Return the affine matrix of a square crop that has `target` at a random position, or of any crop without one."""
    size = (side_px, side_px)
    if target is None:
        center_xy = rng.uniform(0.08, 0.92, 2) * image.shape[1::-1]
        matrix = compute_view_matrix(image, zoom, angle_deg, size, center_xy)
    else:
        matrix = compute_view_matrix(image, zoom, angle_deg, size, np.add(target[:2], target[2:]) / 2)
        jitter_range_px = max(20, side_px - zoom * max(target.width, target.height))
        matrix[:, 2] += rng.uniform(-0.5, 0.5, 2) * jitter_range_px
    return mirror_randomly(rng, matrix, side_px)


def create_mosaic(rng: Generator, squares: Sequence[BoxedImage]) -> BoxedImage:
    """Join one quadrant from each of four equal squares at a random point."""
    image = np.empty_like(squares[0].image)
    side_px = len(image)
    x, y = rng.integers(side_px // 4, 3 * side_px // 4, 2).tolist()
    quadrants = (Box(0, 0, x, y), Box(x, 0, side_px, y), Box(0, y, x, side_px), Box(x, y, side_px, side_px))
    labeled_boxes = []
    for square, quadrant in zip(squares, quadrants, strict=True):
        image[quadrant.slices] = square.image[quadrant.slices]
        for labeled in square.labeled_boxes:
            visible = labeled.box.intersect(quadrant)
            if visible.area > MIN_VISIBLE_FRACTION * labeled.box.area:
                labeled_boxes.append(LabeledBox(labeled.label, visible))
    return BoxedImage(image, tuple(labeled_boxes))


def tile_images(squares: Sequence[BoxedImage]) -> BoxedImage:
    """Arrange four equal squares in a 2x2 grid, without cropping."""
    side_px = len(squares[0].image)
    image = np.vstack([np.hstack([square.image for square in row]) for row in (squares[:2], squares[2:])])
    labeled_boxes = tuple(
        LabeledBox(labeled.label, labeled.box.translate(index % 2 * side_px, index // 2 * side_px))
        for index, square in enumerate(squares)
        for labeled in square.labeled_boxes
    )
    return BoxedImage(image, labeled_boxes)


def resize_square(square: BoxedImage, side_px: int) -> BoxedImage:
    """Boxes that become empty are dropped."""
    scale = side_px / len(square.image)
    scaled = [LabeledBox(labeled.label, labeled.box.scale(scale, scale)) for labeled in square.labeled_boxes]
    return BoxedImage(resize(square.image, side_px, side_px), tuple(labeled for labeled in scaled if labeled.box.area))


def transform_boxes(labeled_boxes: Sequence[LabeledBox], matrix: Floats, side_px: int) -> tuple[LabeledBox, ...]:
    """Map the boxes into a square crop, clip them, and drop those that are mostly outside it."""
    corners = np.array([labeled.box for labeled in labeled_boxes]).reshape(-1, 2, 2)
    # Warp coordinates start at the center of the first pixel, and box coordinates at its edge.
    centers = (corners.mean(1) - 0.5) @ matrix[:, :2].T + matrix[:, 2] + 0.5
    # Bound the rotated inscribed ellipse. The bounds of the rotated rectangle would be too large.
    half_sizes = np.sqrt((corners[:, 1] - corners[:, 0]) ** 2 @ (matrix[:, :2] ** 2).T) / 2
    boxes_xyxy = np.rint(np.hstack([centers - half_sizes, centers + half_sizes])).astype(int).clip(0, side_px)
    visible_areas = np.prod(boxes_xyxy[:, 2:] - boxes_xyxy[:, :2], 1)
    is_kept = visible_areas > MIN_VISIBLE_FRACTION * np.prod(2 * half_sizes, 1)
    return tuple(
        LabeledBox(labeled_boxes[index].label, Box(*boxes_xyxy[index].tolist()))
        for index in np.flatnonzero(is_kept).tolist()
    )
