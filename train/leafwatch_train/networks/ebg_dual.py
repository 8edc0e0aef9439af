"""EBG-dual, the default detector: a deep path on each plant's view, and a shallow path on every pixel for specks."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d

from leafwatch.geometry import Box
from leafwatch_train.networks.backbone import Backbone
from leafwatch_train.networks.ebg_blocks import EfficientChannelAttention, GSConv, WeightedFusion
from leafwatch_train.networks.layers import (
    Detector,
    Normalize,
    PatchConv,
    Residual,
    create_box_predictor,
    create_conv_block,
    decode_boxes,
    to_channels_first,
    upsample_blocked,
)

MAP_STRIDE = 4
NECK_CHANNELS = 48
MAP_CHANNELS = 16
SPECK_STRIDE = 8
SPECK_STEM_CHANNELS = 16
SPECK_CHANNELS = 24
FRAME_REDUCTION = 4
MAX_SPECK_PX = 88


class SpeckPath(Detector):
    """Detects lesions of a few pixels."""

    strides = (SPECK_STRIDE,)

    def __init__(self, label_count: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            PatchConv(SPECK_STEM_CHANNELS, 4),
            create_conv_block(SPECK_STEM_CHANNELS, SPECK_CHANNELS, 3, 2),
            Residual(SPECK_CHANNELS),
            Residual(SPECK_CHANNELS),
            Residual(SPECK_CHANNELS),
        )
        self.predictor = create_box_predictor(SPECK_CHANNELS, label_count)

    def select_grid(self, box: Box) -> int:
        return 0

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        return decode_boxes(self.predictor(self.body(image)), SPECK_STRIDE)


class SymptomPath(nn.Module):
    """Scores and maps the symptoms of one plant. The backbone gets the unmasked view; the neck also gets the mask."""

    def __init__(self, label_count: int, backbone: Backbone) -> None:
        super().__init__()
        self.backbone, channel_counts = backbone.create_feature_extractor(strides=(4, 8, 16, 32))
        channels4, channels8, channels16, channels32 = channel_counts
        self.normalise = Normalize(self.backbone)
        self.lateral32 = nn.Sequential(create_conv_block(channels32, NECK_CHANNELS), EfficientChannelAttention())
        self.lateral16 = create_conv_block(channels16, NECK_CHANNELS)
        self.lateral8 = create_conv_block(channels8, NECK_CHANNELS)
        self.mask_encoder = create_conv_block(1, NECK_CHANNELS, 3, activate=False)
        self.fuse16 = WeightedFusion(2)
        self.mix16 = GSConv(NECK_CHANNELS, NECK_CHANNELS)
        self.fuse8 = WeightedFusion(3)
        self.mix8 = nn.Sequential(Residual(NECK_CHANNELS), Residual(NECK_CHANNELS))
        self.narrow8 = create_conv_block(NECK_CHANNELS, MAP_CHANNELS, activate=False)
        self.lateral4 = create_conv_block(channels4, MAP_CHANNELS)
        self.map_head = nn.Sequential(Residual(MAP_CHANNELS), nn.Conv2d(MAP_CHANNELS, label_count, 1))
        self.symptom_head = nn.Linear(2 * NECK_CHANNELS + channels32, 1 + label_count)
        self.novelty_head = nn.Linear(channels32, 1)

    def forward(self, views: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """`views` is uint8, batch x side x side x 4: RGB and the plant's mask.

        Returns the symptom logits (any symptom, then each label), the logit of not being lettuce, and the logits of
        the label maps.
        """
        pixels = to_channels_first(views)
        mask8 = avg_pool2d(pixels[:, 3:], 8) / 255
        features4, features8, features32 = self.extract_features(pixels[:, :3], mask8)
        mask32 = avg_pool2d(mask8, 4) + 0.01
        embedding = (features32 * mask32).mean((2, 3)) / mask32.mean((2, 3))
        on_plant = features8 * (4 * mask8).clamp(max=1)
        pooled = torch.cat([on_plant.amax((2, 3)), on_plant.mean((2, 3)), embedding], 1)
        symptom_logits = self.symptom_head(pooled).float()
        novelty_logits = self.novelty_head(embedding)[:, 0].float()
        return symptom_logits, novelty_logits, self.map_head(features4).float()

    def extract_features(self, pixels: Tensor, mask8: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the features at strides 4, 8 and 32."""
        features4, features8, features16, features32 = self.backbone(self.normalise(pixels))
        top_down = upsample_blocked(self.lateral32(features32), features16)
        features16 = self.mix16(self.fuse16(self.lateral16(features16), top_down))
        top_down = upsample_blocked(features16, features8)
        features8 = self.mix8(self.fuse8(self.lateral8(features8), top_down, self.mask_encoder(mask8)))
        features4 = self.lateral4(features4) + upsample_blocked(self.narrow8(features8), features4)
        return features4, features8, features32


class EbgDual(Detector):
    strides = (SPECK_STRIDE, MAP_STRIDE * FRAME_REDUCTION)

    def __init__(self, label_count: int, backbone: Backbone) -> None:
        super().__init__()
        self.specks = SpeckPath(label_count)
        self.symptoms = SymptomPath(label_count, backbone)
        # `forward` does not reach these heads, and distributed training rejects a parameter without a gradient.
        for head in (self.symptoms.symptom_head, self.symptoms.novelty_head):
            head.requires_grad_(False)
        self.box_head = nn.Sequential(
            create_conv_block(MAP_CHANNELS, SPECK_CHANNELS, 3),
            Residual(SPECK_CHANNELS),
            create_box_predictor(SPECK_CHANNELS, 0),
        )

    @property
    def backbone(self) -> nn.Module:
        return self.symptoms.backbone

    def get_label_layers(self) -> Sequence[nn.Conv2d | nn.Linear]:
        return [self.specks.predictor, self.symptoms.map_head[-1], self.symptoms.symptom_head]  # type: ignore[list-item]

    def select_grid(self, box: Box) -> int:
        return int(box.long_side > MAX_SPECK_PX)

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        """Detect without plant views, for training on a farm's boxes. The deep path reads the reduced frame."""
        reduced = avg_pool2d(to_channels_first(image), FRAME_REDUCTION)
        full_mask = torch.ones_like(reduced[:, :1, ::8, ::8])
        features = self.symptoms.extract_features(reduced, full_mask)[0]
        grid = torch.cat([self.box_head(features), self.symptoms.map_head(features)], 1)
        boxes, logits = zip(self.specks(image), decode_boxes(grid, self.strides[1]), strict=True)
        return torch.cat(boxes, 2), torch.cat(logits, 2)

    def inspect_plants(self, image: Tensor, views: Tensor) -> tuple[Tensor, ...]:
        """Return the outputs of a detector file with plant views, as probabilities."""
        boxes, speck_logits = self.specks(image)
        symptom_logits, novelty_logits, map_logits = self.symptoms(views)
        probabilities = symptom_logits.sigmoid()
        any_symptom = probabilities[:, :1]
        by_label = probabilities[:, 1:]
        # The most probable label gets the score of any symptom, so damage is reported even if its kind is uncertain.
        plant_scores = any_symptom * by_label / by_label.amax(1, keepdim=True).clamp(min=1e-6)
        return boxes, speck_logits.sigmoid(), plant_scores, map_logits.sigmoid(), novelty_logits.sigmoid()
