"""Plant masks from boxes, by SAM 2.1."""

from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch

from leafwatch.filesystem import write_atomically
from leafwatch.geometry import Box, Floats, Image, Mask
from leafwatch.resizing import resize
from leafwatch_train.networks.layers import Normalize, to_channels_first

SAM_MODEL = "facebook/sam2.1-hiera-tiny"
INPUT_SIDE_PX = 640  # the size of the raft images; SAM's native 1024 px takes four times as long
FEATURE_STRIDES = (4, 8, 16)


class CachedSam:
    """Stores each instance map as a PNG file, and loads the network only on a cache miss."""

    def __init__(self, cache_directory: Path) -> None:
        self._cache_directory = cache_directory

    def get_instances(self, cache_key: str, image: Image, boxes: list[Box]) -> Mask:
        """Return an instance map: 0 for background, n for the plant in `boxes[n - 1]`."""
        path = self._cache_directory / f"{cache_key}.png"
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            instances = merge_masks(self._predict_logits(image, boxes), boxes, Box.from_image(image))
            write_atomically(path, cv2.imencode(".png", instances)[1].tobytes())
        return np.asarray(cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_GRAYSCALE))

    @cached_property
    def _network(self) -> Any:
        from transformers import Sam2Config, Sam2Model  # the import takes seconds, and a warm cache does not need it

        config: Any = Sam2Config.from_pretrained(SAM_MODEL)
        config.prompt_encoder_config.image_size = INPUT_SIDE_PX
        config.vision_config.backbone_feature_sizes = [[INPUT_SIDE_PX // stride] * 2 for stride in FEATURE_STRIDES]
        return Sam2Model.from_pretrained(SAM_MODEL, config=config)

    @torch.inference_mode()
    def _predict_logits(self, image: Image, boxes: list[Box]) -> Floats:
        pixels = Normalize()(to_channels_first(torch.tensor(resize(image, INPUT_SIDE_PX, INPUT_SIDE_PX))[None]))
        scale = torch.tensor([INPUT_SIDE_PX / image.shape[1], INPUT_SIDE_PX / image.shape[0]] * 2)
        output = self._network(pixels, input_boxes=torch.tensor([boxes]) * scale, multimask_output=False)
        return np.asarray(output.pred_masks[0, :, 0].numpy())


def merge_masks(mask_logits: Iterable[Floats], boxes: list[Box], frame: Box) -> Mask:
    """Clip each mask to its box. A pixel in several masks goes to the box whose center is relatively nearest."""
    instances = np.zeros((frame.height, frame.width), np.uint8)
    nearest_distance = np.full(instances.shape, np.inf)
    for number, (logits, box) in enumerate(zip(mask_logits, boxes, strict=True), start=1):
        window = box.intersect(frame).slices
        rows, columns = np.mgrid[window]
        distance = np.hypot((columns - box.center.x) / box.width, (rows - box.center.y) / box.height)
        is_owned = (cv2.resize(logits, (frame.width, frame.height))[window] > 0) & (distance < nearest_distance[window])
        instances[window][is_owned] = number
        nearest_distance[window][is_owned] = distance[is_owned]
    return instances
