"""Draws annotations, predictions and heatmaps over the report's images."""

import base64
from collections.abc import Sequence

import cv2
import numpy as np

from leafwatch.geometry import Box, Floats, Image
from leafwatch.inference.model import Model
from leafwatch.model_card import SegmentCard
from leafwatch.resizing import rescale
from leafwatch.vision.types import Defect
from leafwatch_train.data.examples import Example
from leafwatch_train.metrics.segmentation import predict_foliage

MAX_LONG_SIDE_PX = 720
JPEG_QUALITY = 82
ANNOTATION_RGB = (0, 200, 255)
PREDICTION_RGB = (255, 60, 200)


def encode_data_url(image: Image) -> str:
    reduced = rescale(image, min(1, MAX_LONG_SIDE_PX / max(image.shape[:2])))
    _, jpeg = cv2.imencode(".jpg", cv2.cvtColor(reduced, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg.tobytes()).decode()}"


def draw_boxes(example: Example, defects: Sequence[Defect]) -> Image:
    canvas = np.array(example.image)
    thickness_px = max(1, round(max(canvas.shape) / 400))
    for labeled in example.labeled_boxes:
        cv2.rectangle(canvas, labeled.box[:2], labeled.box[2:], ANNOTATION_RGB, thickness_px)
    for defect in defects:
        cv2.rectangle(canvas, defect.box[:2], defect.box[2:], PREDICTION_RGB, thickness_px)
    return canvas


def draw_outlines(example: Example, model: Model[SegmentCard]) -> Image:
    assert example.maps is not None
    canvas = np.array(example.image)
    annotated_mask = example.maps[..., 0] > 127
    predicted_mask = predict_foliage(model, example.image, Box.from_image(canvas))
    for mask, color in ((annotated_mask, ANNOTATION_RGB), (predicted_mask, PREDICTION_RGB)):
        contours, _ = cv2.findContours(mask.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)
        cv2.drawContours(canvas, contours, -1, color)
    return canvas


def draw_heatmap(image: Image, heatmap: Floats) -> Image:
    """Overlay `heatmap`, which has values from 0 to 1 and any size, on a grayscale copy of `image`."""
    height, width = image.shape[:2]
    levels = cv2.convertScaleAbs(cv2.resize(heatmap, (width, height)), alpha=255)
    colors = cv2.cvtColor(cv2.applyColorMap(levels, cv2.COLORMAP_INFERNO), cv2.COLOR_BGR2RGB)
    gray = cv2.cvtColor(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
    return cv2.addWeighted(gray, 0.5, colors, 0.65, 0)
