"""Connected components of a mask, measured from contours: OpenCV's statistics take five times as long as labeling."""

from typing import NamedTuple

import cv2
import numpy as np

from leafwatch.geometry import Box, Mask

PARENT_COLUMN = 3  # of OpenCV's contour hierarchy; -1 for an outer contour


class ConnectedComponent(NamedTuple):
    box: Box
    mask: Mask  # covers `box`
    area_px: int


def may_have_hole(mask: Mask, min_area_px: int) -> bool:
    """Return False only if `mask` certainly has no hole of at least `min_area_px`."""
    contours, hierarchy = cv2.findContours(mask.view(np.uint8), cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    return any(
        hierarchy[0, index, PARENT_COLUMN] >= 0 and cv2.contourArea(contour) >= min_area_px
        for index, contour in enumerate(contours)
    )


def find_connected_components(mask: Mask, min_area_px: int) -> list[ConnectedComponent]:
    """Return the 8-connected components of at least `min_area_px`, from top to bottom."""
    _, labels = cv2.connectedComponents(mask.view(np.uint8))
    contours, hierarchy = cv2.findContours(mask.view(np.uint8), cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    components_by_label = {}
    for index, contour in enumerate(contours):
        x, y, width, height = cv2.boundingRect(contour)
        if hierarchy[0, index, PARENT_COLUMN] < 0 and width * height >= min_area_px:
            box = Box(x, y, x + width, y + height)
            label = labels[contour[0, 0, 1], contour[0, 0, 0]]
            component_mask = labels[box.slices] == label
            components_by_label[label] = ConnectedComponent(box, component_mask, int(np.count_nonzero(component_mask)))
    return [component for _, component in sorted(components_by_label.items()) if component.area_px >= min_area_px]
