"""Image classification networks."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torchvision.models import shufflenet_v2_x0_5, squeezenet1_1

from leafwatch_train.networks.backbone import Backbone
from leafwatch_train.networks.layers import (
    Network,
    Normalize,
    Residual,
    compute_novelty,
    create_conv_block,
    to_channels_first,
    upsample_to,
)

DROPOUT_PROBABILITY = 0.2
TISSUE_CHANNELS = 32


class Classifier(Network):
    familiar: Tensor  # a buffer of unit-length prototypes of the training embeddings
    learning_rate = 1e-3

    def compute_embedding(self, image: Tensor) -> Tensor:
        raise NotImplementedError

    @property
    def output_layer(self) -> nn.Linear:
        raise NotImplementedError

    def get_label_layers(self) -> Sequence[nn.Linear]:
        return [self.output_layer]

    def forward(self, image: Tensor) -> Tensor:
        return self.compute_logits(self.compute_embedding(image))

    def compute_head_outputs(self, image: Tensor) -> tuple[Tensor, ...]:
        """Return the class logits, the embedding, and the outputs of any other heads."""
        embedding = self.compute_embedding(image)
        return self.compute_logits(embedding), embedding

    def compute_logits(self, embedding: Tensor) -> Tensor:
        logits: Tensor = self.output_layer(nn.functional.dropout(embedding, DROPOUT_PROBABILITY, self.training))
        return logits.float()

    def predict_with_novelty(self, image: Tensor) -> tuple[Tensor, ...]:
        """Return the class probabilities, the normalized embedding, and the novelty score."""
        embedding = self.compute_embedding(image)
        normalized, novelty = compute_novelty(embedding, self.familiar)
        return self.compute_logits(embedding).softmax(1), normalized, novelty


class MobileClassifier(Classifier):
    def __init__(self, label_count: int, backbone: Backbone) -> None:
        super().__init__()
        self.backbone, embedding_size = backbone.create_embedder()
        self.normalise = Normalize(self.backbone)
        self.head = nn.Linear(embedding_size, label_count)
        nn.init.zeros_(self.head.weight)  # random weights would backpropagate noise into the pretrained layers

    @property
    def output_layer(self) -> nn.Linear:
        return self.head

    def compute_embedding(self, image: Tensor) -> Tensor:
        embedding: Tensor = self.backbone(self.normalise(to_channels_first(image)))
        return embedding


class FusedResNet(MobileClassifier):
    """The cotton paper's network. The logits of the 1,000 pretrained classes are used as additional features."""

    learning_rate = 3e-4

    def __init__(self, label_count: int, backbone: Backbone) -> None:
        Classifier.__init__(self)
        network = backbone.create_classifier()
        self.backbone = network
        self.normalise = Normalize(network)
        self.head = nn.Linear(network.num_classes, label_count)
        nn.init.zeros_(self.head.weight)

    def compute_embedding(self, image: Tensor) -> Tensor:
        logits = self.extract_fused_features(image)[:, -self.head.in_features :]
        return logits - logits.mean(1, keepdim=True)  # they share a large negative offset

    def extract_fused_features(self, image: Tensor) -> Tensor:
        """Return the pooled features, concatenated with the logits of the pretrained classes."""
        network: Any = self.backbone
        features = network.forward_features(self.normalise(to_channels_first(image)))
        pooled = network.forward_head(features, pre_logits=True)
        return torch.cat([pooled, network.get_classifier()(pooled)], 1)


class SqueezeNet(Classifier):
    """SqueezeNet 1.1, except that the last 1x1 convolution follows the average pool, and has no ReLU that could die."""

    learning_rate = 6e-4  # it has no batch norm

    def __init__(self, label_count: int) -> None:
        super().__init__()
        self.normalise = Normalize()
        self.body = squeezenet1_1().features
        self.head = nn.Linear(512, label_count)
        nn.init.zeros_(self.head.weight)

    @property
    def output_layer(self) -> nn.Linear:
        return self.head

    def compute_embedding(self, image: Tensor) -> Tensor:
        embedding: Tensor = self.body(self.normalise(to_channels_first(image))).mean((2, 3))
        return embedding


class ShuffleNet(Classifier):
    """ShuffleNetV2 x0.5, the best network of the lettuce deficiency paper."""

    learning_rate = 5e-3

    def __init__(self, label_count: int) -> None:
        super().__init__()
        self.normalise = Normalize()
        self.body = shufflenet_v2_x0_5(num_classes=label_count)

    @property
    def output_layer(self) -> nn.Linear:
        return self.body.fc  # type: ignore[no-any-return]

    def compute_embedding(self, image: Tensor) -> Tensor:
        return self.extract_stage_features(image)[-1].mean((2, 3))

    def extract_stage_features(self, image: Tensor) -> list[Tensor]:
        features = [self.normalise(to_channels_first(image))]
        for stage in list(self.body.children())[:-1]:
            features.append(stage(features[-1]))
        return features


class ScreeningShuffleNet(ShuffleNet):
    """The starter classifier, with additional heads that detect non-lettuce and map abnormal tissue."""

    def __init__(self, label_count: int) -> None:
        super().__init__(label_count)
        *stage_channels, embedding_size = self.body._stage_out_channels[1:]  # the stages have strides 8, 16 and 32
        self.stranger = nn.Linear(embedding_size, 1)  # the non-lettuce head
        self.laterals = nn.ModuleList(create_conv_block(channels, TISSUE_CHANNELS) for channels in stage_channels)
        self.whole = nn.Linear(embedding_size, TISSUE_CHANNELS)  # global context: brown is normal on a red cultivar
        self.tissue = nn.Sequential(
            Residual(TISSUE_CHANNELS), Residual(TISSUE_CHANNELS), nn.Conv2d(TISSUE_CHANNELS, 1, 1)
        )

    def compute_head_outputs(self, image: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return the class logits, the embedding, the non-lettuce logit, and the logit map of abnormal tissue."""
        *_, features8, features16, features32, final_features = self.extract_stage_features(image)
        embedding = final_features.mean((2, 3))
        features = self.laterals[2](features32) + self.whole(embedding)[:, :, None, None]
        features = self.laterals[1](features16) + upsample_to(features, features16)
        features = self.laterals[0](features8) + upsample_to(features, features8)
        non_lettuce_logit = self.stranger(embedding)[:, 0].float()
        anomaly_logits = self.tissue(features)[:, 0].float()
        return self.compute_logits(embedding), embedding, non_lettuce_logit, anomaly_logits

    def predict_with_novelty(self, image: Tensor) -> tuple[Tensor, ...]:
        logits, embedding, non_lettuce_logit, anomaly_logits = self.compute_head_outputs(image)
        return (
            logits.softmax(1),
            nn.functional.normalize(embedding),
            non_lettuce_logit.sigmoid(),
            anomaly_logits.sigmoid(),
        )
