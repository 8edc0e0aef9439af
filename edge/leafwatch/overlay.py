"""Draws results on an image. The colors are distinguishable with color blindness, and each has a text label."""

from collections.abc import Sequence

import cv2
import numpy as np

from leafwatch.geometry import Floats, Image, Mask
from leafwatch.vision.result import PlantResult

Color = tuple[int, int, int]
VERDICT_COLORS: dict[str, Color] = {"healthy": (86, 180, 255), "affected": (255, 60, 160), "unsure": (255, 200, 0)}
DEFECT_COLOR = (255, 255, 255)
ANOMALY_COLOR = (0, 70, 255)  # no plant has it
MIN_DETAILED_WIDTH = 60  # in line widths; a narrower plant is labeled with its verdict only


def draw_overlay(image: Image, plants: Sequence[PlantResult], quality_issue: str | None = None) -> Image:
    canvas = image.copy()
    line_width = max(1, round(max(image.shape[:2]) / 500))
    label_positions = []
    for result in plants:
        mask = result.plant.render_mask()
        _draw_plant(canvas, result, mask, line_width)
        # The label goes at the top of the outline, because a corner of the box may lie on a neighbor.
        row, column = divmod(int(mask.argmax()), result.box.width)
        label_positions.append((result.box.x0 + column, result.box.y0 + row))
    for result, position in zip(plants, label_positions, strict=True):
        detail = result.diagnosis.label if result.diagnosis else result.reason
        has_detail = detail and result.box.width > MIN_DETAILED_WIDTH * line_width
        text = f"{result.verdict}: {detail}" if has_detail else result.verdict
        _draw_label(canvas, text, *position, VERDICT_COLORS[result.verdict], line_width)
    if quality_issue:
        _draw_label(canvas, f"unsure: {quality_issue}", 0, 0, VERDICT_COLORS["unsure"], 2 * line_width)
    return canvas


def _draw_plant(canvas: Image, result: PlantResult, mask: Mask, line_width: int) -> None:
    anomaly_map = result.explaining_anomaly_map
    if anomaly_map is not None:
        _blend_anomaly_map(canvas[result.box.slices], anomaly_map, mask)
    contours, _ = cv2.findContours(mask.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    cv2.drawContours(canvas, contours, -1, VERDICT_COLORS[result.verdict], line_width, offset=result.box[:2])
    for defect in result.defects:
        box = defect.box
        cv2.rectangle(canvas, box[:2], box[2:], DEFECT_COLOR, line_width)
        _draw_label(canvas, f"{defect.label} {defect.score:.2f}", box.x0, box.y0, DEFECT_COLOR, line_width)


def _blend_anomaly_map(view: Image, anomaly_map: Floats, mask: Mask) -> None:
    """Blend `ANOMALY_COLOR` into `view`, with an opacity that rises from half the anomaly limit."""
    opacity = (cv2.resize(anomaly_map, view.shape[1::-1]) - 0.5).clip(0, 0.7) * mask
    view[:] = cv2.blendLinear(np.full_like(view, ANOMALY_COLOR), view, opacity, 1 - opacity)


def _draw_label(canvas: Image, text: str, left: int, bottom: int, color: Color, line_width: int) -> None:
    font = cv2.FONT_HERSHEY_SIMPLEX
    font_scale = 0.2 + 0.15 * line_width
    thickness = max(1, line_width // 2)
    (width, height), descent = cv2.getTextSize(text, font, font_scale, thickness)
    label_height = height + descent + 2
    left = max(0, min(left, canvas.shape[1] - width))
    bottom = max(bottom, label_height)
    cv2.rectangle(canvas, (left, bottom - label_height), (left + width, bottom), color, -1)
    cv2.putText(canvas, text, (left, bottom - descent), font, font_scale, (0, 0, 0), thickness, cv2.LINE_AA)
