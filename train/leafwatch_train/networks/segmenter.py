"""A segmenter on a pretrained backbone. It maps foliage, and each plant's core, which separates touching plants."""

from torch import Tensor, nn

from leafwatch_train.networks.backbone import Backbone
from leafwatch_train.networks.layers import (
    Network,
    Normalize,
    Residual,
    create_conv_block,
    shuffle_pixels,
    to_channels_first,
    upsample_blocked,
)

DECODER_CHANNELS = 32
FINE_CHANNELS = 16
MAP_COUNT = 2  # foliage and cores
UPSCALE_FACTOR = 2


class Segmenter(Network):
    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        self.backbone, channel_counts = backbone.create_feature_extractor(strides=(2, 4, 8, 16))
        channels2, channels4, channels8, channels16 = channel_counts
        self.normalise = Normalize(self.backbone)
        self.context = nn.Sequential(
            create_conv_block(channels16, DECODER_CHANNELS),
            Residual(DECODER_CHANNELS, 7),
            Residual(DECODER_CHANNELS, 7),
        )
        self.lateral8 = create_conv_block(channels8, DECODER_CHANNELS)
        self.mix8 = Residual(DECODER_CHANNELS, 5)
        self.lateral4 = create_conv_block(channels4, DECODER_CHANNELS)
        self.mix4 = Residual(DECODER_CHANNELS)
        self.narrow = create_conv_block(DECODER_CHANNELS, FINE_CHANNELS)
        self.lateral2 = create_conv_block(channels2, FINE_CHANNELS, activate=False)
        self.mix2 = Residual(FINE_CHANNELS)
        # Model files store these weights as `head.0`.
        self.head = nn.Sequential(nn.Conv2d(FINE_CHANNELS, MAP_COUNT * UPSCALE_FACTOR**2, 1))

    def forward(self, image: Tensor) -> Tensor:
        """Return the logits of foliage and cores, at the image's size."""
        features2, features4, features8, features16 = self.backbone(self.normalise(to_channels_first(image)))
        features = self.mix8(self.lateral8(features8) + upsample_blocked(self.context(features16), features8))
        features = self.mix4(self.lateral4(features4) + upsample_blocked(features, features4))
        features = self.mix2(self.lateral2(features2) + upsample_blocked(self.narrow(features), features2))
        logits = shuffle_pixels(self.head(features).float(), UPSCALE_FACTOR)
        return logits[:, :, : image.shape[1], : image.shape[2]]
