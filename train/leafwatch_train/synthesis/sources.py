"""The datasets and simulated scenes of the starter models, and their credits on the cards."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import SupportsFloat

from leafwatch.image_io import list_images
from leafwatch.model_card import Score, TrainingSet
from leafwatch.simulator.scene import Layout, Scene, draw_scene

HEADS_WITH_BROWN_TISSUE = ("heads-20", "heads-28")  # model-labeled
FIRST_TRAINING_SEED = 0
FIRST_VAL_SEED = 500_000
FIRST_TEST_SEED = 1_000_000
TRAINING_SCENES_PER_LAYOUT = 25
VAL_SCENES_PER_LAYOUT = 25
TEST_SCENES_PER_LAYOUT = 50
NO_LICENSE = "none stated"


@dataclass(frozen=True)
class Source:
    directory: str
    credit: str
    license: str
    is_lettuce: bool = True


SOURCES = {
    "rafts": Source("lettuce-rafts", "GitHub KAOSFINAL/GLORIOUSSYTEM; its labels are model-labelled", NO_LICENSE),
    "greenhouse": Source(
        "lettuce-greenhouse",
        "Hemming et al. 2021, doi 10.4121/15023088; masks from GitHub QianGong1990",
        "CC BY 4.0; masks none stated",
    ),
    "tipburn": Source("lettuce-tipburn", "GitHub Kaito0630/detect_tipburn", NO_LICENSE),
    "cups": Source("lettuce-cups", "GitHub quantriphung-web", NO_LICENSE),
    "leaf-spots": Source(
        "lettuce-leaf-spots", "GitHub Harry154git/lettuce-disease-severity-estimation-ml", "Apache-2.0"
    ),
    "harvested": Source("lettuce-harvested", "GitHub Harry154git/lettuce-weight-prediction", NO_LICENSE),
    "timelapse": Source(
        "lettuce-timelapse", "GitHub Alinawyt/Detecting-Plant-Growth-States-by-Machine-Learning", NO_LICENSE
    ),
    "drive": Source("lettuce-drive", "LettuceMOTS, GitHub NanH5837/LettuceMOTS", NO_LICENSE),
    "heads": Source("lettuce-scenes/heads", "GitHub barisulusoy/LettuceDetection", NO_LICENSE),
    "crates": Source("lettuce-scenes/crates", "Hemming et al. 2021, doi 10.4121/15023088", "CC BY 4.0 (second-hand)"),
    "trays": Source("lettuce-scenes/rafts", "GitHub PEESEgroup/Lettuce-Phenotyping-Pipeline", NO_LICENSE),
    "other-plants": Source("other-plants", "PlantDoc, Singh et al. 2020", "CC BY 4.0", is_lettuce=False),
    "komatsuna": Source("komatsuna-masks", "Uchiyama et al. 2017, KOMATSUNA", NO_LICENSE, is_lettuce=False),
    "coffee": Source(
        "coffee-lesions", "Krohling, Esgario and Ventura 2019, doi 10.17632/yy2k5y8mxg.1", "CC BY 4.0", is_lettuce=False
    ),
    "banana": Source(
        "banana-deficiency", "Sunitha P. 2022, doi 10.17632/7vpdrbdkd4.2", "CC BY 4.0 (second-hand)", is_lettuce=False
    ),
    "basil": Source("basil-leaves", "Roboflow user 4th-year-capstone", "CC BY 4.0", is_lettuce=False),
}
OPTIONAL_SOURCES = ("cups", "leaf-spots", "harvested", "timelapse", "heads", "drive")


def list_credits(source_names: Sequence[str], use: str, *pretrained: TrainingSet) -> tuple[TrainingSet, ...]:
    simulated = TrainingSet(name="simulated plants", credit="leafwatch's simulator", licence="MIT", use=use)
    real = [
        TrainingSet(
            name=f"{source.directory}, {'two thirds' if '/' in source.directory else 'train part'}",
            credit=source.credit,
            licence=source.license,
            use=use if source.is_lettuce else "other crops and their lesions",
        )
        for source in (SOURCES[name] for name in source_names)
    ]
    return (*real, simulated, *pretrained)


def credit_weights(model_name: str, publisher: str, use: str) -> TrainingSet:
    return TrainingSet(name=model_name, credit=publisher, licence="Apache-2.0 (the weights)", use=use)


def is_held_out(image_path: Path) -> bool:
    """Hold out every third image of each lettuce-scenes directory, from the second by name, and the affected heads."""
    index = list_images(image_path.parent).index(image_path)
    return index % 3 == 1 or image_path.stem in HEADS_WITH_BROWN_TISSUE


def draw_training_scenes(effort: float) -> list[Scene]:
    return _draw_scenes(["head", "belt", "raft", "raft"], TRAINING_SCENES_PER_LAYOUT, effort, FIRST_TRAINING_SEED, 0.9)


def draw_val_scenes(effort: float) -> list[Scene]:
    return _draw_scenes(["head", "belt", "raft"], VAL_SCENES_PER_LAYOUT, effort, FIRST_VAL_SEED, 0.75)


@cache
def draw_test_scenes(effort: float) -> list[Scene]:
    return _draw_scenes(["head", "belt", "raft"], TEST_SCENES_PER_LAYOUT, effort, FIRST_TEST_SEED, 0.75)


def _draw_scenes(
    layouts: list[Layout], count_per_layout: int, effort: float, first_seed: int, affected_fraction: float
) -> list[Scene]:
    repeated_layouts = layouts * max(1, round(count_per_layout * min(1, effort)))
    return [
        draw_scene(seed, layout, sick_share=affected_fraction)
        for seed, layout in enumerate(repeated_layouts, first_seed)
    ]


def create_simulated_score(measure: str, value: SupportsFloat, scenes: Sequence[Scene]) -> Score:
    data = f"{sum(len(scene.plants) for scene in scenes)} simulated plants in {len(scenes)} scenes of unseen seeds"
    return Score(measure=measure, value=round(float(value), 3), data=data, symptoms="simulated")
