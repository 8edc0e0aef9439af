"""The model card: a model's task, labels and thresholds, stored as JSON in its ONNX metadata.

The field names are the stored format. Unknown keys are ignored, so renaming a field would silently change verdicts.
"""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

METADATA_KEY = "leafwatch"
CENTER_STRIDE = 8  # input pixels per cell of a segmenter's `centers` output

Task = Literal["segment", "classify", "detect"]
Provider = Literal["cpu", "cuda", "tensorrt", "openvino"]
FindingKind = Literal["deficiency", "disease"]
Feature = Literal["colour", "glcm", "lbp", "sift", "vein colour", "vein shape", "vein texture"]
Fraction = Annotated[float, Field(ge=0, le=1)]


class CardSection(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class TrainingSet(CardSection):
    name: str
    credit: str
    licence: str
    use: str


class Score(CardSection):
    measure: str
    value: float
    data: str
    symptoms: Literal["real", "simulated"]


class BaseCard(CardSection):
    format: Literal[1] = 1
    architecture: str
    backbone: str | None = None
    labels: tuple[str, ...] = Field(min_length=1)
    input: Literal["uint8 RGB, batch x height x width x 3"] = "uint8 RGB, batch x height x width x 3"
    training_data: tuple[TrainingSet, ...] = ()
    scores: tuple[Score, ...] = ()
    tested_on_real: tuple[str, ...] = ()
    least_px: dict[str, int] = {}  # by label: the minimum plant diameter, below which the label is `not_checked`

    @property
    def inputs(self) -> list[str]:
        return ["image"]


class SegmentCard(BaseCard):
    """Output `maps`, batch x 2 x height x width: the probability of foliage, and of a plant's core."""

    task: Literal["segment"] = "segment"
    preprocessing: Literal["fit long side"] = "fit long side"
    long_side_px: int = Field(ge=32, le=4096)
    threshold: Fraction = 0.5
    center_threshold: float | None = Field(default=None, gt=0, le=1)  # with it, plants are split by `centers`

    @property
    def outputs(self) -> list[str]:
        return ["maps", "centers"] if self.center_threshold else ["maps"]


class ClassifyCard(BaseCard):
    """Output `scores`, batch x labels, each row summing to 1. docs/models.md has the optional outputs."""

    task: Literal["classify"] = "classify"
    preprocessing: Literal["masked crop, stretched square", "box with a margin, stretched square"] = (
        "masked crop, stretched square"
    )
    photos: Literal["cropped to the plant", "whole"] = "cropped to the plant"  # how training and evaluation crop
    side_px: int = Field(ge=16, le=2048)
    healthy_label: str
    finding_kind: FindingKind
    other_kinds: dict[str, FindingKind] = {}  # by label, where it is not `finding_kind`
    threshold: Fraction
    least_plant_px: int = Field(ge=1)
    novelty_threshold: float | None = Field(default=None, gt=0)
    detector_novelty_weight: Fraction = 0  # of a detector's `plant_novelty`, in a mean of log odds with `novelty`
    most_stretch: float | None = Field(default=None, ge=1)  # the maximum aspect ratio of a familiar plant's box
    abnormal_threshold: float | None = Field(default=None, gt=0, le=1)
    features: tuple[Feature, ...] = ()  # extracted from the image, and passed to the graph instead of it
    sift_words: str = Field(default="", repr=False)  # rows of 128 bytes, in base64

    @property
    def inputs(self) -> list[str]:
        return ["features" if self.features else "image"]

    @property
    def outputs(self) -> list[str]:
        names = ["scores"]
        if self.novelty_threshold:
            names += ["embedding", "novelty"]
        if self.abnormal_threshold:
            names.append("abnormal")
        return names

    @property
    def finding_labels(self) -> list[str]:
        return [label for label in self.labels if label != self.healthy_label]

    def get_finding_kind(self, label: str) -> FindingKind:
        return self.other_kinds.get(label, self.finding_kind)

    @model_validator(mode="after")
    def _validate_healthy_label(self) -> Self:
        if self.healthy_label not in self.labels:
            raise ValueError(f"healthy_label '{self.healthy_label}' is not among the labels {list(self.labels)}")
        return self


class PlantViews(CardSection):
    """For a detector that scores each plant's own view, and searches the frame only for specks."""

    sides_px: tuple[Annotated[int, Field(ge=32, le=2048)], ...] = Field(min_length=1)  # a large plant gets a large view
    least_speck_plant_px: int = Field(ge=0)  # on a narrower plant, specks need the threshold below
    speck_threshold_when_small: Fraction


class DetectCard(BaseCard):
    """Outputs `boxes`, batch x 4 x anchors in input pixels, and `scores`, batch x labels x anchors."""

    task: Literal["detect"] = "detect"
    preprocessing: Literal["shrink frame to max_pixels"] = "shrink frame to max_pixels"
    max_pixels: int = Field(ge=4096)
    input_scale: float = Field(default=1, gt=0, le=1)  # after that, any frame is shrunk by this
    thresholds: tuple[Fraction, ...]
    healthy_labels: tuple[str, ...] = ()  # labels of healthy leaves: trained and evaluated, but never a defect
    doubt_share: Fraction = 1  # of a label's threshold: a box from there up to the threshold makes its plant unsure
    faint_share: Fraction = 1  # of a label's threshold: a box from there on is listed beside one above the threshold
    threshold_when_small: Fraction = 0  # the minimum threshold on a plant below a label's `least_px`
    needs_familiar_plant: bool = False  # ignore its boxes on a plant that is unfamiliar to the classifier
    plant_views: PlantViews | None = None

    @property
    def inputs(self) -> list[str]:
        return ["image", "plants"] if self.plant_views else ["image"]

    @property
    def outputs(self) -> list[str]:
        plant_outputs = ["plant_scores", "plant_maps", "plant_novelty"] if self.plant_views else []
        return ["boxes", "scores", *plant_outputs]

    @property
    def finding_labels(self) -> list[str]:
        return [label for label in self.labels if label not in self.healthy_labels]

    @model_validator(mode="after")
    def _validate_threshold_count(self) -> Self:
        if len(self.thresholds) != len(self.labels):
            raise ValueError(f"expected {len(self.labels)} thresholds, got {len(self.thresholds)}")
        return self


Card = Annotated[SegmentCard | ClassifyCard | DetectCard, Field(discriminator="task")]
