"""The verdicts of `leafwatch inspect`, with default settings, on real images.

LEAFWATCH_DATA=path/to/datasets python benchmarks/real_lettuce.py [ROW...] [--part val]

Tune with `--part val`. It reads each dataset's `val` split, or its `train` split if it has none. The rows on
unseen sources use the models that were trained without them.
"""

import argparse
import csv
import json
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import PIL.Image

from leafwatch import read_photo
from leafwatch.image_io import list_images
from leafwatch.simulator.scene import FRAME_SIZE, draw_background
from leafwatch_train.data.dataset import AnnotatedDataset
from leafwatch_train.metrics.rafts import RaftMatches
from leafwatch_train.metrics.segmentation import compute_mask_iou
from leafwatch_train.synthesis.sources import HEADS_WITH_BROWN_TISSUE, is_held_out
from leafwatch_train.transforms.clutter import draw_clutter
from result_table import format_rate, print_measurements

HOLDOUT_MODELS = Path(__file__).parent / "holdout-models"
ROWS = ("rafts", "greenhouse", "cups", "unseen", "drive", "tipburn", "not_lettuce")
EMPTY_SCENE_SEEDS = {"val": 3_000_000, "test": 2_000_000}
EMPTY_SCENE_COUNT = 100


@dataclass(frozen=True)
class Benchmark:
    data_directory: Path
    split: str
    models: Path | None
    holdout_models: Path
    temporary_directory: Path

    def inspect_paths(self, paths, *options, models=None):
        models = models or self.models
        command = [sys.executable, "-m", "leafwatch", "inspect", "--json", *options, *paths]
        command += ["--models", models] if models else []
        completed = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, check=True)
        return [json.loads(line) for line in completed.stdout.splitlines()]

    def get_split_directory(self, dataset_name):
        directory = self.data_directory / dataset_name / self.split
        return directory if directory.is_dir() else directory.with_name("train")

    def match_rafts(self, models=None):
        directory = self.get_split_directory("lettuce-rafts")
        labels = json.loads((directory / "plants.json").read_bytes())
        results = self.inspect_paths([directory / name for name in labels], models=models)
        matches = RaftMatches()
        for image_labels, result in zip(labels.values(), results, strict=True):
            matches.add_image(image_labels, result)
        return matches

    def measure_rafts(self):
        matches = self.match_rafts()
        yield "rafts: plant F1", f"{matches.compute_f1():.3f}", "0.95"
        yield "rafts: empty holes taken for plants", str(matches.hole_plant_count), "0"
        symptomatic = matches.list_verdicts("symptomatic")
        healthy = matches.list_verdicts("healthy")
        yield "rafts: symptomatic plants `affected`", format_rate(symptomatic, "affected"), "80%"
        yield "rafts: symptomatic plants `healthy`", format_rate(symptomatic, "healthy"), "at most 5%"
        yield "rafts: healthy plants `healthy`", format_rate(healthy, "healthy"), "75%"
        yield "rafts: healthy plants `affected`", format_rate(healthy, "affected"), "at most 8%"
        tipburn = [get_verdict(match) for plant, match in matches.pairs if "tipburn" in plant["symptoms"]]
        yield "rafts: advanced tipburn `affected`", format_rate(tipburn, "affected"), "80%"

    def measure_greenhouse(self):
        directory = self.get_split_directory("lettuce-greenhouse")
        mask_directory = self.temporary_directory / "masks"
        paths = list_images(directory / "images")
        results = self.inspect_paths(paths, "--masks", mask_directory)
        ious = [
            compute_mask_iou(
                np.asarray(PIL.Image.open(predicted)) > 0, read_photo(directory / f"masks/{path.stem}.png")[..., 0] > 0
            )
            for path, predicted in zip(paths, list_images(mask_directory), strict=True)
        ]
        yield "greenhouse: mask IoU", f"{np.mean(ious):.3f}", "0.94"
        yield "greenhouse: `healthy`", format_rate(list_verdicts(results), "healthy"), "95%"

    def measure_cups(self):
        for name, verdict, target in (("healthy", "healthy", "85%"), ("unhealthy", "affected", "60%")):
            results = self.inspect_paths([self.get_split_directory("lettuce-cups") / name])
            yield f"cups: {name} plants `{verdict}`", format_rate(list_verdicts(results), verdict), target

    def measure_unseen(self):
        heads = list_images(self.data_directory / "lettuce-scenes/heads")
        heads = [path for path in heads if path.stem not in HEADS_WITH_BROWN_TISSUE]
        healthy_paths = {
            "timelapse": list_images(self.get_split_directory("lettuce-timelapse")),
            "harvested": list_images(self.get_split_directory("lettuce-harvested")),
            "heads": [path for path in heads if is_held_out(path) == (self.split == "test")],
        }
        by_source = {
            name: self.inspect_paths(paths, models=self.holdout_models) for name, paths in healthy_paths.items()
        }
        healthy = [result for results in by_source.values() for result in results]
        affected = self.inspect_paths([self.get_split_directory("lettuce-leaf-spots")], models=self.holdout_models)
        yield "unseen sources: healthy plants `healthy`", format_rate(list_verdicts(healthy), "healthy"), "80%"
        for name, results in by_source.items():
            yield f"of these, {name}", format_rate(list_verdicts(results), "healthy"), ""
        yield "unseen sources: healthy plants `affected`", format_rate(list_verdicts(healthy), "affected"), "at most 8%"
        yield "unseen sources: diseased plants `affected`", format_rate(list_verdicts(affected), "affected"), "80%"
        yield "unseen sources: diseased plants `healthy`", format_rate(list_verdicts(affected), "healthy"), "at most 5%"
        reasons = [plant and plant["reason"] for plant in map(get_main_plant, healthy + affected)]
        yield "unseen sources: lettuce called `unfamiliar`", format_rate(reasons, "unfamiliar"), "at most 5%"

    def measure_drive(self):
        if self.split == "test":  # the only video
            directory = self.get_split_directory("lettuce-drive")
            with (directory / "tracks.csv").open(newline="") as file:
                plant_count = len({row["track_id"] for row in csv.DictReader(file)})
            (result,) = self.inspect_paths([directory / "drive.mp4"])
            yield f"drive video: plants counted, of {plant_count}", str(len(result["plants"])), "within 2"

    def measure_tipburn(self):
        samples = AnnotatedDataset.from_directory("detect", self.data_directory / "lettuce-tipburn").list_samples(
            self.split
        )
        results = self.inspect_paths([sample.image_path for sample in samples])
        pairs = [
            (len(sample.labeled_boxes), result["verdict"]) for sample, result in zip(samples, results, strict=True)
        ]
        with_boxes = [verdict for box_count, verdict in pairs if box_count >= 3]
        without_boxes = [verdict for box_count, verdict in pairs if not box_count]
        yield "early tipburn: images with three or more boxes `affected`", format_rate(with_boxes, "affected"), "90%"
        yield "early tipburn: images with none `affected`", format_rate(without_boxes, "affected"), "at most 25%"

    def measure_not_lettuce(self):
        directories = {
            "mango": self.get_split_directory("mango-disease"),
            "cotton": self.get_split_directory("cotton-disease"),
            "colour cards": self.data_directory / "colour-cards",
            "simulated empty scenes": self.write_empty_scenes(),
        }
        for name, directory in directories.items():
            has_definite_verdict = [
                any(plant["verdict"] != "unsure" for plant in result["plants"])
                for result in self.inspect_paths([directory])
            ]
            yield f"{name}: any verdict but `unsure`", format_rate(has_definite_verdict, True), "under 2%"

    def write_empty_scenes(self):
        directory = self.temporary_directory / "empty"
        directory.mkdir()
        for index in range(EMPTY_SCENE_COUNT):
            rng = np.random.default_rng([EMPTY_SCENE_SEEDS[self.split], index])
            image = (
                draw_clutter(rng, 640) if 2 * index >= EMPTY_SCENE_COUNT else draw_background(rng, "belt", FRAME_SIZE)
            )
            PIL.Image.fromarray(image).save(directory / f"{index}.bmp")
        return directory


def get_main_plant(result):
    """Return the largest plant of an image that shows one."""
    return max(result["plants"], key=lambda plant: plant["area_px"], default=None)


def get_verdict(plant):
    return plant["verdict"] if plant else "missed"


def list_verdicts(results):
    return [get_verdict(get_main_plant(result)) for result in results]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=", ".join(ROWS))
    parser.add_argument("--part", choices=EMPTY_SCENE_SEEDS, default="test")
    parser.add_argument("--models", type=Path, help="Instead of the starters.")
    parser.add_argument("--holdout-models", type=Path, default=HOLDOUT_MODELS)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        data_directory = Path(os.environ["LEAFWATCH_DATA"])
        benchmark = Benchmark(
            data_directory, arguments.part, arguments.models, arguments.holdout_models, Path(temporary_directory)
        )
        print_measurements("Images", benchmark, arguments.rows or ROWS)


if __name__ == "__main__":
    main()
