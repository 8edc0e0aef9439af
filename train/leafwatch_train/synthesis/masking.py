"""Generates masks for images that have none, by color rules, GrabCut, and the raft's planting grid."""

from dataclasses import dataclass

import cv2
import numpy as np

from leafwatch.geometry import Box, Image, Mask
from leafwatch.resizing import rescale
from leafwatch.vision.components import find_connected_components
from leafwatch_train.synthesis.sam import merge_masks

GRABCUT_PX = 240
MIN_PATCH_FRACTION = 0.006
# The raft's holes in its 640x480 images: the x of each column, and the y of its first plant.
# The two outer columns are mostly outside the image.
RAFT_XS = (-14, 30, 77, 120, 184, 272, 361, 452, 519, 566, 617, 662)
RAFT_YS = (92, 130, 89, 131, 111, 111, 108, 109, 87, 132, 87, 130)
RAFT_ROW_COUNT = 4
RAFT_PITCH_PX = 88
RAFT_MAX_PLANT_RADIUS_PX = 50
# Fractions of the height and width by which `fill_from_background` shifts its source.
FILL_SHIFTS = ((0.5, 0.5), (0.23, 0.61), (0.67, 0.19), (0.11, 0.37), (0.43, 0.07), (0.79, 0.83))


@dataclass(frozen=True)
class MaskedImage:
    image: Image
    instances: Mask  # 0 is background, n the nth plant
    unknown_foliage: Mask  # pixels that may be lettuce or background


def mask_foliage_by_color(image: Image) -> Mask:
    """For the tipburn images, whose background is a white or gray raft."""
    _, saturation, value = cv2.split(cv2.cvtColor(image, cv2.COLOR_RGB2HSV))
    return cv2.medianBlur((_threshold_green(image) | (saturation > 90) | (value < 60)).view(np.uint8), 5) > 0


def mask_head(image: Image) -> MaskedImage:
    """A field head is yellower and brighter than the weeds around it. So are its neighbors at the image border."""
    lightness, _, yellowness = cv2.split(cv2.cvtColor(cv2.blur(image, (15, 15)), cv2.COLOR_RGB2LAB))
    center_window = Box.from_image(image).pad(-round(0.36 * len(image))).slices
    has_head_color = _threshold_green(image) & (
        yellowness - 128.0 > 0.53 * (np.median(yellowness[center_window]) - 128)
    )
    has_head_color &= lightness > 0.55 * np.median(lightness[center_window])
    head = _refine_with_grabcut(image, has_head_color)
    head &= _threshold_green(image, min_greenness=7) | _erode_mask(head, 25)
    return MaskedImage(image, head.view(np.uint8), _dilate_mask(has_head_color, 9) & ~_dilate_mask(head, 9))


def mask_crate(image: Image) -> MaskedImage:
    """Green or dark red, on a white tray in an orange crate."""
    hue, saturation, value = cv2.split(cv2.cvtColor(image, cv2.COLOR_RGB2HSV))
    is_leaf_color = (_threshold_green(image, min_greenness=6) & (hue < 60)) | (
        (value < 105) & (saturation > 60) & ((hue < 45) | (hue > 160))
    )
    is_leaf_color &= ~((saturation > 190) & (hue < 22) & (value > 60))
    plant = _fill_holes(_select_central_component(_denoise_mask(is_leaf_color, 5)))
    return MaskedImage(image, plant.view(np.uint8), np.zeros_like(plant))


def mask_raft(image: Image) -> MaskedImage:
    """Assign each foliage pixel to the nearest planting hole. Components that reach no hole are background."""
    padding_px = RAFT_MAX_PLANT_RADIUS_PX
    hole_map = np.ones((image.shape[0], image.shape[1] + 2 * padding_px), np.uint8)  # 0 at the center of a hole
    for x, y in zip(RAFT_XS, RAFT_YS, strict=True):
        hole_map[y : y + RAFT_ROW_COUNT * RAFT_PITCH_PX : RAFT_PITCH_PX, x + padding_px] = 0
    distance, nearest_hole = cv2.distanceTransformWithLabels(hole_map, cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL)
    distance = distance[:, padding_px:-padding_px]
    nearest_hole = nearest_hole[:, padding_px:-padding_px]
    foliage = _denoise_mask((image[..., 2] < 150) & (distance < RAFT_MAX_PLANT_RADIUS_PX), 5)
    _, components = cv2.connectedComponents(foliage.view(np.uint8))
    is_plant = np.isin(components, components[foliage & (distance < 16)])
    return MaskedImage(image, np.where(is_plant, nearest_hole, 0).astype(np.uint8), np.zeros_like(is_plant))


def mask_leaf_on_black(image: Image) -> MaskedImage:
    leaf = _erode_mask(cv2.medianBlur(image.max(axis=2), 5) > 22, 3)
    return MaskedImage(image, leaf.view(np.uint8), np.zeros_like(leaf))


def mask_green_foliage(image: Image) -> MaskedImage:
    leaves = _erode_mask(
        _dilate_mask(cv2.medianBlur(_threshold_green(image, min_greenness=7).view(np.uint8), 5) > 0, 7), 7
    )
    return MaskedImage(image, leaves.view(np.uint8), np.zeros_like(leaves))


def complete_raft_masks(
    image: Image, instances: Mask, boxes: list[Box], ignore_boxes: list[Box]
) -> tuple[Mask, Mask, Mask]:
    """Repair SAM's masks of a raft, whose instances number `boxes` and then `ignore_boxes`.

    Returns the instances of `boxes`, the foliage that belongs to none of them, and the pixels that may be foliage.
    """
    frame = Box.from_image(image)
    _, saturation, value = cv2.split(cv2.cvtColor(image, cv2.COLOR_RGB2HSV))
    is_green = cv2.medianBlur(_threshold_green(image, min_greenness=9).view(np.uint8), 3) > 0
    is_raft = cv2.medianBlur(((saturation < 30) & (value > 110)).view(np.uint8), 3) > 0
    completed = np.where((instances > len(boxes)) | is_raft, 0, instances).astype(np.uint8)
    in_any_box = np.zeros(instances.shape, bool)
    for box in (*boxes, *ignore_boxes):
        in_any_box[box.intersect(frame).slices] = True
    # SAM often returns part of a plant in closed canopy. The rest goes to the relatively nearest box center.
    unassigned_logits = np.where(is_green & (instances == 0), 1, -1).astype(np.float32)
    nearest_instances = merge_masks([unassigned_logits] * len(boxes), boxes, frame)
    completed = np.where(completed > 0, completed, nearest_instances)
    unseparated = (completed == 0) & ~is_raft & (is_green | (instances > len(boxes)))
    is_hole_or_raft = (saturation < 45) | _erode_mask(value < 45, 9)
    return completed, unseparated, in_any_box & (completed == 0) & ~unseparated & ~is_hole_or_raft


def label_patches(foliage: Mask) -> Mask:
    """Number the patches of foliage. Those under `MIN_PATCH_FRACTION` of the image become background."""
    instances = np.zeros(foliage.shape, np.uint8)
    components = find_connected_components(_dilate_mask(foliage, 7), round(MIN_PATCH_FRACTION * foliage.size))
    for number, component in enumerate(components, start=1):
        window = component.box.slices
        instances[window][component.mask & foliage[window]] = number
    return instances


def mask_cup_plant(image: Image) -> Mask:
    """Green or brown leaves over a white board and a black cup."""
    _, saturation, value = cv2.split(cv2.cvtColor(cv2.blur(image, (3, 3)), cv2.COLOR_RGB2HSV))
    leaves = _denoise_mask((saturation > 105) & (value > 52), 3)
    brown_margins = (
        _dilate_mask(leaves, 17) & (saturation > 65) & (value > 52) & ~_threshold_green(image, min_greenness=3)
    )
    plant = _denoise_mask(leaves | brown_margins, 3)
    return plant & _select_central_component(_dilate_mask(plant, 41))


def mask_saturated_green(image: Image) -> Mask:
    """For the timelapse, whose raft is pale green and whose holes are nearly black."""
    _, saturation, value = cv2.split(cv2.cvtColor(cv2.blur(image, (3, 3)), cv2.COLOR_RGB2HSV))
    foliage = _denoise_mask((saturation > 120) & (value > 60), 5)
    return (
        foliage | (_threshold_green(image, min_greenness=8) & (saturation > 120)) if foliage.mean() > 0.4 else foliage
    )


def mask_green_leaf(image: Image, fill_holes: bool = True) -> Mask:
    """The largest green object on a neutral background."""
    leaf = _denoise_mask(_threshold_green(cv2.blur(image, (3, 3)), min_greenness=3), 5)
    leaf &= _select_central_component(_dilate_mask(leaf, 15))
    return _fill_holes(leaf) if fill_holes else leaf


def add_lesions_to_leaf(leaf: Mask, sam_mask: Mask) -> Mask:
    """Add what SAM has inside the leaf's closed outline: the lesions on its margin, which are not green."""
    return leaf | (sam_mask & _erode_mask(_dilate_mask(leaf, 61), 61))


def mask_field_foliage(image: Image) -> tuple[Mask, Mask]:
    """Return green and yellow foliage with the lesions that it encloses, and a band of unknown pixels around it."""
    hue, saturation, value = cv2.split(cv2.cvtColor(cv2.blur(image, (3, 3)), cv2.COLOR_RGB2HSV))
    is_leaf_color = _threshold_green(image, min_greenness=5) | (
        (hue > 21) & (hue < 45) & (saturation > 90) & (value > 70)
    )
    foliage = _erode_mask(_dilate_mask(_denoise_mask(is_leaf_color, 3), 15), 15)
    for gap in find_connected_components(~foliage, 1):
        if gap.area_px < 0.04 * foliage.size and gap.box.pad(1).intersect(Box.from_image(image)) == gap.box.pad(1):
            foliage[gap.box.slices] |= gap.mask
    return foliage, _dilate_mask(foliage, 31) & ~foliage & (saturation > 40) & (value > 30)


def fill_from_background(image: Image, keep_mask: Mask) -> Image:
    """Replace the pixels outside `keep_mask` with shifted copies of the pixels inside it."""
    height, width = keep_mask.shape
    keep_mask = _erode_mask(keep_mask, 9)
    for row_fraction, column_fraction in FILL_SHIFTS:
        shift = round(row_fraction * height), round(column_fraction * width)
        weight = cv2.blur(keep_mask.astype(np.float32), (7, 7))
        image = cv2.blendLinear(image, np.roll(image, shift, (0, 1)), weight, 1 - weight)
        keep_mask = keep_mask | np.roll(_erode_mask(keep_mask, 7), shift, (0, 1))
    return image


def _threshold_green(image: Image, min_greenness: int = 13) -> Mask:
    """`min_greenness` is the distance below neutral on the a* axis of CIELAB."""
    return np.asarray(cv2.cvtColor(image, cv2.COLOR_RGB2LAB)[..., 1] < 128 - min_greenness)


def _refine_with_grabcut(image: Image, initial_mask: Mask) -> Mask:
    """Return the central object, refined by GrabCut on an image that is `GRABCUT_PX` high."""
    scale = GRABCUT_PX / len(image)
    mask = _fill_holes(_select_central_component(_denoise_mask(rescale(initial_mask * np.uint8(255), scale) > 127, 15)))
    trimap = np.full(mask.shape, cv2.GC_BGD, np.uint8)
    trimap[_dilate_mask(mask, 25)] = cv2.GC_PR_BGD
    trimap[mask] = cv2.GC_PR_FGD
    trimap[_erode_mask(mask, 9)] = cv2.GC_FGD
    if mask.any() and not mask.all():
        cv2.setRNGSeed(0)
        color_models = np.zeros((1, 65)), np.zeros((1, 65))
        cv2.grabCut(rescale(image, scale), trimap, (0, 0, 1, 1), *color_models, 3, cv2.GC_INIT_WITH_MASK)
    mask = _fill_holes(_select_central_component(np.isin(trimap, (cv2.GC_FGD, cv2.GC_PR_FGD))))
    return np.asarray(cv2.resize(mask * np.uint8(255), image.shape[1::-1]) > 127)


def _select_central_component(mask: Mask) -> Mask:
    """Return the connected component with the most pixels in the central part of the image."""
    _, components = cv2.connectedComponents(mask.view(np.uint8))
    center_window = Box.from_image(mask).pad(-round(0.35 * min(mask.shape))).slices
    pixel_counts = np.bincount(components[center_window].ravel(), minlength=2)
    return np.asarray(components == 1 + pixel_counts[1:].argmax())


def _fill_holes(mask: Mask) -> Mask:
    contours, _ = cv2.findContours(mask.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    return np.asarray(cv2.drawContours(np.zeros(mask.shape, np.uint8), contours, -1, (1,), -1) > 0)


def _denoise_mask(mask: Mask, min_width_px: int) -> Mask:
    """Close gaps of up to 3 px, and then remove structures narrower than `min_width_px`."""
    closed = _erode_mask(_dilate_mask(mask, 3), 3)
    return _dilate_mask(_erode_mask(closed, min_width_px), min_width_px)


def _dilate_mask(mask: Mask, kernel_px: int) -> Mask:
    kernel = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (kernel_px, kernel_px))
    return np.asarray(cv2.dilate(mask.view(np.uint8), kernel) > 0)


def _erode_mask(mask: Mask, kernel_px: int) -> Mask:
    return ~_dilate_mask(~mask, kernel_px)
