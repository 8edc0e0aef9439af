"""YOLOv5s, and the changes of "Hydroponic lettuce defective leaves identification based on improved YOLOv5s".

Implemented from the paper's description. Its parameter count includes layers that never run, which are omitted here.
"""

import math
from collections.abc import Callable, Sequence

import torch
from timm.layers.cbam import CbamModule
from timm.layers.coord_attn import CoordAttn
from timm.layers.squeeze_excite import SEModule
from torch import Tensor, nn
from torchvision.ops import Conv2dNormActivation

from leafwatch.geometry import Box
from leafwatch_train.networks.ebg_blocks import EfficientChannelAttention
from leafwatch_train.networks.layers import Detector, compute_cell_centers, to_channels_first, upsample_to

STRIDES = (8, 16, 32)
# Width and height in pixels, three for each stride: YOLO's usual clusters of COCO's boxes.
ANCHORS = ((10, 13), (16, 30), (33, 23), (30, 61), (62, 45), (59, 119), (116, 90), (156, 198), (373, 326))
ANCHORS_PER_STRIDE = 3
PRIOR_PROBABILITY = 0.1  # for objectness and for each label, so their product is 0.01
ATTENTIONS: dict[str, Callable[[int], nn.Module]] = {
    "eca": lambda _: EfficientChannelAttention(),
    "se": SEModule,
    "cbam": CbamModule,
    "ca": CoordAttn,
    "none": nn.Identity,
}


def create_silu_conv(
    in_channels: int, out_channels: int, kernel_size: int = 1, stride: int = 1, groups: int = 1, activate: bool = True
) -> nn.Module:
    """Return a convolution with batch norm and, if `activate` is set, SiLU."""
    activation = nn.SiLU if activate else None
    block: nn.Module = Conv2dNormActivation(
        in_channels, out_channels, kernel_size, stride, groups=groups, activation_layer=activation
    )
    return block


class Bottleneck(nn.Module):
    def __init__(self, channels: int, attention: str, is_residual: bool) -> None:
        super().__init__()
        self.body = nn.Sequential(
            create_silu_conv(channels, channels),
            create_silu_conv(channels, channels, 3),
            ATTENTIONS[attention](channels),
        )
        self.is_residual = is_residual

    def forward(self, features: Tensor) -> Tensor:
        output: Tensor = self.body(features)
        return features + output if self.is_residual else output


class C3(nn.Module):
    """A cross-stage partial block: half of the channels pass through the bottlenecks, and the rest bypass them."""

    def __init__(
        self, in_channels: int, out_channels: int, depth: int = 1, attention: str = "none", is_residual: bool = False
    ) -> None:
        super().__init__()
        half_channels = out_channels // 2
        self.through = nn.Sequential(
            create_silu_conv(in_channels, half_channels),
            *(Bottleneck(half_channels, attention, is_residual) for _ in range(depth)),
        )
        self.around = create_silu_conv(in_channels, half_channels)
        self.join = create_silu_conv(out_channels, out_channels)

    def forward(self, features: Tensor) -> Tensor:
        output: Tensor = self.join(torch.cat([self.through(features), self.around(features)], 1))
        return output


class PyramidPooling(nn.Module):
    """SPPF: concatenates the input with the results of three successive max pools."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.narrow = create_silu_conv(channels, channels // 2)
        self.join = create_silu_conv(2 * channels, channels)

    def forward(self, features: Tensor) -> Tensor:
        scales = [self.narrow(features)]
        for _ in range(3):
            scales.append(nn.functional.max_pool2d(scales[-1], 5, 1, 2))
        output: Tensor = self.join(torch.cat(scales, 1))
        return output


class ShuffledGSConv(nn.Module):
    """GSConv as published, with a 5x5 depthwise convolution and a channel shuffle."""

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: int = 1, stride: int = 1, activate: bool = True
    ) -> None:
        super().__init__()
        half_channels = out_channels // 2
        self.dense = create_silu_conv(in_channels, half_channels, kernel_size, stride, activate=activate)
        self.depthwise = create_silu_conv(half_channels, half_channels, 5, groups=half_channels, activate=activate)

    def forward(self, features: Tensor) -> Tensor:
        dense_features = self.dense(features)
        return torch.stack([dense_features, self.depthwise(dense_features)], 2).flatten(1, 2)


class VoVGSCSP(nn.Module):
    """Halves the channels, and concatenates the result with its output from two GSConvs."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        half_channels = out_channels // 2
        self.narrow = create_silu_conv(in_channels, half_channels)
        self.join = create_silu_conv(out_channels, out_channels)
        self.passage = nn.Sequential(
            ShuffledGSConv(half_channels, half_channels // 2),
            ShuffledGSConv(half_channels // 2, half_channels, activate=False),
        )

    def forward(self, features: Tensor) -> Tensor:
        reduced = self.narrow(features)
        output: Tensor = self.join(torch.cat([reduced, self.passage(reduced)], 1))
        return output


class Concatenation(nn.Module):
    """With `is_weighted`, as in BiFPN, each input is first scaled by a learned, normalized weight."""

    def __init__(self, input_count: int, is_weighted: bool) -> None:
        super().__init__()
        weight_count = input_count if is_weighted else 0
        self.weights = nn.ParameterList(torch.ones(1) for _ in range(weight_count))

    def forward(self, *feature_maps: Tensor) -> Tensor:
        if not self.weights:
            return torch.cat(feature_maps, 1)
        # Normalizing after the multiplication keeps each raw weight in the exported file, where `--from` reads it.
        weighted = [
            features * weight.to(features.dtype) for features, weight in zip(feature_maps, self.weights, strict=True)
        ]
        output = torch.cat(weighted, 1)
        weight_sum = torch.cat(list(self.weights)).abs().sum()
        return output / (weight_sum + 1e-4).to(output.dtype)


class YoloV5s(Detector):
    strides = tuple(stride for stride in STRIDES for _ in range(ANCHORS_PER_STRIDE))
    max_sigma_cells = 0.6  # a predicted box's center is at most one cell from the cell that predicts it

    def __init__(
        self, label_count: int, attention: str = "none", has_bifpn: bool = False, has_gsconv: bool = False
    ) -> None:
        super().__init__()

        def create_stage(channels: int, depth: int) -> nn.Sequential:
            downsample = create_silu_conv(channels // 2, channels, 3, 2)
            return nn.Sequential(downsample, C3(channels, channels, depth, attention, is_residual=True))

        self.to8 = nn.Sequential(create_silu_conv(3, 32, 6, 2), create_stage(64, 1), create_stage(128, 2))
        self.to16 = create_stage(256, 3)
        self.to32 = nn.Sequential(create_stage(512, 1), ATTENTIONS[attention](512), PyramidPooling(512))

        create_conv: Callable[..., nn.Module] = ShuffledGSConv if has_gsconv else create_silu_conv
        create_block: Callable[[int, int], nn.Module] = VoVGSCSP if has_gsconv else C3
        self.has_bifpn = has_bifpn
        # BiFPN adds a skip connection from the backbone at stride 16.
        input_counts = (2, 2, 3 if has_bifpn else 2, 2)
        self.joins = nn.ModuleList(Concatenation(input_count, has_bifpn) for input_count in input_counts)
        self.lateral32 = create_conv(512, 256)
        self.down16 = create_block(512, 256)
        self.lateral16 = create_conv(256, 128)
        self.out8 = create_block(256, 128)
        self.from8 = create_conv(128, 128, 3, 2)
        self.out16 = create_block(512 if has_bifpn else 256, 256)
        self.from16 = create_conv(256, 256, 3, 2)
        self.out32 = create_block(512, 512)
        # One predictor for each anchor, so that the last output channels of each correspond to the labels.
        self.predictors = nn.ModuleList(nn.Conv2d(16 * stride, 5 + label_count, 1) for stride in self.strides)
        prior_logit = math.log(PRIOR_PROBABILITY / (1 - PRIOR_PROBABILITY))
        for predictor in self.get_label_layers():
            predictor.bias = nn.Parameter(torch.tensor([0.0] * 4 + [prior_logit] * (1 + label_count)))

    def get_label_layers(self) -> Sequence[nn.Conv2d]:
        return list(self.predictors)  # type: ignore[arg-type]

    def select_grid(self, box: Box) -> int:
        """Return the index of the anchor whose width and height are nearest in ratio."""
        mismatches = [
            max(abs(math.log(box.width / width)), abs(math.log(box.height / height))) for width, height in ANCHORS
        ]
        return mismatches.index(min(mismatches))

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        features8 = self.to8(to_channels_first(image) / 255)
        features16 = self.to16(features8)
        lateral32 = self.lateral32(self.to32(features16))
        lateral16 = self.lateral16(self.down16(self.joins[0](upsample_to(lateral32, features16), features16)))
        out8 = self.out8(self.joins[1](upsample_to(lateral16, features8), features8))
        skip_connections = [features16] if self.has_bifpn else []
        out16 = self.out16(self.joins[2](self.from8(out8), lateral16, *skip_connections))
        out32 = self.out32(self.joins[3](self.from16(out16), lateral32))

        boxes = []
        grid_probabilities = []
        for index, (predictor, stride, anchor) in enumerate(zip(self.predictors, self.strides, ANCHORS, strict=True)):
            grid = (out8, out16, out32)[index // ANCHORS_PER_STRIDE]
            raw = predictor(grid).float().flatten(2).sigmoid()
            cell_centers = compute_cell_centers(grid.shape[2], grid.shape[3], stride, raw.device)
            centers = cell_centers + (2 * raw[:, :2] - 1) * stride
            half_sizes = 2 * raw[:, 2:4] ** 2 * raw.new_tensor(anchor)[:, None]
            boxes.append(torch.cat([centers - half_sizes, centers + half_sizes], 1))
            objectness = raw[:, 4:5]
            grid_probabilities.append(objectness * raw[:, 5:])
        probabilities = torch.cat(grid_probabilities, 2)
        logits = (probabilities + 1e-9).log() - (1 + 1e-6 - probabilities).log()
        return torch.cat(boxes, 2), logits
