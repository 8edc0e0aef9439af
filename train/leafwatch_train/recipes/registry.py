"""The recipes that `--recipe name:option=value,option=value` selects. The first recipe of each task is its default."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import get_args

from leafwatch.errors import SettingsError, format_suggestion
from leafwatch.model_card import Card, Feature, Task
from leafwatch_train.networks.backbone import (
    MOBILENET_V2,
    MOBILENET_V3_LARGE,
    MOBILENET_V4_SMALL,
    RESNET_101,
    Backbone,
)
from leafwatch_train.networks.classifiers import FusedResNet, MobileClassifier, ShuffleNet, SqueezeNet
from leafwatch_train.networks.compact_segmenter import CompactSegmenter
from leafwatch_train.networks.ebg_dual import EbgDual
from leafwatch_train.networks.ebg_lite import EbgLite
from leafwatch_train.networks.layers import Network
from leafwatch_train.networks.segmenter import Segmenter
from leafwatch_train.networks.yolov5 import ATTENTIONS, YoloV5s
from leafwatch_train.recipes.estimators import LETTUCE_ESTIMATORS, MANGO_ESTIMATORS

Options = Mapping[str, str]
NetworkFactory = Callable[[int, Backbone, Options], Network]  # the first argument is the label count

LETTUCE_FEATURES = get_args(Feature)[:4]
VEIN_FEATURES = get_args(Feature)[4:]
ON_OFF = ("on", "off")
YOLO_CHOICES = {"size": ("640", "320", "416", "512", "800", "960", "1280"), "mosaic": ON_OFF}


@dataclass(frozen=True)
class Recipe:
    task: Task
    name: str
    title: str
    network_factory: NetworkFactory | None  # None for hand-crafted features
    backbone: str = ""  # empty if it uses no pretrained weights
    is_distilled: bool = False  # `backbone` is then the teacher's
    choices: Mapping[str, Sequence[str]] = field(default_factory=dict)  # the first value of each option is its default
    chosen_options: Options = field(default_factory=dict)

    @property
    def options(self) -> Options:
        return {key: self.chosen_options.get(key, values[0]) for key, values in self.choices.items()}

    @property
    def architecture(self) -> str:
        """The card's `architecture`, from which `--from` identifies a file's recipe."""
        return f"{self.title}{self._options_suffix}"

    @property
    def spec(self) -> str:
        """The canonical value of `--recipe`."""
        return f"{self.name}{self._options_suffix}"

    @property
    def is_classical(self) -> bool:
        """Whether the last stage is a scikit-learn estimator."""
        return "classifier" in self.choices

    @property
    def features(self) -> tuple[Feature, ...]:
        if self.network_factory:
            return ()
        names = self.options.get("features", "").split("+")
        return tuple(feature for feature in LETTUCE_FEATURES if feature in names) or VEIN_FEATURES

    @property
    def _options_suffix(self) -> str:
        non_defaults = [f"{key}={value}" for key, value in self.options.items() if value != self.choices[key][0]]
        return f":{','.join(non_defaults)}" if non_defaults else ""

    def build_network(self, label_count: int, backbone: Backbone) -> Network:
        assert self.network_factory
        return self.network_factory(label_count, backbone, self.options)

    def with_options(self, text: str) -> Recipe:
        """Parse `option=value,option=value`, ignoring case and whitespace."""
        chosen_options = {}
        for option in "".join(text.lower().split()).split(","):
            if not option:
                continue
            key, _, value = option.partition("=")
            if key in chosen_options:
                raise SettingsError(f"--recipe {self.name}: {key} is given twice")
            self._validate_option(key, value)
            chosen_options[key] = value
        return replace(self, chosen_options=chosen_options)

    def _validate_option(self, key: str, value: str) -> None:
        if key not in self.choices:
            suggestion = format_suggestion(key, self.choices) if self.choices else "it has none"
            raise SettingsError(f"--recipe {self.name} has no option '{key}'; {suggestion}")
        items = value.split("+") if key == "features" else [value]
        for item in items:
            if item not in self.choices[key]:
                suggestion = format_suggestion(item, self.choices[key])
                raise SettingsError(f"--recipe {self.name}: {key} cannot be '{item}'; {suggestion}")


def _create_mobile_classifier(label_count: int, backbone: Backbone, _options: Options) -> Network:
    return MobileClassifier(label_count, backbone)


def _create_compact_segmenter(*_: object) -> Network:
    """A farm's masks train only the maps, and distributed training rejects a parameter without a gradient."""
    network = CompactSegmenter()
    network.center_head.requires_grad_(False)
    return network


def _create_yolo(label_count: int, _backbone: Backbone, options: Options) -> Network:
    return YoloV5s(
        label_count,
        options.get("attention", "none"),
        has_bifpn=options.get("bifpn") == "on",
        has_gsconv=options.get("gsconv") == "on",
    )


SHUFFLENET = Recipe(
    "classify",
    "shufflenet",
    "ShuffleNetV2 x0.5",
    lambda label_count, *_: ShuffleNet(label_count),
    MOBILENET_V4_SMALL,
    is_distilled=True,
)
EBG_DUAL = Recipe(
    "detect",
    "ebg-dual",
    "EBG-dual",
    lambda label_count, backbone, _: EbgDual(label_count, backbone),
    MOBILENET_V4_SMALL,
)
COMPACT_SEGMENTER = Recipe("segment", "compact", "compact segmenter", _create_compact_segmenter)
RECIPES = (
    Recipe(
        "classify", "mobile", "pretrained backbone with a linear head", _create_mobile_classifier, MOBILENET_V3_LARGE
    ),
    SHUFFLENET,
    Recipe(
        "classify",
        "squeezenet",
        "SqueezeNet 1.1",
        lambda label_count, *_: SqueezeNet(label_count),
        MOBILENET_V4_SMALL,
        is_distilled=True,
    ),
    Recipe("classify", "mobilenetv2", "MobileNetV2", _create_mobile_classifier, MOBILENET_V2),
    Recipe(
        "classify",
        "colour-forest",
        "threshold and hand-crafted features",
        None,
        choices={"features": LETTUCE_FEATURES, "classifier": tuple(LETTUCE_ESTIMATORS)},
    ),
    Recipe("classify", "vein-cca", "vein features fused by CCA", None, choices={"classifier": tuple(MANGO_ESTIMATORS)}),
    Recipe(
        "classify",
        "genetic-svm",
        "ResNet features chosen by a genetic algorithm",
        lambda label_count, backbone, _: FusedResNet(label_count, backbone),
        RESNET_101,
        choices={"classifier": tuple(MANGO_ESTIMATORS), "selection": ON_OFF},
    ),
    Recipe(
        "detect",
        "ebg-lite",
        "EBG-lite 2",
        lambda label_count, backbone, _: EbgLite(label_count, backbone),
        MOBILENET_V4_SMALL,
    ),
    EBG_DUAL,
    Recipe("detect", "yolov5s", "YOLOv5s", _create_yolo, choices=YOLO_CHOICES),
    Recipe(
        "detect",
        "ebg-yolov5s",
        "EBG-YOLOv5s",
        _create_yolo,
        choices={"attention": tuple(ATTENTIONS), "bifpn": ON_OFF, "gsconv": ON_OFF, **YOLO_CHOICES},
    ),
    Recipe("segment", "mobile", "light decoder 2", lambda _, backbone, __: Segmenter(backbone), MOBILENET_V4_SMALL),
    COMPACT_SEGMENTER,
)


def list_recipes(task: Task) -> list[Recipe]:
    return [recipe for recipe in RECIPES if recipe.task == task]


def choose_recipe(task: Task, spec: str | None, initial_card: Card | None) -> Recipe:
    """Return the recipe of `spec`. With `initial_card`, the card of `--from`, return that card's recipe."""
    recipes = {recipe.name: recipe for recipe in list_recipes(task)}
    name, _, options = (spec or next(iter(recipes))).partition(":")
    if name not in recipes:
        raise SettingsError(f"--recipe {name} is not a recipe for task '{task}'; {format_suggestion(name, recipes)}")
    requested = recipes[name].with_options(options)
    if not initial_card:
        return requested
    title, _, options = initial_card.architecture.partition(":")
    initial = next((recipe.with_options(options) for recipe in recipes.values() if recipe.title == title), None)
    if not initial or initial.is_classical:
        raise SettingsError(
            f"--from: no recipe can fine-tune the architecture '{initial_card.architecture}'; train without --from"
        )
    if spec and requested.spec != initial.spec:
        raise SettingsError(f"--from: the model's recipe is {initial.spec}, but --recipe is {spec}")
    return initial
