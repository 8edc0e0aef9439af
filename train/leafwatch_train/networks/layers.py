"""Base classes and layers that several networks share."""

import math
from collections.abc import Sequence

import torch
from timm.data.constants import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn

from leafwatch.geometry import Box

PRIOR_PROBABILITY = 0.01
# RGB to brightness, red-green and blue-yellow. A brown speck differs from its leaf mostly in red-green.
OPPONENT_COLOR_MATRIX = ((0.33, 0.33, 0.33), (3.0, -3.0, 0.0), (-1.0, -1.0, 2.0))


class Network(nn.Module):
    def get_label_layers(self) -> Sequence[nn.Conv2d | nn.Linear]:
        """Return the layers whose last output channels correspond to the labels."""
        return []


class Detector(Network):
    """Outputs xyxy boxes in pixels and label logits, with the cells of all grids concatenated."""

    strides: Sequence[int]  # one for each grid
    max_sigma_cells = math.inf  # limits the Gaussian that assigns the cells around a box's center to the box

    def select_grid(self, box: Box) -> int:
        """Return the index in `strides` of the grid that predicts `box`."""
        raise NotImplementedError


def compute_cell_centers(rows: int, columns: int, stride: int, device: torch.device | None = None) -> Tensor:
    """Return x and y of each cell in pixels, with the shape 2 x cells."""
    y, x = torch.meshgrid(torch.arange(rows, device=device), torch.arange(columns, device=device), indexing="ij")
    return (torch.stack([x.flatten(), y.flatten()]).float() + 0.5) * stride


def create_box_predictor(channels: int, label_count: int) -> nn.Conv2d:
    """Create the last layer of a detection grid, whose output `decode_boxes` reads."""
    layer = nn.Conv2d(channels, 4 + label_count, 1)
    nn.init.normal_(layer.weight, std=0.01)
    prior_logit = math.log(PRIOR_PROBABILITY / (1 - PRIOR_PROBABILITY))
    layer.bias = nn.Parameter(torch.tensor([0.0, 0.0, 0.5, 0.5] + [prior_logit] * label_count))
    return layer


def decode_boxes(grid: Tensor, stride: int) -> tuple[Tensor, Tensor]:
    """Return xyxy boxes (batch x 4 x cells) and logits (batch x labels x cells)."""
    raw = grid.float().flatten(2)
    centers = compute_cell_centers(grid.shape[2], grid.shape[3], stride, raw.device) + raw[:, :2] * stride
    half_sizes = (raw[:, 2:4].clamp(max=60).exp() + 1).log() * (2 * stride)  # onnxruntime's own softplus is slow
    return torch.cat([centers - half_sizes, centers + half_sizes], 1), raw[:, 4:]


def shuffle_pixels(cells: Tensor, factor: int) -> Tensor:
    """Pixel shuffle in two steps that each move one axis, which onnxruntime does far faster than its own."""
    batch_size, channels, rows, columns = cells.shape
    wide = cells.reshape(-1, factor, rows * columns).transpose(1, 2)
    tall = wide.reshape(-1, factor, rows, factor * columns).transpose(1, 2)
    return tall.reshape(batch_size, channels // factor**2, factor * rows, factor * columns)


def create_conv_block(
    in_channels: int, out_channels: int, kernel_size: int = 1, stride: int = 1, groups: int = 1, activate: bool = True
) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(in_channels, out_channels, kernel_size, stride, kernel_size // 2, groups=groups, bias=False),
        nn.BatchNorm2d(out_channels),
        nn.ReLU(inplace=True) if activate else nn.Identity(),
    )


def upsample_to(coarse: Tensor, fine: Tensor) -> Tensor:
    """Upsample `coarse` by 2 and crop it to the size of `fine`, so that inputs of any size need no padding."""
    return nn.functional.interpolate(coarse, scale_factor=2.0)[:, :, : fine.shape[2], : fine.shape[3]]


def restore_blocked_layout(features: Tensor) -> Tensor:
    """An identity that returns onnxruntime to its fast NCHWc layout, which it leaves where a map is cropped."""
    return nn.functional.max_pool2d(features, 1) if torch.compiler.is_exporting() else features


def upsample_blocked(coarse: Tensor, fine: Tensor) -> Tensor:
    """`upsample_to`, followed by `restore_blocked_layout`."""
    return restore_blocked_layout(upsample_to(coarse, fine))


def compute_novelty(embedding: Tensor, prototypes: Tensor) -> tuple[Tensor, Tensor]:
    """Return the L2-normalized `embedding`, and its cosine distance to the nearest of the unit-length `prototypes`."""
    normalized = nn.functional.normalize(embedding)
    return normalized, 1 - (normalized @ prototypes.T).amax(1)


class Residual(nn.Module):
    """A depthwise and a pointwise convolution, added to their input."""

    def __init__(self, channels: int, kernel_size: int = 3) -> None:
        super().__init__()
        self.body = nn.Sequential(
            create_conv_block(channels, channels, kernel_size, groups=channels, activate=False),
            create_conv_block(channels, channels, activate=False),
        )

    def forward(self, features: Tensor) -> Tensor:
        return torch.relu(features + self.body(features))


class DenseResidual(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.body = create_conv_block(channels, channels, 3, activate=False)

    def forward(self, features: Tensor) -> Tensor:
        return torch.relu(features + self.body(features))


class PatchConv(nn.Module):
    """A convolution over non-overlapping patches of a channels-last RGB image, with batch norm and ReLU."""

    def __init__(self, channels: int, patch_px: int) -> None:
        super().__init__()
        # Interleaved RGB is read as one channel three times as wide, which avoids transposing the image.
        self.patches = nn.Conv2d(1, channels, (patch_px, 3 * patch_px), (patch_px, 3 * patch_px), bias=False)
        self.norm = nn.BatchNorm2d(channels)
        filters = 0.08 * torch.randn(channels, patch_px, patch_px, 3) @ torch.tensor(OPPONENT_COLOR_MATRIX)
        self.patches.weight = nn.Parameter(filters.flatten(2)[:, None])

    def forward(self, image: Tensor) -> Tensor:
        features: Tensor = self.norm(self.patches(image.flatten(2).unsqueeze(1).float()))
        return features.relu()


class Normalize(nn.Module):
    """Normalizes channels-first values of 0 to 255 with the backbone's mean and standard deviation, or ImageNet's."""

    gain: Tensor
    offset: Tensor

    def __init__(self, backbone: nn.Module | None = None) -> None:
        super().__init__()
        config = getattr(backbone, "pretrained_cfg", {"mean": IMAGENET_DEFAULT_MEAN, "std": IMAGENET_DEFAULT_STD})
        mean = torch.tensor(config["mean"]).float().view(1, 3, 1, 1)
        std = torch.tensor(config["std"]).float().view(1, 3, 1, 1)
        self.register_buffer("gain", 1 / (255 * std), persistent=False)
        self.register_buffer("offset", -mean / std, persistent=False)

    def forward(self, pixels: Tensor) -> Tensor:
        return pixels * self.gain + self.offset


def to_channels_first(image: Tensor) -> Tensor:
    return image.permute(0, 3, 1, 2).float()
