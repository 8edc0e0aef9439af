"""The whole inspection, with default settings, on images that the starter models were not trained on.

LEAFWATCH_DATA=path/to/datasets python benchmarks/accuracy.py [ROW...] [--models DIR] [--part val]

Tune with `--part val`. It uses other seeds and each dataset's `val` split, or the training images if there is none.
"""

import argparse
import io
import os
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import PIL.Image
from sklearn.metrics import roc_auc_score

from leafwatch import Inspector, read_photo
from leafwatch.geometry import Box
from leafwatch.image_io import list_images
from leafwatch.settings.schema import Settings
from leafwatch.simulator.plant import Condition, draw_plant
from leafwatch.simulator.scene import FRAME_SIZE, Scene, draw_background, draw_scene
from leafwatch.simulator.symptoms import DEFECTS, DEFICIENCIES
from leafwatch.simulator.texture import to_uint8_image
from leafwatch_train.data.dataset import AnnotatedDataset
from leafwatch_train.metrics.detection import DetectionEvaluation
from leafwatch_train.metrics.segmentation import compute_mask_iou
from leafwatch_train.starters.card_scores import (
    compare_simulated_defects,
    compute_nutrient_f1,
    list_defects,
    match_simulated_plants,
)
from leafwatch_train.synthesis.catalog import read_paired_mask
from leafwatch_train.synthesis.masking import mask_head
from leafwatch_train.synthesis.painting import paint_unlabeled_anomaly
from leafwatch_train.synthesis.sources import HEADS_WITH_BROWN_TISSUE, is_held_out
from leafwatch_train.synthesis.tracing import Cutout, trace_canvas
from result_table import format_rate, print_measurements


class RaftLayout(NamedTuple):
    plant_radius_px: int
    column_count: int
    row_count: int


ROWS = (
    "healthy_heads",
    "calibrated_heads",
    "calibrated_simulated",
    "tipburn",
    "masks",
    "rafts",
    "calibrated_coffee",
    "simulated",
    "stability",
)
FIRST_SEEDS = {"val": 3_000_000, "test": 2_000_000}
RAFT_PLANT_COUNT = 40  # model-labeled, without the fragments at the image border
MAX_FRAGMENT_FRACTION = 0.5  # of the median plant's area; a smaller truncated plant is a fragment
GROWTH_STAGES = {"seedling": RaftLayout(45, 4, 3), "young": RaftLayout(130, 4, 3), "harvest": RaftLayout(400, 1, 1)}
CALIBRATION_PLANT_COUNT = 24
EVALUATION_PLANT_COUNT = 48
SYMPTOM_PAINTERS = DEFICIENCIES | DEFECTS
LESION_LEVEL = 255  # in the masks of coffee-lesions


class Benchmark:
    """Each `measure_*` method yields table rows: a description, the result and the target."""

    def __init__(self, data_directory, models_directory, split, temporary_directory):
        self._data_directory = data_directory
        self._models_directory = models_directory
        self._split = split
        self._temporary_directory = temporary_directory
        self._seed = FIRST_SEEDS[split]
        self._inspector = self._create_inspector()

    def measure_healthy_heads(self):
        paths = self._list_scenes("heads") + self._list_scenes("crates")
        verdicts = [get_center_verdict(self._inspector.inspect(path)) for path in paths]
        yield "healthy heads and crates: found", format_rate_except(verdicts, "missed"), "100%"
        yield "`affected`", format_rate(verdicts, "affected"), "at most 5%"
        yield "`healthy`", format_rate(verdicts, "healthy"), "70%"
        paths = [self._data_directory / f"lettuce-scenes/heads/{stem}.jpg" for stem in HEADS_WITH_BROWN_TISSUE]
        verdicts = [get_center_verdict(self._inspector.inspect(path)) for path in paths]
        yield "heads with brown tissue: not `healthy`", format_rate_except(verdicts, "healthy"), ""
        yield from measure_painted_heads(self._inspector, self._list_scenes("heads")[:11], "no baseline", "")

    def measure_calibrated_heads(self):
        inspector = self._create_inspector()
        started_s = time.monotonic()
        training_paths = self._list_scenes("heads", held_out=False)
        if self._split == "test":
            calibration_paths, evaluation_paths = training_paths, self._list_scenes("heads")
        else:
            calibration_paths, evaluation_paths = training_paths[::2], training_paths[1::2]
        inspector.learn_healthy("heads", calibration_paths)
        yield f"calibrating on {len(calibration_paths)} heads", f"{time.monotonic() - started_s:.0f} s", "60 s"
        verdicts = [get_center_verdict(inspector.inspect(path)) for path in evaluation_paths]
        yield "with a baseline: unseen healthy heads `healthy`", format_rate(verdicts, "healthy"), "95%"
        yield from measure_painted_heads(inspector, evaluation_paths, "with a baseline", "90%")

    def measure_calibrated_simulated(self):
        inspector = self._create_inspector()
        groups = [(cultivar, stage) for cultivar in ("green", "red") for stage in GROWTH_STAGES]
        for index, (cultivar, stage) in enumerate(groups):
            scenes = draw_rafts(self._seed + 100 + index, stage, [Condition(cultivar)] * CALIBRATION_PLANT_COUNT)
            inspector.learn_healthy(f"{cultivar} {stage}", [scene.image for scene in scenes])
        healthy_verdicts = []
        affected_verdicts = []
        for index, (cultivar, stage) in enumerate(groups):
            seed = self._seed + 200 + index
            healthy_scenes = draw_rafts(seed, stage, [Condition(cultivar)] * EVALUATION_PLANT_COUNT)
            healthy_verdicts += list_plant_verdicts(inspector, healthy_scenes)
            affected_scenes = draw_rafts(seed, stage, list_affected_conditions(cultivar, EVALUATION_PLANT_COUNT))
            affected_verdicts += list_plant_verdicts(inspector, affected_scenes)
        description = "with a baseline: simulated green and red, seedling to harvest, `healthy`"
        yield description, format_rate(healthy_verdicts, "healthy"), "95%"
        description = "with a baseline: the same with symptoms not `healthy`"
        yield description, format_rate_except(affected_verdicts, "healthy"), "90%"

    def measure_tipburn(self):
        dataset = AnnotatedDataset.from_directory("detect", self._data_directory / "lettuce-tipburn")
        samples = dataset.list_samples(self._split)
        defects = [list_defects(self._inspector.inspect(sample.image_path)) for sample in samples]
        evaluation = DetectionEvaluation(None, [sample.labeled_boxes for sample in samples], defects)
        yield "real tipburn: mAP50", format_map50(evaluation), "0.45"

    def measure_masks(self):
        paths = self._list_split_images("komatsuna-masks", "test" if self._split == "test" else "train")
        ious = [
            compute_mask_iou(self._inspector.inspect(path).mask() > 0, read_paired_mask(path) > 0) for path in paths
        ]
        yield "komatsuna: plant IoU", f"{np.mean(ious):.3f}", "0.90"
        is_inside_mask = [
            self._inspector.inspect(path).mask()[read_paired_mask(path) == LESION_LEVEL] > 0
            for path in self._list_split_images("coffee-lesions", self._split)
        ]
        yield "coffee: lesion pixels inside the mask", f"{np.concatenate(is_inside_mask).mean():.1%}", "95%"

    def measure_rafts(self):
        for path in self._list_scenes("rafts"):
            plants = self._inspector.inspect(path).plants
            max_fragment_px = MAX_FRAGMENT_FRACTION * np.median([plant.area_px for plant in plants])
            plant_count = sum(not plant.plant.is_truncated or plant.area_px > max_fragment_px for plant in plants)
            verdict_counts = Counter(plant.verdict for plant in plants)
            details = ", ".join(f"{count} `{verdict}`" for verdict, count in verdict_counts.items())
            result = f"{plant_count} (with fragments: {details})"
            yield f"{path.stem}: plants, without fragments", result, f"{RAFT_PLANT_COUNT} ± 10%"

    def measure_calibrated_coffee(self):
        inspector = self._create_inspector()
        calibration_paths = self._list_split_images("coffee-lesions", "train")[::9][:30]
        lesion_masks = [read_paired_mask(path) == LESION_LEVEL for path in calibration_paths]
        inspector.learn_healthy("coffee", calibration_paths, leave_out=lesion_masks)
        anomaly_scores = []
        is_lesion = []
        for path in self._list_split_images("coffee-lesions", self._split):
            mask = read_paired_mask(path)
            anomaly_scores.append(inspector.inspect(path).heat()[mask > 0][::3])
            is_lesion.append(mask[mask > 0][::3] == LESION_LEVEL)
        auroc = roc_auc_score(np.concatenate(is_lesion), np.concatenate(anomaly_scores))
        yield "coffee, baseline of 30 leaves: AUROC of lesion against healthy pixels", f"{auroc:.3f}", "0.98"

    def measure_simulated(self):
        layouts = ("head", "belt", "raft") * 50
        scenes = [draw_scene(self._seed + index, layout, sick_share=0.7) for index, layout in enumerate(layouts)]
        results = [self._inspector.inspect(scene.image) for scene in scenes]
        verdicts_by_state = {"healthy": [], "affected": []}
        for scene, result in zip(scenes, results, strict=True):
            for truth, plant in match_simulated_plants(scene, result):
                state = "affected" if truth.condition.deficiency or truth.condition.defects else "healthy"
                verdicts_by_state[state].append(get_verdict(plant))
        plant_count = sum(len(scene.plants) for scene in scenes)
        macro_f1 = compute_nutrient_f1(scenes, results)
        yield f"{plant_count} simulated plants: deficiency macro F1", f"{macro_f1:.3f}", "0.97"
        yield "simulated: defect mAP50", format_map50(compare_simulated_defects(scenes, results)), "0.90"
        for state, verdicts in verdicts_by_state.items():
            yield f"simulated {state} plants: `healthy`", format_rate(verdicts, "healthy"), ""
            yield f"simulated {state} plants: `affected`", format_rate(verdicts, "affected"), ""

    def measure_stability(self):
        paths = self._list_scenes("heads") + self._list_scenes("crates")
        paths += self._list_split_images("lettuce-tipburn", self._split)
        simulated_images = [draw_scene(self._seed + index).image for index in range(40)]
        for name, images in (("real images", map(read_photo, paths)), ("simulated heads", simulated_images)):
            is_flipped = []
            for image in images:
                verdict = self._inspector.inspect(image).verdict
                for variant in generate_variants(image):
                    is_flipped.append({verdict, self._inspector.inspect(variant).verdict} == {"healthy", "affected"})
            yield f"{name} rotated, mirrored, relit or compressed: flips", format_rate(is_flipped, True), "at most 2%"

    def _create_inspector(self):
        """Return an inspector with an empty calibration directory of its own."""
        calibration_directory = Path(tempfile.mkdtemp(dir=self._temporary_directory))
        return Inspector(Settings(calibration_dir=calibration_directory), self._models_directory)

    def _list_scenes(self, name, held_out=None):
        """Return healthy images of lettuce-scenes. By default they are the held-out ones for the `test` split."""
        if held_out is None:
            held_out = self._split == "test"
        paths = list_images(self._data_directory / "lettuce-scenes" / name)
        return [path for path in paths if is_held_out(path) == held_out and path.stem not in HEADS_WITH_BROWN_TISSUE]

    def _list_split_images(self, dataset_name, split):
        return list_images(self._data_directory / dataset_name / split / "images")


def measure_painted_heads(inspector, paths, prefix, target):
    symptom_verdicts = []
    anomaly_verdicts = []
    for head_index, path in enumerate(paths):
        head = mask_head(read_photo(path))
        verdicts = []
        for painter_index, paint in enumerate((*SYMPTOM_PAINTERS.values(), paint_unlabeled_anomaly)):
            image = paint_head(np.random.default_rng([head_index, painter_index]), head, paint)
            verdicts.append(get_center_verdict(inspector.inspect(image)))
        symptom_verdicts += verdicts[:-1]
        anomaly_verdicts.append(verdicts[-1])
    description = f"{prefix}: heads with painted symptoms not `healthy`"
    yield description, format_rate_except(symptom_verdicts, "healthy"), target
    yield f"{prefix}: with a painted symptom that fits no label", format_rate_except(anomaly_verdicts, "healthy"), ""


def format_map50(evaluation):
    text = f"{evaluation.primary_score:.3f}"
    if len(evaluation.box_counts) <= 1:
        return text
    label_scores = zip(evaluation.box_counts, evaluation.precision_curves[0].mean(0), strict=True)
    return f"{text} ({', '.join(f'{label} {score:.2f}' for label, score in label_scores)})"


def format_rate_except(values, excluded):
    return format_rate([value != excluded for value in values], True)


def get_verdict(plant):
    return plant.verdict if plant else "missed"


def get_center_verdict(result):
    """Return the verdict of the first plant that overlaps the central fifth of the image."""
    center = Box(0, 0, result.width // 5, result.height // 5).translate(2 * result.width // 5, 2 * result.height // 5)
    return get_verdict(next((plant for plant in result.plants if plant.box.compute_iou(center) > 0.03), None))


def list_plant_verdicts(inspector, scenes):
    return [
        get_verdict(plant)
        for scene in scenes
        for _, plant in match_simulated_plants(scene, inspector.inspect(scene.image))
    ]


def list_affected_conditions(cultivar, count):
    """Cycle through the deficiencies and defects."""
    conditions = [Condition(cultivar, deficiency=name) for name in DEFICIENCIES]
    conditions += [Condition(cultivar, defects=(name,)) for name in DEFECTS]
    return [conditions[index % len(conditions)] for index in range(count)]


def paint_head(rng, head, paint):
    """Return the image with a symptom painted on the head. A hole shows the median color of the background."""
    box = Box.from_mask(head.instances)
    shift_to_center = np.array(head.instances.shape) // 2 - [(box.y0 + box.y1) // 2, (box.x0 + box.x1) // 2]
    image = np.roll(head.image, shift_to_center, (0, 1))
    mask = np.roll(head.instances > 0, shift_to_center, (0, 1))
    canvas = trace_canvas(rng, Cutout(image, mask))
    paint(canvas)
    background = np.where(mask[..., None], np.median(image[~mask], 0), image)
    painted = to_uint8_image(np.where(canvas.mask[..., None], canvas.color, background))
    return np.roll(painted, -shift_to_center, (0, 1))


def draw_rafts(seed, stage, conditions):
    """Return scenes on one background. With the same seed, the nth plant has the same shape in any condition."""
    layout = GROWTH_STAGES[stage]
    scenes = []
    for index, condition in enumerate(conditions):
        slot_index = index % (layout.column_count * layout.row_count)
        if slot_index == 0:
            scenes.append(Scene.from_background(draw_background(np.random.default_rng(0), "raft", FRAME_SIZE)))
        row, column = divmod(slot_index, layout.column_count)
        x = round((column + 0.5) * FRAME_SIZE[0] / layout.column_count)
        y = round((row + 0.5) * FRAME_SIZE[1] / layout.row_count)
        rng = np.random.default_rng([seed, index])
        radius_px = round(layout.plant_radius_px * rng.uniform(0.9, 1.1))
        scenes[-1].add_plant(draw_plant(rng, radius_px, condition), x, y)
    return scenes


def generate_variants(image):
    for quarter_turns in (1, 2, 3):
        yield np.rot90(image, quarter_turns)
    yield image[:, ::-1]
    for gain in (0.8, 1.2):
        yield cv2.convertScaleAbs(image, alpha=gain)
    jpeg = io.BytesIO()
    PIL.Image.fromarray(image).save(jpeg, "JPEG")
    yield np.asarray(PIL.Image.open(jpeg))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", choices=ROWS, help=", ".join(ROWS))
    parser.add_argument("--models", type=Path, help="Instead of the starters.")
    parser.add_argument("--part", choices=FIRST_SEEDS, default="test")
    arguments = parser.parse_args()
    data_directory = Path(os.environ["LEAFWATCH_DATA"])
    with tempfile.TemporaryDirectory() as temporary_directory:
        benchmark = Benchmark(data_directory, arguments.models, arguments.part, temporary_directory)
        print_measurements("Measure", benchmark, arguments.rows or ROWS)


if __name__ == "__main__":
    main()
