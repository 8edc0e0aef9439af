"""ECA, BiFPN and GSConv, from "Hydroponic lettuce defective leaves identification based on improved YOLOv5s"."""

import torch
from torch import Tensor, nn

from leafwatch_train.networks.layers import create_conv_block


class EfficientChannelAttention(nn.Module):
    """ECA: each channel is gated by the spatial means of its neighboring channels."""

    def __init__(self, kernel_size: int = 3) -> None:
        super().__init__()
        self.mix = nn.Conv1d(1, 1, kernel_size, padding=kernel_size // 2, bias=False)

    def forward(self, features: Tensor) -> Tensor:
        gate: Tensor = self.mix(features.mean((2, 3)).unsqueeze(1)).sigmoid()
        return features * gate.squeeze(1)[:, :, None, None]


class WeightedFusion(nn.Module):
    """BiFPN's learned weights.

    Unlike in the paper, the inputs are summed instead of concatenated, which halves the next layer. The first input
    has the fixed weight 1, since the following layers can rescale the sum.
    """

    def __init__(self, input_count: int) -> None:
        super().__init__()
        self.weights = nn.ParameterList(torch.ones(1) for _ in range(input_count - 1))

    def forward(self, fused: Tensor, *others: Tensor) -> Tensor:
        for weight, features in zip(self.weights, others, strict=True):
            fused = fused + weight.to(features.dtype) * features
        return fused


class GSConv(nn.Module):
    """A dense convolution computes half the channels, and a depthwise one computes the rest from those.

    Unlike in the paper, there is no channel shuffle, since a dense convolution always follows and can learn any order.
    The depthwise kernel is 3x3 instead of 5x5, which trains many times faster on a CPU.
    """

    def __init__(self, in_channels: int, out_channels: int, kernel_size: int = 1, stride: int = 1) -> None:
        super().__init__()
        half_channels = out_channels // 2
        self.dense = create_conv_block(in_channels, half_channels, kernel_size, stride)
        self.depthwise = create_conv_block(half_channels, half_channels, 3, groups=half_channels)

    def forward(self, features: Tensor) -> Tensor:
        dense_features = self.dense(features)
        return torch.cat([dense_features, self.depthwise(dense_features)], 1)
