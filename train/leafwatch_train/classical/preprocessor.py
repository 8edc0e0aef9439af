"""The stages before the estimator in an exported file: an optional network, scaling, and fusion or selection."""

import torch
from torch import Tensor, nn

from leafwatch.geometry import Floats
from leafwatch_train.networks.classifiers import FusedResNet
from leafwatch_train.networks.layers import compute_novelty


class FeaturePreprocessor(nn.Module):
    mean: Tensor
    scale: Tensor
    matrix: Tensor | None  # from `fit_fusion_matrix`
    chosen: Tensor | None  # the indices from `select_features`
    familiar: Tensor  # unit-length prototypes of the standardized training features

    def __init__(self, network: FusedResNet | None, train_features: Floats) -> None:
        super().__init__()
        self.network = network
        features = torch.tensor(train_features)
        deviations = features.std(0)
        # Without a minimum, a feature that is nearly constant in training dominates the others when it does vary.
        min_scale = max(1e-6, float(deviations.quantile(0.25)) / 2)
        self.register_buffer("mean", features.mean(0))
        self.register_buffer("scale", deviations.clamp(min=min_scale))
        self.register_buffer("matrix", None)
        self.register_buffer("chosen", None)

    def standardize_features(self, features: Tensor) -> Tensor:
        return (features - self.mean) / self.scale

    def reduce_features(self, standardized: Tensor) -> Tensor:
        if self.matrix is not None:
            return standardized @ self.matrix
        if self.chosen is not None:
            return standardized.index_select(1, self.chosen)
        return standardized

    def forward(self, model_input: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the estimator's input, the embedding and the novelty score.

        `model_input` holds images if there is a network, and hand-crafted features otherwise.
        """
        features = self.network.extract_fused_features(model_input) if self.network else model_input
        standardized = self.standardize_features(features)
        embedding, novelty = compute_novelty(standardized, self.familiar)
        return self.reduce_features(standardized), embedding, novelty
