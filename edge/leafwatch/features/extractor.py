"""Computes the feature vector that a model card specifies."""

import base64
from functools import cached_property

import cv2
import numpy as np

from leafwatch.features import color, texture
from leafwatch.features.foliage import segment_foreground
from leafwatch.features.veins import compute_shape_features, segment_veins
from leafwatch.geometry import Floats, Image, Mask
from leafwatch.model_card import ClassifyCard, Feature

LBP_CHANNEL_INDICES = (0, 1, 2, 4, 7)  # in `stack_color_spaces`: red, green, blue, HSV saturation and Lab a*


class LeafImage:
    """An image with cached intermediate results that several features use."""

    def __init__(self, image: Image) -> None:
        self.image = image
        self.mask = segment_foreground(image)

    @cached_property
    def gray(self) -> Image:
        return cv2.cvtColor(self.image, cv2.COLOR_RGB2GRAY)

    @cached_property
    def color_channels(self) -> Image:
        return color.stack_color_spaces(self.image)

    @cached_property
    def vein_mask(self) -> Mask:
        return np.asarray(segment_veins(self.image) & self.mask)

    def compute_sift_descriptors(self) -> Floats:
        return texture.compute_sift_descriptors(self.gray, self.mask)


class FeatureExtractor:
    def __init__(self, card: ClassifyCard) -> None:
        self._features = card.features
        vocabulary = np.frombuffer(base64.b64decode(card.sift_words), np.uint8)
        self._sift_vocabulary = vocabulary.reshape(-1, texture.SIFT_DESCRIPTOR_LENGTH).astype(np.float32)

    def __call__(self, image: Image) -> Floats:
        return np.concatenate(self.compute_feature_groups(image), dtype=np.float32)

    def compute_feature_groups(self, image: Image) -> list[Floats]:
        """Return one vector per entry of the card's `features`."""
        leaf = LeafImage(image)
        return [self._compute_feature(leaf, feature) for feature in self._features]

    def _compute_feature(self, leaf: LeafImage, feature: Feature) -> Floats:
        match feature:
            case "colour":
                return color.compute_moments_and_histograms(leaf.image, leaf.mask)
            case "glcm":
                return texture.compute_glcm_features(leaf.gray, leaf.mask)
            case "lbp":
                return texture.compute_lbp_histogram(leaf.gray, leaf.mask)
            case "sift":
                return texture.compute_word_histogram(leaf.compute_sift_descriptors(), self._sift_vocabulary)
            case "vein colour":
                masks = (leaf.vein_mask, leaf.mask - leaf.vein_mask)
                return np.concatenate([color.compute_channel_statistics(leaf.color_channels, mask) for mask in masks])
            case "vein shape":
                return compute_shape_features(leaf.vein_mask)
            case "vein texture":
                channels = [cv2.extractChannel(leaf.color_channels, index) for index in LBP_CHANNEL_INDICES]
                channels.append(leaf.vein_mask)
                return np.concatenate([texture.compute_lbp_histogram(channel, leaf.mask) for channel in channels])
