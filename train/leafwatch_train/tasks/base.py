"""The interface through which the workflows and the starter build handle a task."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import ClassVar

from leafwatch.geometry import Image
from leafwatch.inference.model import Model
from leafwatch.model_card import Card, SegmentCard, Task
from leafwatch.resizing import resize
from leafwatch_train.config import TrainingConfig
from leafwatch_train.data.examples import Example
from leafwatch_train.data.sample import Sample, map_samples
from leafwatch_train.data.split import SplitDataset
from leafwatch_train.engine.spec import TrainingSpec
from leafwatch_train.metrics.evaluation import Evaluation
from leafwatch_train.networks.layers import Network
from leafwatch_train.recipes.registry import Recipe

CAMERA_SIZE_PX = (1292, 964)
DEFAULT_TIME_LIMIT_S = 25 * 60


class TrainingTask[CardT: Card, NetworkT: Network](ABC):
    """The steps of training and evaluation that differ between segmentation, classification and detection.

    Implementations have no state. A `segmenter` argument is the one that a station would run beside the model.
    """

    name: ClassVar[Task]
    primary_metric: ClassVar[str]  # the key of `Evaluation.primary_score` in `Evaluation.compute_metrics`
    has_named_labels: ClassVar[bool] = True  # False if samples have only masks, so that `Sample.labels` is empty

    @abstractmethod
    def create_card(
        self, recipe: Recipe, config: TrainingConfig, dataset: SplitDataset, segmenter: Model[SegmentCard]
    ) -> CardT:
        """Return the card of the model to train, before calibration and without scores."""

    @abstractmethod
    def prepare_example(self, card: CardT, sample: Sample, segmenter: Model[SegmentCard]) -> Example:
        """Load a sample and preprocess it with the device's code."""

    @abstractmethod
    def create_network_input(self, card: CardT, image: Image) -> Image:
        """Resize `image` to the size at which the device passes it to the network."""

    @abstractmethod
    def create_training_spec(
        self, network: NetworkT, card: CardT, examples: Sequence[Example], recipe: Recipe, effort: float
    ) -> TrainingSpec: ...

    @abstractmethod
    def evaluate_model(
        self, model: Model[CardT], examples: Iterable[Example], segmenter: Model[SegmentCard] | None = None
    ) -> Evaluation:
        """`segmenter` is required only for a model that takes plant views."""

    def prepare_examples(
        self, card: CardT, samples: Sequence[Sample], segmenter: Model[SegmentCard], description: str
    ) -> Iterator[Example]:
        """Prepare the samples in parallel. `description` labels the progress bar."""
        return map_samples(samples, lambda sample: self.prepare_example(card, sample, segmenter), description)

    def adapt_card_for_augmentation(self, card: CardT) -> CardT:
        """Return the card with which to prepare the examples of the `train` split."""
        return card

    def create_camera_input(self, card: CardT, image: Image) -> Image:
        """Resize `image` to the network input that a frame of `CAMERA_SIZE_PX` gives, for latency measurements."""
        return self.create_network_input(card, resize(image, *CAMERA_SIZE_PX))

    def compute_time_limit_s(self, recipe: Recipe, train_image_count: int) -> float:
        """Return the default time limit, at an effort of 1."""
        return DEFAULT_TIME_LIMIT_S

    def calibrate_network(
        self, network: NetworkT, card: CardT, train_examples: Sequence[Example], val_examples: Sequence[Example]
    ) -> CardT:
        """Return `card` with thresholds fitted to `val_examples`. This may also change `network`."""
        return card

    def can_evaluate(self, examples: Sequence[Example]) -> bool:
        return bool(examples)

    def describe_labels(self, card: CardT) -> dict[str, str]:
        """Return how a station interprets each label."""
        return {}
