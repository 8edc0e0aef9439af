"""EBG-lite: a shallow path on every pixel for specks, and a backbone on a 1/8-scale image for whole leaves."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from leafwatch.geometry import Box
from leafwatch_train.networks.backbone import Backbone
from leafwatch_train.networks.ebg_blocks import EfficientChannelAttention, GSConv, WeightedFusion
from leafwatch_train.networks.layers import (
    OPPONENT_COLOR_MATRIX,
    DenseResidual,
    Detector,
    Residual,
    create_box_predictor,
    create_conv_block,
    decode_boxes,
    restore_blocked_layout,
    upsample_blocked,
    upsample_to,
)

STRIDES = (8, 32)
MAX_FINE_BOX_PX = 88  # larger boxes are predicted on the coarse grid
PATCH_PX = 4
STEM_CHANNELS = 16
FINE_CHANNELS = 32
COARSE_CHANNELS = 64
RELU_OFFSET = 2.5


class PatchStem(nn.Module):
    """The only full-resolution layer. Its first three filters start as RGB means, which give the backbone's input."""

    def __init__(self) -> None:
        super().__init__()
        # Interleaved RGB is read as one channel three times as wide, which avoids transposing the frame.
        self.patches = nn.Conv2d(1, STEM_CHANNELS, (PATCH_PX, 3 * PATCH_PX), (PATCH_PX, 3 * PATCH_PX), bias=False)
        self.norm = nn.BatchNorm2d(STEM_CHANNELS)
        self.picture = nn.Conv2d(STEM_CHANNELS, 3, 1, 2)
        filters = 0.08 * torch.randn(STEM_CHANNELS, PATCH_PX, PATCH_PX, 3) @ torch.tensor(OPPONENT_COLOR_MATRIX)
        filters[:3] = torch.eye(3)[:, None, None]
        self.patches.weight = nn.Parameter(filters.flatten(2)[:, None])
        # The bias keeps the ReLU from clipping the means. `picture` subtracts it again for the backbone.
        self.norm.bias = nn.Parameter(torch.tensor([RELU_OFFSET] * 3 + [0.0] * (STEM_CHANNELS - 3)))
        self.picture.weight = nn.Parameter(torch.eye(3, STEM_CHANNELS)[:, :, None, None])
        self.picture.bias = nn.Parameter(torch.full((3,), -RELU_OFFSET))

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        features = self.norm(self.patches(image.flatten(2).unsqueeze(1).float())).relu()
        return features, self.picture(features)


class EbgLite(Detector):
    strides = STRIDES

    def __init__(self, label_count: int, backbone: Backbone) -> None:
        super().__init__()
        self.stem = PatchStem()
        self.down8 = nn.Sequential(create_conv_block(STEM_CHANNELS, FINE_CHANNELS, 3, 2), Residual(FINE_CHANNELS))
        self.down16 = nn.Sequential(
            create_conv_block(FINE_CHANNELS, FINE_CHANNELS, 3, 2),
            DenseResidual(FINE_CHANNELS),
            DenseResidual(FINE_CHANNELS),
        )
        self.down32 = nn.Sequential(GSConv(FINE_CHANNELS, COARSE_CHANNELS, 3, 2), Residual(COARSE_CHANNELS))
        self.backbone, (channels32, channels64) = backbone.create_feature_extractor(strides=(4, 8))
        self.lateral32 = create_conv_block(channels32, COARSE_CHANNELS)
        self.lateral64 = nn.Sequential(EfficientChannelAttention(), create_conv_block(channels64, COARSE_CHANNELS))
        self.fuse32 = WeightedFusion(3)
        self.mix32 = nn.Sequential(Residual(COARSE_CHANNELS), Residual(COARSE_CHANNELS))
        self.narrow = create_conv_block(COARSE_CHANNELS, FINE_CHANNELS)
        self.fuse16 = WeightedFusion(2)
        self.mix16 = Residual(FINE_CHANNELS)
        grid_channels = (FINE_CHANNELS, COARSE_CHANNELS)
        self.heads = nn.ModuleList(nn.Sequential(Residual(channels), Residual(channels)) for channels in grid_channels)
        self.predictors = nn.ModuleList(create_box_predictor(channels, label_count) for channels in grid_channels)

    def get_label_layers(self) -> Sequence[nn.Conv2d]:
        return list(self.predictors)  # type: ignore[arg-type]

    def select_grid(self, box: Box) -> int:
        return int(box.long_side > MAX_FINE_BOX_PX)

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        patches, reduced_image = self.stem(image)
        features8 = self.down8(patches)
        features16 = self.down16(features8)
        features32 = self.down32(features16)
        backbone32, backbone64 = self.backbone(reduced_image)
        lateral32 = self.lateral32(backbone32)
        top_down = upsample_to(self.lateral64(backbone64), features32)
        features32 = self.mix32(restore_blocked_layout(self.fuse32(features32, lateral32, top_down)))
        top_down = upsample_to(self.narrow(features32), features16)
        features16 = self.mix16(restore_blocked_layout(self.fuse16(features16, top_down)))
        grids = (features8 + upsample_blocked(features16, features8), features32)

        boxes = []
        logits = []
        for head, predictor, grid, stride in zip(self.heads, self.predictors, grids, STRIDES, strict=True):
            grid_boxes, grid_logits = decode_boxes(predictor(head(grid)), stride)
            boxes.append(grid_boxes)
            logits.append(grid_logits)
        return torch.cat(boxes, 2), torch.cat(logits, 2)
