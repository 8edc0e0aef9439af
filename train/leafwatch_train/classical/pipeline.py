"""Fits a classical recipe, exports it to one ONNX file, and verifies the file against scikit-learn's predictions."""

import base64
import logging
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sklearn.cluster import MiniBatchKMeans

from leafwatch.errors import InputError, LeafwatchError
from leafwatch.features.extractor import FeatureExtractor, LeafImage
from leafwatch.geometry import Floats, Image
from leafwatch.inference.model import load_model
from leafwatch.model_card import ClassifyCard
from leafwatch.progress import track_progress
from leafwatch.resizing import resize
from leafwatch_train.classical.fusion import fit_fusion_matrix
from leafwatch_train.classical.genetic import Indices, select_features
from leafwatch_train.classical.onnx_conversion import convert_pipeline
from leafwatch_train.classical.preprocessor import FeaturePreprocessor
from leafwatch_train.config import TrainingConfig
from leafwatch_train.data.examples import Example, subsample_evenly
from leafwatch_train.data.sample import Split
from leafwatch_train.export.onnx_export import save_with_card
from leafwatch_train.metrics.classification import ClassificationEvaluation
from leafwatch_train.networks.classifiers import FusedResNet
from leafwatch_train.recipes.estimators import LETTUCE_ESTIMATORS, MANGO_ESTIMATORS
from leafwatch_train.recipes.registry import VEIN_FEATURES, Recipe
from leafwatch_train.tasks.novelty import fit_novelty_prototypes
from leafwatch_train.transforms.photometric import jitter_exposure

# A small training set is augmented to about TARGET_ROW_COUNT feature rows.
TARGET_ROW_COUNT = 600
MAX_VIEWS_PER_IMAGE = 5
MAX_ROW_COUNT = 10_000  # an SVM's training time is quadratic in the rows, and a k-NN file stores them all
SIFT_WORD_COUNT = 800
MAX_SIFT_IMAGE_COUNT = 300
MAX_FITNESS_IMAGE_COUNT = 300
TIE_TOLERANCE = 1e-5  # probabilities tie when, for example, a forest's votes are split evenly
MIN_AGREEMENT_FRACTION = 0.99  # less than 1, since an image can be equally near to two neighbors

log = logging.getLogger(__name__)


@torch.no_grad()
def fit_classical_model(
    config: TrainingConfig,
    recipe: Recipe,
    card: ClassifyCard,
    network: FusedResNet | None,
    examples: Mapping[Split, Sequence[Example]],
    time_limit_s: float,
    model_path: Path,
) -> tuple[ClassifyCard, str]:
    """Write the model to `model_path`. Return its calibrated card, and a note on its agreement with scikit-learn."""
    train_examples = subsample_evenly(examples["train"], MAX_ROW_COUNT)
    held_out_examples = [*examples["val"], *examples["test"]]
    val_count = len(examples["val"])
    if "sift" in card.features:
        card = card.model_copy(update={"sift_words": _fit_sift_vocabulary(train_examples, config.seed)})
    extractor = FeatureExtractor(card)

    view_count = min(MAX_VIEWS_PER_IMAGE, max(1, TARGET_ROW_COUNT // len(train_examples)))
    train_images = _generate_views(train_examples, view_count, card.side_px, config.seed)
    raw_train_features = _extract_features(network, extractor, train_images, view_count * len(train_examples))
    train_classes = _encode_labels(card, train_examples).repeat(view_count)
    held_out_images = [example.image for example in held_out_examples]
    raw_held_out_features = _extract_features(network, extractor, held_out_images, len(held_out_images))

    preprocessor = FeaturePreprocessor(network, raw_train_features).eval()
    train_features = preprocessor.standardize_features(torch.tensor(raw_train_features))
    held_out_features = preprocessor.standardize_features(torch.tensor(raw_held_out_features))
    if card.features == VEIN_FEATURES:
        color_and_shape_size = sum(map(len, extractor.compute_feature_groups(train_examples[0].image)[:2]))
        preprocessor.matrix = torch.tensor(fit_fusion_matrix(train_features.numpy(), color_and_shape_size)).float()
    elif recipe.options.get("selection") == "on":
        val_indices = list(subsample_evenly(range(val_count), MAX_FITNESS_IMAGE_COUNT))
        val_features = held_out_features[val_indices].numpy()
        val_classes = _encode_labels(card, examples["val"])[val_indices]
        selected = select_features(
            train_features.numpy(), train_classes, val_features, val_classes, config.seed, config.effort, time_limit_s
        )
        preprocessor.chosen = torch.tensor(selected)
        log.info("the genetic algorithm selected %d of %d features", len(selected), train_features.shape[1])
    estimator = _fit_estimator(config, recipe, preprocessor.reduce_features(train_features).numpy(), train_classes)
    preprocessor.familiar, novelty_threshold = fit_novelty_prototypes(train_features, held_out_features[:val_count])
    card = card.model_copy(update={"novelty_threshold": novelty_threshold})

    sample_input = torch.tensor(np.stack([held_out_images[0]] * 2) if network else raw_train_features[:2])
    save_with_card(convert_pipeline(preprocessor, estimator, sample_input, card), card, model_path)
    evaluation = ClassificationEvaluation.from_model(load_model(model_path), held_out_examples)
    estimator_scores = estimator.predict_proba(preprocessor.reduce_features(held_out_features).numpy())
    agreement_note = _verify_agreement(evaluation.scores, estimator_scores)
    val_evaluation = ClassificationEvaluation(card, evaluation.expected[:val_count], evaluation.scores[:val_count])
    return card.model_copy(update={"threshold": val_evaluation.select_threshold()}), agreement_note


def _fit_sift_vocabulary(examples: Sequence[Example], seed: int) -> str:
    """Return the cluster centers of the SIFT descriptors, as uint8 values in base64."""
    images = [example.image for example in subsample_evenly(examples, MAX_SIFT_IMAGE_COUNT)]
    descriptors = np.concatenate([LeafImage(image).compute_sift_descriptors() for image in images])
    if not len(descriptors):
        raise InputError("SIFT finds no keypoints in the training images; remove 'sift' from the option 'features'")
    word_count = min(SIFT_WORD_COUNT, len(descriptors))
    clusters = MiniBatchKMeans(word_count, init="random", max_iter=10, random_state=seed).fit(descriptors)
    words = np.rint(clusters.cluster_centers_).astype(np.uint8)
    return base64.b64encode(words.tobytes()).decode()


def _generate_views(examples: Sequence[Example], view_count: int, side_px: int, seed: int) -> Iterator[Image]:
    """Yield each image, followed by `view_count - 1` copies with a changed rotation, mirroring and exposure."""
    rng = np.random.default_rng(seed)
    for example in examples:
        image = resize(example.image, side_px, side_px)
        yield image
        for quarter_turns in range(1, view_count):
            view = np.rot90(image, quarter_turns)
            if rng.random() < 0.5:
                view = view[::-1]
            yield jitter_exposure(rng, np.ascontiguousarray(view))


def _extract_features(
    network: FusedResNet | None, extractor: FeatureExtractor, images: Iterable[Image], image_count: int
) -> Floats:
    """Return one row for each image, from `network` if there is one, and otherwise from `extractor`."""

    def extract_row(image: Image) -> Floats:
        if network:
            return network.extract_fused_features(torch.tensor(image)[None])[0].numpy()
        return extractor(image)

    return np.array(list(track_progress(map(extract_row, images), "extracting features", image_count)))


def _encode_labels(card: ClassifyCard, examples: Sequence[Example]) -> Indices:
    return np.array([card.labels.index(str(example.label)) for example in examples])


def _fit_estimator(config: TrainingConfig, recipe: Recipe, features: Floats, classes: Indices) -> Any:
    create_estimator = (LETTUCE_ESTIMATORS | MANGO_ESTIMATORS)[recipe.options["classifier"]]
    estimator = create_estimator(config.seed)
    try:
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # about sample weights, which are all 1
            estimator.fit(features, classes)
    except ValueError as error:
        raise InputError(f"{config.data_directory}: {recipe.spec} cannot be fitted to these images: {error}") from error
    return estimator


def _verify_agreement(exported_scores: Floats, estimator_scores: Floats) -> str:
    """Return a note on how many predictions of the exported file match the estimator's. Raise if too few do."""
    image_count = len(estimator_scores)
    scores_of_exported_class = estimator_scores[np.arange(image_count), exported_scores.argmax(1)]
    match_count = np.count_nonzero(scores_of_exported_class > estimator_scores.max(1) - TIE_TOLERANCE)
    note = f"agrees with scikit-learn on {match_count} of the {image_count} images of val and test"
    if match_count < MIN_AGREEMENT_FRACTION * image_count - 1:
        raise LeafwatchError(f"the exported file {note}; {MIN_AGREEMENT_FRACTION:.0%} is required, so it is discarded")
    return note
