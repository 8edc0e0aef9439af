"""The default segmenter: foliage maps, and a center heatmap with boxes that separates plants in closed canopy."""

import torch
from torch import Tensor, nn

from leafwatch.model_card import CENTER_STRIDE
from leafwatch_train.networks.layers import (
    DenseResidual,
    Network,
    PatchConv,
    Residual,
    compute_cell_centers,
    create_conv_block,
    shuffle_pixels,
    upsample_blocked,
)

PATCH_PX = 4
MAP_COUNT = 2  # foliage and cores
CHANNELS_4 = 32
CHANNELS_8 = 32
CHANNELS_16 = 64
CHANNELS_32 = 128
BOX_UNIT_PX = 24
MAX_LOG_DISTANCE = 4.0
CENTER_PRIOR_LOGIT = -3.0


class Bottleneck(nn.Module):
    """A 5x5 depthwise convolution and an inverted bottleneck, added to their input."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            create_conv_block(channels, channels, 5, groups=channels, activate=False),
            create_conv_block(channels, 2 * channels),
            create_conv_block(2 * channels, channels, activate=False),
        )

    def forward(self, features: Tensor) -> Tensor:
        output: Tensor = features + self.body(features)
        return output


class CompactSegmenter(Network):
    """A patch stem and dense convolutions, which onnxruntime runs near the CPU's peak rate.

    The input's width and height must be multiples of `PATCH_PX`.
    """

    def __init__(self) -> None:
        super().__init__()
        self.stem = PatchConv(CHANNELS_4, PATCH_PX)
        self.stage8 = nn.Sequential(create_conv_block(CHANNELS_4, CHANNELS_8, 3, 2), DenseResidual(CHANNELS_8))
        self.stage16 = nn.Sequential(
            create_conv_block(CHANNELS_8, CHANNELS_16, 3, 2), DenseResidual(CHANNELS_16), Bottleneck(CHANNELS_16)
        )
        self.stage32 = nn.Sequential(
            create_conv_block(CHANNELS_16, CHANNELS_32, 3, 2), *(Bottleneck(CHANNELS_32) for _ in range(3))
        )
        self.narrow32 = create_conv_block(CHANNELS_32, CHANNELS_16)
        self.mix16 = Bottleneck(CHANNELS_16)
        self.narrow16 = create_conv_block(CHANNELS_16, CHANNELS_8)
        self.mix8 = Residual(CHANNELS_8, 5)
        self.center_head = nn.Sequential(Residual(CHANNELS_8), nn.Conv2d(CHANNELS_8, 5, 1))
        self.narrow8 = create_conv_block(CHANNELS_8, CHANNELS_4, activate=False)
        self.mix4 = Residual(CHANNELS_4)
        self.map_head = nn.Conv2d(CHANNELS_4, MAP_COUNT * PATCH_PX**2, 1)
        self.center_head[-1].bias = nn.Parameter(torch.tensor([CENTER_PRIOR_LOGIT, 0, 0, 0, 0]))

    def forward(self, image: Tensor) -> Tensor:
        """Return the logits of foliage and cores, at the image's size."""
        return self._predict_maps(*self._extract_features(image))

    def predict_with_centers(self, image: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the map logits, each cell's center logit, and the xyxy box of the plant that covers the cell."""
        features4, features8 = self._extract_features(image)
        raw = self.center_head(features8).float()
        rows, columns = raw.shape[2:]
        cell_xy = compute_cell_centers(rows, columns, CENTER_STRIDE, raw.device).view(1, 2, rows, columns)
        distances = raw[:, 1:].clamp(max=MAX_LOG_DISTANCE).exp() * BOX_UNIT_PX
        boxes = torch.cat([cell_xy - distances[:, :2], cell_xy + distances[:, 2:]], 1)
        return self._predict_maps(features4, features8), raw[:, :1], boxes

    def _extract_features(self, image: Tensor) -> tuple[Tensor, Tensor]:
        features4 = self.stem(image)
        features8 = self.stage8(features4)
        features16 = self.stage16(features8)
        features32 = self.stage32(features16)
        features16 = self.mix16(features16 + upsample_blocked(self.narrow32(features32), features16))
        features8 = self.mix8(features8 + upsample_blocked(self.narrow16(features16), features8))
        return features4, features8

    def _predict_maps(self, features4: Tensor, features8: Tensor) -> Tensor:
        features = self.mix4(features4 + upsample_blocked(self.narrow8(features8), features4))
        return shuffle_pixels(self.map_head(features).float(), PATCH_PX)
