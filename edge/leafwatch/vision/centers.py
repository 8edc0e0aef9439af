"""Plant instances from a segmenter's center heatmap and boxes, which separate plants in closed canopy."""

import cv2
import numpy as np

from leafwatch.geometry import Box, Floats, Mask
from leafwatch.model_card import CENTER_STRIDE
from leafwatch.vision.components import find_connected_components

MIN_CENTER_DISTANCE = 0.42  # between two plants, in sides of the larger box
LARGE_PLANT_PX = 128
MAX_COVERED_FRACTION = 0.42
MAX_SPARSE_FILL = 0.8  # the fraction of foliage in the box of a plant with few leaves
MAX_PEAKS = 2000
BOX_PADDING_FRACTION = 0.3
MAX_VOTE_DISTANCE = 0.7  # between a cell's predicted center and its plant's, in box sides
POSITION_WEIGHT = 0.15
MIN_PLANT_AREA_PX = 12
# Unassigned foliage is a separate plant from this size on, and otherwise joins a plant that it touches.
MIN_UNASSIGNED_AREA_PX = 400
MIN_UNASSIGNED_FRACTION = 0.45  # of the median plant's area


def split_by_centers(is_foliage: Mask, centers: Floats, threshold: float) -> tuple[Mask, list[int]]:
    """Return an instance map and its instance ids. `centers` is 5 x rows x columns: the heatmap, then an xyxy box."""
    instances = np.zeros(is_foliage.shape, np.int32)
    lowest_cost = np.full(is_foliage.shape, MAX_VOTE_DISTANCE, np.float32)
    vote_xy = (centers[1:3] + centers[3:5]) / 2
    plant_boxes = _drop_leaves(find_plant_boxes(centers, threshold), is_foliage)
    for instance_id, box_xyxy in enumerate(plant_boxes.tolist(), start=1):
        cells, cost = _compute_vote_cost(vote_xy, *box_xyxy)
        window = cells.scale(CENTER_STRIDE, CENTER_STRIDE).intersect(Box.from_image(instances))
        cost = cv2.resize(cost, None, fx=CENTER_STRIDE, fy=CENTER_STRIDE)[: window.height, : window.width]
        is_assigned = (cost < lowest_cost[window.slices]) & is_foliage[window.slices]
        np.copyto(instances[window.slices], instance_id, where=is_assigned)
        np.copyto(lowest_cost[window.slices], cost, where=is_assigned)
    areas_px = np.bincount(instances.ravel(), minlength=len(plant_boxes) + 1)[1:]
    instance_ids = (np.flatnonzero(areas_px >= MIN_PLANT_AREA_PX) + 1).tolist()
    median_area_px = float(np.median(areas_px[areas_px >= MIN_PLANT_AREA_PX])) if instance_ids else 0
    instance_ids += _assign_remaining_foliage(instances, is_foliage, len(plant_boxes) + 1, median_area_px)
    return instances, instance_ids


def find_plant_boxes(centers: Floats, threshold: float) -> Floats:
    """Return the xyxy box at each peak of the heatmap, without those too near a stronger peak."""
    heatmap = centers[0]
    is_peak = (heatmap >= threshold) & (heatmap >= cv2.dilate(heatmap, np.ones((3, 3), np.uint8)))
    boxes = centers[1:, is_peak].T[np.argsort(-heatmap[is_peak])[:MAX_PEAKS]]
    centers_xy = (boxes[:, :2] + boxes[:, 2:]) / 2
    sizes = boxes[:, 2:] - boxes[:, :2]
    is_kept = np.ones(len(boxes), bool)
    for index in range(len(boxes)):
        if is_kept[index]:
            weaker = slice(index + 1, None)
            offsets = (centers_xy[weaker] - centers_xy[index]) / np.maximum(sizes[weaker], sizes[index])
            is_kept[weaker] &= np.hypot(*offsets.T) >= MIN_CENTER_DISTANCE
    return np.asarray(boxes[is_kept])


def _compute_vote_cost(vote_xy: Floats, x0: float, y0: float, x1: float, y1: float) -> tuple[Box, Floats]:
    """Return the cells around a plant's box, and the cost of assigning each to that plant."""
    width = x1 - x0
    height = y1 - y0
    center_x = (x0 + x1) / 2
    center_y = (y0 + y1) / 2
    padding = BOX_PADDING_FRACTION * max(width, height)
    corners = np.array([x0 - padding, y0 - padding, x1 + padding, y1 + padding]) // CENTER_STRIDE + (0, 0, 1, 1)
    cells = Box(*corners.astype(int).tolist()).intersect(Box.from_image(vote_xy[0]))
    vote_x, vote_y = vote_xy[:, *cells.slices]
    cell_y, cell_x = ((axis + 0.5) * CENTER_STRIDE for axis in np.ogrid[cells.slices])
    cost = np.hypot((vote_x - center_x) / width, (vote_y - center_y) / height)
    cost += POSITION_WEIGHT * np.hypot((cell_x - center_x) / width, (cell_y - center_y) / height)
    return cells, cost


def _drop_leaves(boxes: Floats, is_foliage: Mask) -> Floats:
    """A large plant with few leaves can give one of them a peak. Much of that leaf's box lies in the plant's."""
    sizes = boxes[:, 2:] - boxes[:, :2]
    areas = sizes.prod(1)
    is_leaf = np.zeros(len(boxes), bool)
    for index in np.flatnonzero(sizes.max(1, initial=0) >= LARGE_PLANT_PX):
        window = Box(*boxes[index].astype(int).tolist()).intersect(Box.from_image(is_foliage))
        if np.count_nonzero(is_foliage[window.slices]) > MAX_SPARSE_FILL * window.area:
            continue  # in closed canopy, a neighbor's box overlaps as much
        overlap_sizes = np.minimum(boxes[:, 2:], boxes[index, 2:]) - np.maximum(boxes[:, :2], boxes[index, :2])
        is_leaf |= (areas < areas[index]) & (overlap_sizes.clip(0).prod(1) > MAX_COVERED_FRACTION * areas)
    return boxes[~is_leaf]


def _assign_remaining_foliage(instances: Mask, is_foliage: Mask, first_id: int, median_area_px: float) -> list[int]:
    """Assign the foliage without an instance to a neighbor or to a new instance, and return the new ids."""
    new_ids: list[int] = []
    for component in find_connected_components(is_foliage & (instances == 0), 1):
        if component.area_px >= max(MIN_UNASSIGNED_AREA_PX, MIN_UNASSIGNED_FRACTION * median_area_px):
            instance_id = first_id + len(new_ids)
            new_ids.append(instance_id)
        else:
            padded = component.box.pad(1)
            visible = padded.intersect(Box.from_image(instances))
            border = cv2.dilate(np.pad(component.mask, 1).view(np.uint8), np.ones((3, 3), np.uint8)) > 0
            neighbors = instances[visible.slices][border[visible.translate(-padded.x0, -padded.y0).slices]]
            instance_id = int(np.bincount(neighbors[neighbors > 0], minlength=1).argmax())
        np.copyto(instances[component.box.slices], instance_id, where=component.mask)
    return new_ids
